// Times file operations in the directory that it is given, and prints `name nanoseconds` for each.

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { FILE_SIZE = 256 << 20, FILES = 50000 };

static char block[16 << 10], path[4096];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static off_t anywhere(int size) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (off_t)((state >> 33) % (FILE_SIZE / size)) * size;
}

static const char *numbered(const char *directory, int number) {
    snprintf(path, sizeof path, "%s/file-%d", directory, number);
    return path;
}

#define TIME(count, succeeds, ...)                           \
    do {                                                     \
        double start = now();                                \
        for (int i = 0; i < (count); i++)                    \
            if (!(succeeds)) perror(#succeeds), exit(1);     \
        double each = (now() - start) / (count);             \
        printf(__VA_ARGS__);                                 \
        printf(" %.1f\n", each);                             \
    } while (0)

int main(int argc, char **argv) {
    if (argc != 2) return 64;
    for (int kib = 4; kib <= 16; kib *= 4) {
        int size = kib << 10, count = FILE_SIZE / size;
        int fd = open(numbered(argv[1], -kib), O_RDWR | O_CREAT | O_TRUNC, 0644);
        TIME(count, write(fd, block, size) == size, "write %d KiB in order", kib);
        lseek(fd, 0, SEEK_SET);
        TIME(count, read(fd, block, size) == size, "read %d KiB in order", kib);
        TIME(count, pwrite(fd, block, size, anywhere(size)) == size, "write %d KiB at random", kib);
        TIME(count, pread(fd, block, size, anywhere(size)) == size, "read %d KiB at random", kib);
        if (close(fd) || unlink(path)) return 1;
    }

    // Names are made beforehand, so that formatting them is not timed.
    static char names[FILES][16];
    for (int i = 0; i < FILES; i++) snprintf(names[i], sizeof names[i], "file-%d", i);
    int directory = open(argv[1], O_RDONLY | O_DIRECTORY);
    struct stat status;
    TIME(FILES, !close(openat(directory, names[i], O_WRONLY | O_CREAT | O_EXCL, 0644)), "create");
    TIME(FILES, !fstatat(directory, names[i], &status, 0), "stat");
    TIME(FILES, !unlinkat(directory, names[i], 0), "delete");
    return 0;
}
