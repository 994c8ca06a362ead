// Writes the mean of the numbers, one to a line, in all the files of a directory.

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

static void fail(const char *subject, const char *problem) {
    fprintf(stderr, "%s %s\n", subject, problem);
    exit(1);
}

int main(int argc, char **argv) {
    if (argc != 3) fail("usage:", "average INPUT-DIRECTORY OUTPUT-FILE");
    DIR *directory = opendir(argv[1]);
    if (!directory) fail(argv[1], "cannot be listed");

    double sum = 0;
    long count = 0;
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (entry->d_type == DT_DIR) continue;
        char path[4096];
        snprintf(path, sizeof path, "%s/%s", argv[1], entry->d_name);
        FILE *file = fopen(path, "r");
        if (!file) fail(path, "cannot be read");
        (void)fscanf(file, "\xef\xbb\xbf");  // Skips a byte-order mark.
        for (double number; fscanf(file, "%lf", &number) == 1; count++) sum += number;
        // The message leaves the word out: whoever reads it may not be meant to see it.
        if (!feof(file)) fail(path, "holds something that is not a number");
        fclose(file);
    }
    closedir(directory);
    if (count == 0) fail(argv[1], "holds no numbers");

    fprintf(stderr, "read %ld numbers\n", count);
    FILE *output = fopen(argv[2], "w");
    if (!output) fail(argv[2], "cannot be written");
    fprintf(output, "%.2f\n", sum / count);
    return fclose(output) != 0;
}
