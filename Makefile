PREFIX ?= /usr/local
# 1 adds Metal and Vulkan to the C library and to the gem, and 0 leaves them out.
WGPU ?= $(if $(filter Darwin,$(shell uname)),1,0)
FEATURES ?= cuda models toy$(if $(filter 1,$(WGPU)), wgpu)
RUBY ?= ruby
PYTHON ?= python3
FUZZ_SECONDS ?= 60
# The commit that `make bench` must not be slower than.
BASELINE ?= 659733d
OTHER_RUBIES ?= 3.4 4.0
ARCHS ?= x86_64 aarch64
CARGO_TARGET_DIR ?= target
TANNIN_PEERS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tannin/peers
override CARGO_TARGET_DIR := $(abspath $(CARGO_TARGET_DIR))
export CARGO_TARGET_DIR TANNIN_PEERS

RELEASE := $(CARGO_TARGET_DIR)/release
KIT := $(CARGO_TARGET_DIR)/cuda-kit
GPU_TESTS := $(CARGO_TARGET_DIR)/gpu-tests
SHARED := libtannin.$(if $(filter Darwin,$(shell uname)),dylib,so)
NATIVE_BENCH := --manifest-path benches/native/Cargo.toml
FUZZER := --manifest-path fuzz/Cargo.toml
RUBY_RUN := "$(RUBY)" -w -Ibindings/ruby/lib
GEM_LIB := $(CURDIR)/bindings/ruby/lib
# The target that makes the C library. `ruby` makes it too, and going from one to the other compiles
# the core again, so `test` keeps to that one.
LIBRARY := build

.PHONY: build ruby header install demo bench peers lint test test-rust test-c test-ruby test-full
.PHONY: test-rubies cuda-kit gpu-kit test-cuda test-emulated test-wgpu bench-cuda bench-gpu
.PHONY: test-cross test-sanitizers fuzz
.PHONY: gems test-gems
.NOTPARALLEL:

# The C library, shared and static.
build:
	@scripts/setup.sh rust
	cargo build --release --locked --no-default-features --features "$(FEATURES)"

# The gem's extension and its C library, built as `gem install` builds them, into bindings/ruby/lib.
ruby:
	@scripts/setup.sh ruby
	@mkdir -p "$(CARGO_TARGET_DIR)/gem"
	@cd "$(CARGO_TARGET_DIR)/gem" && "$(RUBY)" "$(CURDIR)/bindings/ruby/ext/tannin/extconf.rb" \
		--$(if $(filter 1,$(WGPU)),enable,disable)-wgpu && \
		$(MAKE) --silent install sitearchdir="$(GEM_LIB)"

header:
	TANNIN_WRITE_HEADER=1 cargo test --locked --test header
	TANNIN_WRITE_HEADER=1 cargo test --locked --test abi

# Under sudo there is often no cargo, so a library that `make build` left behind will do.
install: $(if $(shell command -v cargo || test -e "$(RELEASE)/libtannin.a" || echo missing),$(LIBRARY))
	packaging/install.sh "$(RELEASE)" "$(PREFIX)" "$(DESTDIR)"

# A release's gems and C tarballs for glibc, into pkg/.
gems:
	@scripts/setup.sh ruby
	@for arch in $(ARCHS); do packaging/glibc_gem.sh $$arch || exit; done

# Installs and runs what `make gems` left there.
test-gems:
	@scripts/setup.sh ruby gems
	"$(RUBY)" -w bindings/ruby/test/release/glibc_test.rb --verbose --name "/$(subst $() ,|,$(ARCHS))/"

demo: ruby
	@$(RUBY_RUN) examples/ruby/distilgpt2_ffn.rb

peers:
	@scripts/setup.sh c python
	benches/setup.sh "$(TANNIN_PEERS)"

bench: export TANNIN_BASELINE = $(TANNIN_PEERS)/tannin-$(shell git rev-parse --quiet --verify --short=7 "$(BASELINE)")
bench: ruby peers
	benches/baseline.sh "$(BASELINE)" "$$TANNIN_BASELINE"
	ln -sf libtannin.so "$(RELEASE)/libtannin.so.0"
	for name in c_ffn toy_calls toy_decode; do \
		$(CC) -O2 -Wall -Wextra -Iinclude benches/$$name.c -o "$(CARGO_TARGET_DIR)/$$name" \
			-L"$(RELEASE)" -Wl,-rpath,"$(RELEASE)" -ltannin || exit; \
	done
	cargo build --release --locked $(NATIVE_BENCH)
	"$(TANNIN_PEERS)/venv/bin/python" benches/run.py $(ARGS)

# It needs a Python with NumPy, and a PyTorch that was built for the GPU.
bench-gpu: $(LIBRARY)
	$(PYTHON) benches/gpu.py $(ARGS)

bench-cuda: bench-gpu

lint:
	@scripts/setup.sh ruby lint python
	cargo fmt --all --check
	cargo fmt $(NATIVE_BENCH) --check
	cargo fmt $(FUZZER) --check
	cargo clippy --locked --workspace --all-targets --test gpu --features tannin/wgpu -- --deny warnings
	cargo clippy --locked --no-default-features -- --deny warnings
	cargo clippy --locked $(NATIVE_BENCH) -- --deny warnings
	cargo clippy --locked $(FUZZER) -- --deny warnings
	rubocop --format simple
	ruby -e 'load Gem.bin_path("rbs", "rbs")' -- -I bindings/ruby/sig validate --silent
	scripts/lint_python.sh

# These give the same results on every machine, so they are shown no GPU.
test-rust test-c test-ruby: export CUDA_VISIBLE_DEVICES =
test-rust test-c test-ruby test-rubies test-full: export WGPU_BACKEND = none

test-rust:
	@scripts/setup.sh test
	cargo test --locked --no-fail-fast

test-c: $(LIBRARY)
	@scripts/setup.sh c mpi python
	tests/c/run.sh "$(CARGO_TARGET_DIR)/c"

test-ruby: ruby
	@scripts/setup.sh server mpi
	$(RUBY_RUN) -e 'Dir["bindings/ruby/test/*_test.rb"].each { require "./#{_1}" }'

# The CUDA tests, in a folder that also runs on a machine without Rust.
cuda-kit:
	@scripts/setup.sh test
	tests/gpu/pack.sh "$(KIT)"

# The tests of every GPU back end and the benchmarks, as one archive.
gpu-kit:
	@scripts/setup.sh test
	tests/gpu/pack.sh "$(GPU_TESTS)" --features wgpu
	@$(MAKE) --no-print-directory build WGPU=1
	tests/gpu/archive.sh "$(GPU_TESTS)" "$(RELEASE)/$(SHARED)" "$(CARGO_TARGET_DIR)/gpu-kit.tar.xz"

test-cuda: cuda-kit
	tests/gpu/with_models.sh "$(KIT)/run.sh"

test-emulated: cuda-kit
	@scripts/setup.sh c python
	tests/cuda/emulate.sh "$(KIT)" "$(CARGO_TARGET_DIR)/standin" $(SIZES)

# On the first GPU that wgpu finds, or else on Mesa's software Vulkan, with the system's validation on.
test-wgpu:
	@scripts/setup.sh vulkan
	tests/gpu/with_models.sh tests/gpu/validated.sh \
		cargo test --locked --no-default-features --features models,wgpu --lib -- \
		--include-ignored wgpu::tests

# The same on newer Rubies, which micromamba fetches.
test-rubies:
	@for version in $(OTHER_RUBIES); do scripts/test_ruby.sh $$version || exit; done

test-cross:
	@scripts/setup.sh cross
	scripts/test_cross.sh

test-sanitizers:
	scripts/test_sanitizers.sh address
	scripts/test_sanitizers.sh thread

fuzz:
	@scripts/setup.sh c
	scripts/fuzz.sh $(FUZZ_SECONDS)

# The release build keeps only one core busy, so what does not need it runs beside it.
test:
	@scripts/setup.sh ruby c mpi test server lint python
	@$(MAKE) --no-print-directory ruby & \
		$(MAKE) --no-print-directory lint test-rust test-emulated; \
		status=$$?; wait $$! && exit $$status
	@$(MAKE) --no-print-directory test-c test-ruby LIBRARY=ruby

# What takes minutes or large downloads.
test-full: test peers
	@$(MAKE) --no-print-directory test-emulated SIZES=large
	@$(MAKE) --no-print-directory test-wgpu
	cargo test --locked --no-default-features --test backends --test ffn
	PROPTEST_CASES=5000 cargo test --release --locked --lib -- --include-ignored --skip cuda::
	$(RUBY_RUN) -e 'Dir["bindings/ruby/test/full/*_test.rb"].each { require "./#{_1}" }'
	"$(TANNIN_PEERS)/venv/bin/mypy" --config-file= --strict --ignore-missing-imports benches tests/fixtures
