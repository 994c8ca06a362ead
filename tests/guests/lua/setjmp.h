// Stands in for the header that Debian's wasi-libc lacks. Nothing here catches a Lua error.
typedef int jmp_buf;
#define setjmp(buffer) 0
#define longjmp(buffer, value) __builtin_trap()
