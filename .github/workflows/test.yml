name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: 0
  CARGO_PROFILE_DEV_DEBUG: 0

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - uses: ruby/setup-ruby@v1
        with:
          ruby-version: "3.4"
      # The linters are pinned, since each release of one finds new faults. The Makefile pins those
      # of Python, and on Linux it installs whatever else it needs.
      - run: rustup toolchain install 1.95.0 --component clippy,rustfmt && rustup default 1.95.0
      - run: gem install --no-document rubocop-ast:1.24.0
      - run: gem install --no-document --conservative rubocop:1.39.0 fiddle puma rack
      - if: runner.os == 'macOS'
        run: brew install graphviz open-mpi
      - run: .ci/run

  # Metal on macOS, and Mesa's software Vulkan on Linux.
  wgpu:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install 1.95.0 && rustup default 1.95.0
      - run: make test-wgpu

  workflows:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: docker://rhysd/actionlint:1.7.12
