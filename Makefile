PREFIX ?= /usr/local
CARGO_TARGET_DIR ?= target
TANNIN_PEERS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tannin/peers
override CARGO_TARGET_DIR := $(abspath $(CARGO_TARGET_DIR))
export CARGO_TARGET_DIR TANNIN_PEERS

RELEASE := $(CARGO_TARGET_DIR)/release
NATIVE_BENCH := --manifest-path benches/native/Cargo.toml
RUBY_RUN := ruby -w -Ibindings/ruby/lib

.PHONY: build ruby header install demo bench peers lint test test-rust test-c test-ruby test-full
.NOTPARALLEL:

# The C library, shared and static.
build:
	@scripts/setup.sh rust
	cargo build --release --locked

# The gem's extension, built as `gem install` builds it, into bindings/ruby/lib.
ruby:
	@scripts/setup.sh ruby
	@mkdir -p "$(CARGO_TARGET_DIR)/gem"
	@cd "$(CARGO_TARGET_DIR)/gem" && ruby "$(CURDIR)/bindings/ruby/ext/tannin/extconf.rb" && \
		$(MAKE) --silent install sitearchdir="$(CURDIR)/bindings/ruby/lib"

header:
	TANNIN_WRITE_HEADER=1 cargo test --locked --test header

# Under sudo there is often no cargo, so a library that `make build` left behind will do.
install: $(if $(shell command -v cargo || test -e "$(RELEASE)/libtannin.a" || echo missing),build)
	packaging/install.sh "$(RELEASE)" "$(PREFIX)" "$(DESTDIR)"

demo: ruby
	@$(RUBY_RUN) examples/ruby/distilgpt2_ffn.rb

peers:
	@scripts/setup.sh c bench
	benches/setup.sh "$(TANNIN_PEERS)"

bench: build peers
	cargo build --release --locked $(NATIVE_BENCH)
	"$(TANNIN_PEERS)/venv/bin/python" benches/run.py $(ARGS)

lint:
	@scripts/setup.sh ruby lint
	cargo fmt --all --check
	cargo fmt $(NATIVE_BENCH) --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	cargo clippy --locked $(NATIVE_BENCH) -- --deny warnings
	rubocop --format simple
	ruby -e 'load Gem.bin_path("rbs", "rbs")' -- -I bindings/ruby/sig validate --silent

test-rust:
	@scripts/setup.sh test
	cargo test --locked

test-c: build
	@scripts/setup.sh c
	tests/c/run.sh "$(CARGO_TARGET_DIR)/c"

test-ruby: ruby
	$(RUBY_RUN) -e 'Dir["bindings/ruby/test/*_test.rb"].each { require "./#{_1}" }'

test:
	@scripts/setup.sh ruby c test lint
	@$(MAKE) --no-print-directory lint test-rust test-c test-ruby

# What takes minutes or large downloads.
test-full: test peers
	PROPTEST_CASES=5000 cargo test --release --locked --lib -- --include-ignored
	$(RUBY_RUN) -e 'Dir["bindings/ruby/test/full/*_test.rb"].each { require "./#{_1}" }'
	"$(TANNIN_PEERS)/venv/bin/mypy" --strict --ignore-missing-imports benches tests/fixtures
