#!/usr/bin/env bash
# On x86-64 Linux, builds a release's gem and C tarball for glibc: glibc_gem.sh x86_64|aarch64
# Rust, the linkers and the Rubies come from conda-forge, and are kept in the user's cache.
set -euo pipefail
cd "$(dirname "$0")/.."

arch=${1:-} glibc=2.28
if [[ $arch != x86_64 && $arch != aarch64 || $(uname -sm) != "Linux x86_64" ]]; then
  echo "Run this on x86-64 Linux, as glibc_gem.sh x86_64 or glibc_gem.sh aarch64" >&2
  exit 2
fi
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tannin
tools=$cache/glibc-$glibc

# fetch PREFIX PROGRAM PACKAGE...
fetch() {
  [ -x "$1/bin/$2" ] ||
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:3}"
}

. scripts/rust_env.sh
fetch "$tools" "$arch-conda-linux-gnu-gcc" \
  gcc_impl_linux-{64,aarch64}=14 sysroot_linux-{64,aarch64}=$glibc
# These would have every library look for its dependencies in the cache.
rm -f "$tools"/lib/gcc/*/*/specs

gcc=$tools/bin/$arch-conda-linux-gnu-gcc
export CARGO_BUILD_TARGET=$arch-unknown-linux-gnu CARGO_PROFILE_RELEASE_STRIP=true
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}/glibc
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=$tools/bin/x86_64-conda-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$tools/bin/aarch64-conda-linux-gnu-gcc
sysroot=$("$gcc" -print-sysroot) headers=$("$gcc" -print-file-name=include)
# The newer Rubies include stdckdint.h, which gcc has, and libclang only from version 18.
export BINDGEN_EXTRA_CLANG_ARGS="--sysroot '$sysroot' -idirafter '$headers'"

compiled=$CARGO_TARGET_DIR/compiled-$arch
rm -rf "$compiled"
# An extension takes only headers from its Ruby, and those of x86-64 give the same layouts on ARM.
for version in $(ruby -r./packaging/platform_gem -e 'puts PlatformGem::RUBIES'); do
  fetch "$cache/ruby-$version" ruby "ruby=$version"
  make --no-print-directory ruby WGPU=1 RUBY="$cache/ruby-$version/bin/ruby" GEM_LIB="$compiled"
done

OBJDUMP=${gcc%gcc}objdump packaging/check_glibc.sh $glibc "$compiled"/tannin/*/*.so
rake gem:platform PLATFORM="$arch-linux-gnu" COMPILED="$compiled"
packaging/tarball.sh "$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/release" "$arch-linux-gnu"
