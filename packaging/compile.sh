#!/bin/sh
# Compiles a release's extension for one Ruby, and its C library: compile.sh PLATFORM RUBY
# It is for a machine that is thrown away: a manylinux or Alpine container, or a runner with macOS.
set -eu
cd "$(dirname "$0")/.."

platform=$1 version=$2
rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

case $platform in
*-gnu)
  # No published Ruby runs on so old a glibc.
  dnf install -y clang-devel libffi-devel libyaml-devel openssl-devel zlib-devel
  curl -fsSL https://github.com/rbenv/ruby-build/archive/refs/tags/v20260701.tar.gz | tar -xzC /tmp
  /tmp/ruby-build-20260701/bin/ruby-build "$version" /opt/ruby -- --disable-install-doc
  PATH=/opt/ruby/bin:$PATH
  ;;
*-musl) apk add --no-cache bash build-base clang-dev curl ;;
esac

PATH=$HOME/.cargo/bin:$PATH
command -v rustup >/dev/null ||
  curl -fsSL https://sh.rustup.rs | sh -s -- -y --default-toolchain none
rustup toolchain install "$rust" --profile minimal
RUSTUP_TOOLCHAIN=$rust make ruby WGPU=1 GEM_LIB="$PWD/pkg/compiled"

packaging/install.sh target/release /usr/local "$PWD/target/root"
tar -czf "pkg/libtannin-$platform.tar.gz" -C target/root/usr/local include lib
