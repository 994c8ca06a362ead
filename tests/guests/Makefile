# Builds the programs that the tests and benchmarks run, each as Wasm and natively, in target/guests.

OUT := $(abspath ../../target/guests)
SOURCES := $(OUT)/sources
TOOLS := $(abspath ../../target/tools)
JCO := $(TOOLS)/node_modules/.bin/jco
ESBUILD := 0.27.2
WASI_CC := clang-22 --target=wasm32-wasi --sysroot=/usr -O2 -msimd128 -mbulk-memory -Wl,-z,stack-size=1048576
NATIVE_CC := clang-22 -O2

C_GUESTS := probe files disk loops sqlite database zstd lua
GUESTS := $(C_GUESTS) words esbuild

sqlite_FLAGS := -I$(SOURCES)/libsqlite3-sys/sqlite3 $(SOURCES)/libsqlite3-sys/sqlite3/sqlite3.c \
	-DSQLITE_THREADSAFE=0 -DSQLITE_OMIT_LOAD_EXTENSION -DSQLITE_OMIT_WAL -DSQLITE_TEMP_STORE=3
database_FLAGS := $(sqlite_FLAGS)
zstd_FLAGS := -I$(SOURCES)/zstd-sys/zstd/lib $(SOURCES)/zstd-sys/zstd/lib/*compress/*.c \
	$(addprefix $(SOURCES)/zstd-sys/zstd/lib/common/,debug.c entropy_common.c error_private.c fse_decompress.c pool.c xxhash.c zstd_common.c) \
	-DZSTD_DISABLE_ASM -DZSTD_TRACE=0
lua_FLAGS := -I$(SOURCES)/lua-src/lua-5.4.8 -Ilua

all: $(foreach guest,$(GUESTS),$(OUT)/$(guest).wasm $(OUT)/$(guest))
all: $(addprefix $(OUT)/,caller.wasm handler.wasm python.wasm probe-component.wasm database-component.wasm)

$(C_GUESTS:%=$(OUT)/%.wasm) $(OUT)/caller.wasm: $(OUT)/%.wasm: %.c $(SOURCES)
	$(WASI_CC) -o $@ $< $($*_FLAGS)

$(C_GUESTS:%=$(OUT)/%): $(OUT)/%: %.c $(SOURCES)
	$(NATIVE_CC) -o $@ $< $($*_FLAGS) -lm

$(OUT)/%-component.wasm: $(OUT)/%.wasm
	$(JCO) new --wasi-command -o $@ $<

$(OUT)/handler.wasm: handler.c | $(SOURCES)
	$(WASI_CC) -mexec-model=reactor -o $@.core $<
	$(JCO) embed --wit $(TOOLS)/wit -o $@.core $@.core
	$(JCO) new --wasi-reactor -o $@ $@.core

$(OUT)/python.wasm: python/script.py | $(SOURCES)
	mkdir -p $(OUT)/python && cp $< $(OUT)/python/
	$(TOOLS)/bin/componentize-py -q -d $(TOOLS)/wit -w wasi:cli/command@0.2.12 componentize -p $(OUT)/python -o $@ script

# Only the benchmarks need this one.
.PHONY: inside
inside: export RUSTC := $(TOOLS)/conda/rust-wasm/bin/rustc
inside: export RUSTFLAGS := -C target-feature=+simd128,+relaxed-simd --cfg getrandom_backend="custom"
inside:
	cargo build --release --locked --manifest-path inside/Cargo.toml --target wasm32-unknown-unknown --target-dir $(OUT)/inside
	cp $(OUT)/inside/wasm32-unknown-unknown/release/inside.wasm $(OUT)/

$(SOURCES): sources/Cargo.lock
	cargo vendor --quiet --locked --manifest-path sources/Cargo.toml $@ > /dev/null
	touch $@

$(OUT)/words.wasm: go/main.go
	cd go && GOOS=wasip1 GOARCH=wasm go build -buildvcs=false -o $@ .

$(OUT)/words: go/main.go
	cd go && go build -buildvcs=false -o $@ .

$(OUT)/esbuild.wasm: | $(SOURCES)
	cd $(OUT) && tar -xzOf "$$(npm pack --silent @esbuild/wasi-preview1@$(ESBUILD))" package/esbuild.wasm > $@

$(OUT)/esbuild: | $(SOURCES)
	cd $(OUT) && tar -xzOf "$$(npm pack --silent @esbuild/$$(node -p 'process.platform + "-" + process.arch')@$(ESBUILD))" package/bin/esbuild > $@
	chmod +x $@

.DELETE_ON_ERROR:
