# Needs wasi-sdk, or on Debian: apt install clang-22 lld-22 wasi-libc libclang-rt-22-dev-wasm32
WASI_CC ?= $(or $(wildcard /opt/wasi-sdk/bin/clang),clang-22 --target=wasm32-wasi --sysroot=/usr)

average.wasm: $(wildcard *.c)
	$(WASI_CC) -O2 -Wall -o $@ $^
