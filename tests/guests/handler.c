// A small wasi:http handler, written straight to the canonical ABI. The path says what it does.

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IMPORT(interface, name) __attribute__((import_module("wasi:" interface "@0.2.12"), import_name(name)))
#define HTTP(name) IMPORT("http/types", name)

typedef uint32_t Handle;
// Room for any result. A variant's tag is its first byte, and its payload follows, aligned.
typedef union { uint8_t tag[64]; uint32_t word[16]; uint64_t aligned; } Result;

HTTP("[constructor]fields") Handle new_fields(void);
HTTP("[method]fields.append") void append_field(Handle, const char *, size_t, const char *, size_t, Result *);
HTTP("[method]fields.entries") void entries(Handle, Result *);
HTTP("[resource-drop]fields") void drop_fields(Handle);
HTTP("[method]incoming-request.path-with-query") void path_of(Handle, Result *);
HTTP("[method]incoming-request.headers") Handle headers_of(Handle);
HTTP("[method]incoming-request.consume") void consume_request(Handle, Result *);
HTTP("[resource-drop]incoming-request") void drop_request(Handle);
HTTP("[method]incoming-body.stream") void stream_of(Handle, Result *);
HTTP("[resource-drop]incoming-body") void drop_body(Handle);
HTTP("[constructor]outgoing-response") Handle new_response(Handle);
HTTP("[method]outgoing-response.body") void body_of(Handle, Result *);
HTTP("[method]outgoing-body.write") void writer_of(Handle, Result *);
HTTP("[static]outgoing-body.finish") void finish(Handle, int, Handle, Result *);
HTTP("[static]response-outparam.set") void respond(Handle, int, Handle, int, int64_t, int, int, int, int);
HTTP("[constructor]outgoing-request") Handle new_request(Handle);
HTTP("[method]outgoing-request.set-method") int set_method(Handle, int, const char *, size_t);
HTTP("[method]outgoing-request.set-scheme") int set_scheme(Handle, int, int, int, int);
HTTP("[method]outgoing-request.set-authority") int set_authority(Handle, int, const char *, size_t);
HTTP("[method]outgoing-request.set-path-with-query") int set_path(Handle, int, const char *, size_t);
HTTP("[method]future-incoming-response.subscribe") Handle subscribe(Handle);
HTTP("[method]future-incoming-response.get") void await(Handle, Result *);
HTTP("[resource-drop]future-incoming-response") void drop_future(Handle);
HTTP("[method]incoming-response.status") int status_of(Handle);
HTTP("[method]incoming-response.consume") void consume_response(Handle, Result *);
HTTP("[resource-drop]incoming-response") void drop_response(Handle);
IMPORT("http/outgoing-handler", "handle") void send_request(Handle, int, Handle, Result *);
IMPORT("io/poll", "[method]pollable.block") void block(Handle);
IMPORT("io/poll", "[resource-drop]pollable") void drop_pollable(Handle);
IMPORT("io/streams", "[method]input-stream.blocking-read") void read_stream(Handle, uint64_t, Result *);
IMPORT("io/streams", "[resource-drop]input-stream") void drop_input(Handle);
IMPORT("io/streams", "[method]output-stream.check-write") void check_write(Handle, Result *);
IMPORT("io/streams", "[method]output-stream.write") void write_stream(Handle, const char *, size_t, Result *);
IMPORT("io/streams", "[method]output-stream.blocking-flush") void flush_stream(Handle, Result *);
IMPORT("io/streams", "[resource-drop]output-stream") void drop_output(Handle);

static char text[1 << 16];
static size_t text_len;

#define SAY(...) (text_len += snprintf(text + text_len, sizeof text - text_len, __VA_ARGS__))

__attribute__((export_name("cabi_realloc"))) void *allocate(void *old, size_t old_len, size_t align, size_t len) {
    return realloc(old, len + 1);
}

// Keeps what fits of a body, and returns how long it was.
static unsigned long long read_body(Handle body) {
    unsigned long long total = 0;
    Result stream, chunk;
    stream_of(body, &stream);
    while (read_stream(stream.word[1], 1 << 18, &chunk), !chunk.tag[0]) {
        char *bytes = (char *)chunk.word[1];
        size_t len = chunk.word[2], room = sizeof text - 64 - text_len, kept = len < room ? len : room;
        memcpy(text + text_len, bytes, kept);
        text_len += kept, total += len;
        free(bytes);
    }
    drop_input(stream.word[1]), drop_body(body);
    return total;
}

