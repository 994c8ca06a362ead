# Needs `rustup target add wasm32-wasip1`.
TARGET ?= wasm32-wasip1

average.wasm: Cargo.toml $(wildcard src/*.rs)
	cargo build --release --target $(TARGET) --target-dir target
	cp target/$(TARGET)/release/average.wasm $@
