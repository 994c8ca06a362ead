// Uses the network and the native modules as a preview 1 program does: through files, and the
// socket that it starts with.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static char buffer[1 << 18];

static int put(int fd, const char *bytes, size_t len) {
    for (ssize_t sent; len; bytes += sent, len -= sent)
        if ((sent = write(fd, bytes, len)) < 0) return -1;
    return 0;
}

// Drops what it reads if `to` is negative. Returns how much that was.
static long long copy(int from, int to) {
    long long total = 0;
    for (ssize_t len; (len = read(from, buffer, sizeof buffer)); total += len)
        if (len < 0 || (to >= 0 && put(to, buffer, len))) return -1;
    return total;
}

static long long send_file(const char *path, int to) {
    int from = open(path, O_RDONLY);
    long long sent = from < 0 ? -1 : copy(from, to);
    if (from >= 0) close(from);
    return sent;
}

static int device(const char *name) {
    snprintf(buffer, sizeof buffer, "/dev/cloister/%s", name);
    return open(buffer, O_RDWR);
}

// Writes each file to a socket or a module, and after each reads to the end.
static int call(const char *name, char **files, int to) {
    int fd = device(name);
    for (; fd >= 0 && *files; files++) {
        if (send_file(*files, fd) < 0) return -1;
        if (!strncmp(name, "connect/", 8)) shutdown(fd, SHUT_WR);
        if (copy(fd, to) < 0) return -1;
    }
    return fd < 0 ? -1 : close(fd);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// Prints the seconds that `count` calls take, after one for each of `files`. The last is repeated.
static int repeat(int count, const char *name, char **files) {
    int fd = device(name);
    for (; *files; files++)
        if (send_file(*files, fd) < 0 || copy(fd, files[1] ? -1 : 1) < 0) return -1;
    struct stat status;
    char *request = stat(files[-1], &status) ? NULL : malloc(status.st_size);
    if (!request || read(open(files[-1], O_RDONLY), request, status.st_size) != status.st_size) return -1;
    double start = now();
    while (count--)
        if (put(fd, request, status.st_size) || copy(fd, -1) < 0) return -1;
    return fprintf(stderr, "%f\n", now() - start);
}

static long long greet(int fd) {
    char path[64];
    sprintf(path, "/dev/cloister/callers/%d", fd);
    return send_file(path, fd);
}

// Carries out one line from a caller. Returns whether to stay connected.
static int obey(int fd, char *line) {
    char *word = strsep(&line, " "), *first = line ? strsep(&line, " ") : "";
    if (!strcmp(word, "crash")) __builtin_trap();
    if (!strcmp(word, "spin")) for (volatile int forever = 1;;) (void)forever;
    if (!strcmp(word, "echo")) return dprintf(fd, "%s\n", first) > 0;
    long long result = -1;
    if (!strcmp(word, "who")) result = greet(fd);
    if (!strcmp(word, "cat")) result = send_file(first, fd);
    if (!strcmp(word, "call")) result = call(first, (char *[]){line, NULL}, fd);
    if (!strcmp(word, "append")) {
        int file = open(first, O_WRONLY | O_CREAT | O_APPEND, 0644);
        result = put(file, line, strlen(line)) || fsync(file) ? -1 : close(file);
    }
    dprintf(fd, "%s: %s\n", word, result < 0 ? strerror(errno) : "ok");
    return 0;
}

// Greets each caller by name, and serves them all at once.
static int serve(void) {
    static struct pollfd watched[1 << 14];
    watched[0] = (struct pollfd){atoi(getenv("CLOISTER_LISTEN_FD")), POLLIN};
    fputs("started\n", stderr);
    for (int count = 1; poll(watched, count, -1) > 0;) {
        for (int i = count - 1; i > 0; i--) {
            if (!watched[i].revents) continue;
            char line[1024] = {0};
            if (read(watched[i].fd, line, sizeof line - 1) > 0 && obey(watched[i].fd, strtok(line, "\n"))) continue;
            close(watched[i].fd);
            watched[i] = watched[--count];
        }
        int fd = watched[0].revents ? accept(watched[0].fd, NULL, NULL) : -1;
        if (fd >= 0 && greet(fd) > 0) watched[count++] = (struct pollfd){fd, POLLIN};
    }
    return -1;
}

int main(int argc, char **argv) {
    int result = -1;
    if (argc > 1 && !strcmp(argv[1], "serve")) result = serve();
    if (argc > 3 && !strcmp(argv[1], "call")) result = call(argv[2], argv + 3, 1);
    if (argc > 3 && !strcmp(argv[1], "drain")) result = call(argv[2], argv + 3, -1);
    if (argc > 4 && !strcmp(argv[1], "repeat")) result = repeat(atoi(argv[2]), argv[3], argv + 4);
    if (result >= 0) return 0;
    fprintf(stderr, "%s\n", strerror(errno));
    copy(device("error"), 2);
    return 1;
}