static void show_headers(Handle request) {
    Result list;
    Handle headers = headers_of(request);
    entries(headers, &list);
    for (uint32_t *entry = (uint32_t *)list.word[0], left = list.word[1]; left--; entry += 4)
        SAY("%.*s: %.*s\n", (int)entry[1], (char *)entry[0], (int)entry[3], (char *)entry[2]);
    drop_fields(headers);
}

// `url` is a host and a path. An error is shown as its place in WASI's `error-code`.
static void fetch(int is_https, const char *url) {
    Result future, answer, body;
    Handle request = new_request(new_fields());
    const char *path = strchr(url, '/');
    set_scheme(request, 1, is_https, 0, 0), set_authority(request, 1, url, path - url), set_path(request, 1, path, strlen(path));
    send_request(request, 0, 0, &future);
    if (future.tag[0]) return (void)SAY("error %d", future.tag[8]);
    Handle ready = subscribe(future.word[2]);
    block(ready), drop_pollable(ready), await(future.word[2], &answer), drop_future(future.word[2]);
    if (answer.tag[16]) return (void)SAY("error %d", answer.tag[24]);
    consume_response(answer.word[6], &body);
    unsigned long long len = read_body(body.word[1]);
    SAY("\n%d, %llu bytes", status_of(answer.word[6]), len);
    drop_response(answer.word[6]);
}

static void cat(const char *path) {
    int fd = open(path, O_RDONLY);
    ssize_t len = read(fd, text, sizeof text);
    if (len < 0) SAY("unreadable");
    else text_len = len;
    close(fd);
}

static void append(const char *path, int copies) {
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND, 0644), failed = 0;
    while (copies--) failed |= write(fd, text, text_len) < 0;
    text_len = 0;
    SAY(failed || fsync(fd) || close(fd) ? "failed" : "kept");
}

static void answer(Handle out, int is_whole) {
    Result result, body, stream;
    char length[16];
    Handle headers = new_fields();
    if (is_whole) append_field(headers, "content-length", 14, length, sprintf(length, "%zu", text_len), &result);
    Handle response = new_response(headers);
    body_of(response, &body), respond(out, 0, response, 0, 0, 0, 0, 0, 0), writer_of(body.word[1], &stream);
    for (size_t sent = 0, len; sent < text_len; sent += len) {
        check_write(stream.word[1], &result);
        if (result.tag[0]) break;
        len = text_len - sent < result.word[2] ? text_len - sent : result.word[2];
        if (len) write_stream(stream.word[1], text + sent, len, &result);
        else flush_stream(stream.word[1], &result);
    }
    if (!is_whole) flush_stream(stream.word[1], &result), __builtin_trap();
    drop_output(stream.word[1]), finish(body.word[1], 0, 0, &result);
}

__attribute__((export_name("wasi:http/incoming-handler@0.2.12#handle"))) void handle(Handle request, Handle out) {
    static int count;
    Result given, body;
    path_of(request, &given);
    char *path = (char *)given.word[1], *rest;
    path[given.word[2]] = 0, text_len = 0;
#define IS(prefix) (!strncmp(path, prefix, strlen(prefix)) && (rest = path + strlen(prefix)))
    if (IS("/echo") || IS("/append") || IS("/fill")) consume_request(request, &body), read_body(body.word[1]);
    if (IS("/hello") || IS("/half")) SAY("hello\n");
    else if (IS("/count")) SAY("%d", ++count);
    else if (IS("/headers")) show_headers(request);
    else if (IS("/cat")) cat(rest);
    else if (IS("/append")) append(rest, 1);
    else if (IS("/fill")) append(rest, 1 << 20);
    else if (IS("/https/")) fetch(1, rest);
    else if (IS("/http/")) fetch(0, rest);
    else if (IS("/method")) SAY("%d", set_method(new_request(new_fields()), 9, memset(malloc(1 << 20), 'A', 1 << 20), 1 << 20));
    else if (IS("/fields")) for (;;) new_fields();
    else if (IS("/borrow")) { char *volatile block = malloc(40 << 20); free(block); }
    else if (IS("/sleep")) sleep(3600);
    else if (IS("/crash")) __builtin_trap();
    else if (IS("/spin")) for (volatile int forever = 1;;) (void)forever;
    else if (IS("/hoard")) for (char *volatile block; (block = malloc(1 << 20));) block[0] = 1;
    answer(out, !IS("/half"));
    drop_request(request), free(path);
}
