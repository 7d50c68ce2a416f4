#!/bin/sh
# Compiles a release's extension for the Ruby on PATH, and its C tarball: compile.sh PLATFORM
# It is for a machine that is thrown away: an Alpine container, or a runner with macOS.
set -eu
cd "$(dirname "$0")/.."

platform=$1
rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

case $platform in
*-musl) apk add --no-cache bash build-base clang-dev curl ;;
esac

PATH=$HOME/.cargo/bin:$PATH
command -v rustup >/dev/null ||
  curl -fsSL https://sh.rustup.rs | sh -s -- -y --default-toolchain none
rustup toolchain install "$rust" --profile minimal
export RUSTUP_TOOLCHAIN="$rust" CARGO_PROFILE_RELEASE_STRIP=true
make ruby WGPU=1 GEM_LIB="$PWD/pkg/compiled"
packaging/tarball.sh target/release "$platform"
