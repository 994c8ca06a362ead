// Uses the files at PATH in one way, COUNT times, and prints when it started and when it ended.
//
//   disk write|read|create|stat|append|overwrite|random PATH COUNT

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { LARGE = 1 << 20, PAGE = 4096, SMALL = 1000 };

static char buffer[LARGE];

static void print_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    printf("%lld.%09ld\n", (long long)now.tv_sec, now.tv_nsec);
}

static uint64_t below(uint64_t bound) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % bound;
}

static const char *name(int number) {
    static char text[32];
    snprintf(text, sizeof text, "file-%08x", number * 2654435761u);
    return text;
}

static int create(int directory, int number) {
    int fd = openat(directory, name(number), O_WRONLY | O_CREAT | O_EXCL, 0644);
    return write(fd, buffer, SMALL) == SMALL && !close(fd);
}

#define IS(word) !strcmp(argv[1], word)

int main(int argc, char **argv) {
    if (argc != 4) return 64;
    int count = atoi(argv[3]), in_directory = IS("create") || IS("stat");
    if (in_directory) mkdir(argv[2], 0755);
    int fd = open(argv[2], in_directory ? O_RDONLY : O_RDWR | O_CREAT, 0644);
    off_t pages = in_directory ? 0 : lseek(fd, 0, SEEK_END) / PAGE;
    struct stat status;
    for (int i = 0; i < LARGE; i++) buffer[i] = below(256);

    print_time();
    for (off_t i = 0; i < count; i++) {
        int succeeded = IS("random") ? pread(fd, buffer, PAGE, below(pages) * PAGE) == PAGE
            : IS("write")     ? pwrite(fd, buffer, LARGE, i * LARGE) == LARGE
            : IS("read")      ? pread(fd, buffer, LARGE, i * LARGE) == LARGE
            : IS("create")    ? create(fd, i)
            : IS("stat")      ? !fstatat(fd, name(i), &status, 0)
            : IS("append")    ? write(fd, buffer, PAGE) == PAGE && !fdatasync(fd)
            : IS("overwrite") ? pwrite(fd, buffer, PAGE, below(pages) * PAGE) == PAGE && !fdatasync(fd)
            : 0;
        if (!succeeded) return perror(argv[1]), 1;
    }
    if ((IS("write") || IS("create")) && fsync(fd)) return perror("fsync"), 1;
    print_time();
    return 0;
}
