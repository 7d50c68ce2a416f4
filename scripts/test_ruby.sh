#!/usr/bin/env bash
# Runs the gem's tests on another Ruby, from conda-forge: test_ruby.sh VERSION
# The Ruby is kept in the user's cache.
set -euo pipefail
cd "$(dirname "$0")/.."

version=$1
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/tannin/ruby-$version
work=${CARGO_TARGET_DIR:-$PWD/target}/ruby-$version

if [ ! -x "$prefix/bin/ruby" ]; then
  command -v micromamba >/dev/null || {
    echo "Other Rubies come from conda-forge, and micromamba was not found. Install it first." >&2
    exit 1
  }
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "ruby=$version"
fi

# These Rubies' headers include stdckdint.h, which libclang has only from version 18.
mkdir -p "$work/include"
for op in add sub mul; do
  echo "#define ckd_$op(result, a, b) __builtin_${op}_overflow(a, b, result)"
done >"$work/include/stdckdint.h"
export BINDGEN_EXTRA_CLANG_ARGS="-idirafter '$work/include' ${BINDGEN_EXTRA_CLANG_ARGS:-}"

export GEM_HOME=$prefix/share/rubygems
"$prefix/bin/ruby" --version
make --no-print-directory test-ruby RUBY="$prefix/bin/ruby"
