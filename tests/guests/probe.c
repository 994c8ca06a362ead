// Carries out the steps that its arguments name, and prints a line on how each went.

#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static char buffer[1 << 16];

static int copy(int from, int to) {
    if (from < 0 || to < 0) return -1;
    for (ssize_t len; (len = read(from, buffer, sizeof buffer));)
        if (len < 0 || write(to, buffer, len) != len) return -1;
    return 0;
}

static int create(const char *path) { return open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644); }

static int put(int fd, const char *text) {
    return fd < 0 || write(fd, text, strlen(text)) < 0 ? -1 : close(fd);
}

static int list(const char *path) {
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++)
        if (entries[i]->d_name[0] != '.') printf("%s ", entries[i]->d_name);
    return count;
}

// Reads each file of one directory and writes it to another.
static int mirror(const char *from, const char *to) {
    DIR *directory = opendir(from);
    int source = open(from, O_RDONLY), target = open(to, O_RDONLY);
    if (!directory) return -1;
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (entry->d_type != DT_REG) continue;
        int in = openat(source, entry->d_name, O_RDONLY);
        int out = openat(target, entry->d_name, O_WRONLY | O_CREAT | O_EXCL, 0644);
        if (copy(in, out) || close(in) || close(out)) return -1;
    }
    return 0;
}

static int show_clock(clockid_t clock) {
    struct timespec now;
    return clock_gettime(clock, &now) ? -1 : printf("%lld.%09ld ", (long long)now.tv_sec, now.tv_nsec);
}

static int show_time_of(const char *path) {
    struct stat status;
    if (stat(path, &status)) return -1;
    return printf("%lld.%09ld ", (long long)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

static int fill(int fd) {
    while (write(fd, buffer, sizeof buffer) > 0) {}
    return -1;
}

static int hoard(void) {
    for (char *volatile block; (block = malloc(1 << 20));) block[0] = 1;
    return -1;
}

__attribute__((noinline)) static int secret_function(void) { __builtin_trap(); }

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IONBF, 0);
    for (char **step = argv + 1; step < argv + argc;) {
        const char *name = *step++;
        char **arg = step;
        int result;
#define IS(word, arity) (!strcmp(name, word) && (step += arity))
        if (IS("cat", 1)) result = copy(open(arg[0], O_RDONLY), 1);
        else if (IS("stdin", 0)) result = copy(0, 1);
        else if (IS("shout", 1)) result = copy(open(arg[0], O_RDONLY), 2);
        else if (IS("copy", 2)) { int from = open(arg[0], O_RDONLY); result = from < 0 ? -1 : copy(from, create(arg[1])); }
        else if (IS("write", 2)) result = put(create(arg[0]), arg[1]);
        else if (IS("append", 2)) result = put(open(arg[0], O_WRONLY | O_APPEND), arg[1]);
        else if (IS("sync", 1)) result = fsync(open(arg[0], O_RDONLY));
        else if (IS("ls", 1)) result = list(arg[0]);
        else if (IS("mirror", 2)) result = mirror(arg[0], arg[1]);
        else if (IS("mkdir", 1)) result = mkdir(arg[0], 0755);
        else if (IS("rm", 1)) result = unlink(arg[0]);
        else if (IS("mv", 2)) result = rename(arg[0], arg[1]);
        else if (IS("link", 2)) result = link(arg[0], arg[1]);
        else if (IS("symlink", 2)) result = symlink(arg[0], arg[1]);
        else if (IS("touch", 1)) result = utimensat(AT_FDCWD, arg[0], (struct timespec[]){{1, 0}, {1, 0}}, 0);
        else if (IS("mtime", 1)) result = show_time_of(arg[0]);
        else if (IS("realtime", 0)) result = show_clock(CLOCK_REALTIME);
        else if (IS("monotonic", 0)) result = show_clock(CLOCK_MONOTONIC);
        else if (IS("random", 0)) result = getentropy(buffer, 16);
        else if (IS("env", 1)) result = printf("%s ", getenv(arg[0]) ? getenv(arg[0]) : "unset");
        else if (IS("sleep", 1)) result = sleep(atoi(arg[0]));
        else if (IS("fill", 1)) result = fill(create(arg[0]));
        else if (IS("hoard", 0)) result = hoard();
        else if (IS("spin", 0)) for (volatile int forever = 1;;) (void)forever;
        else if (IS("crash", 0)) result = secret_function();
        else if (IS("exit", 1)) return atoi(arg[0]);
        else return 64;
        printf("%s: %s\n", name, result < 0 ? strerror(errno) : "ok");
    }
    return 0;
}
