export PATH := $(CURDIR)/target/tools/bin:$(PATH)

NAME ?= core
SECONDS ?= 60

.PHONY: demo build test guests lint audit dist bench soak fuzz

demo: build
	target/release/cloister demo

build:
	cargo build --release --locked

test: guests
	cargo test --workspace --locked --all-features

guests:
	scripts/install-tools test
	$(MAKE) --silent -j2 -C tests/guests

lint:
	scripts/install-tools lint
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo fmt --manifest-path tests/guests/inside/Cargo.toml --check
	ruff check examples tests/guests
	cargo clippy --workspace --all-targets --locked --all-features -- -D warnings
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --manifest-path fuzz/Cargo.toml --all-targets --locked --target-dir target -- -D warnings
	cargo deny --locked --all-features check bans licenses sources
	shellcheck .ci/run scripts/* examples/*/run
	scripts/check-floors

# Apart from `lint`, because it needs the network, and its verdict changes from day to day.
audit:
	scripts/install-tools lint
	cargo deny --locked check advisories

dist: build
	scripts/dist

bench: guests
	scripts/install-tools bench
ifneq ($(filter services%,$(NAME)),)
	scripts/install-tools services
	$(MAKE) --silent -C tests/guests inside
endif
	cargo bench --locked --all-features --package cloister-cli --bench peers -- $(NAME)

# The property tests, for longer and from a fresh seed.
soak: guests
	PROPTEST_CASES=20000 PROPTEST_RNG_SEED=$$(date +%s | tee /dev/stderr) cargo test --workspace --locked

fuzz:
	scripts/fuzz $(SECONDS)
