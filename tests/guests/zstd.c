// Compresses its standard input with zstd at the given level, checks the way back, and prints it.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

int main(int argc, char **argv) {
    if (argc != 2) return 64;
    size_t room = 64 << 20;
    char *input = malloc(room), *packed = malloc(ZSTD_compressBound(room)), *back = malloc(room);
    size_t len = fread(input, 1, room, stdin);
    size_t packed_len = ZSTD_compress(packed, ZSTD_compressBound(room), input, len, atoi(argv[1]));
    if (ZSTD_isError(packed_len) || ZSTD_decompress(back, room, packed, packed_len) != len) return 1;
    return memcmp(input, back, len) || fwrite(packed, 1, packed_len, stdout) != packed_len;
}
