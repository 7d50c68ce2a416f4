#!/usr/bin/env bash
# Makes the archive that travels to a machine with a GPU: archive.sh TESTS LIBRARY ARCHIVE
# TESTS is what pack.sh has made.
set -euo pipefail

tests=$1 library=$2 archive=$3
cd "$(dirname "$0")/../.."
kit=$(mktemp -d)/gpu-kit
trap 'rm -rf "${kit%/*}"' EXIT

mkdir -p "$kit"/{benches,include,target/release}
cp -r "$tests" "$kit/tests"
cp benches/*.py "$kit/benches"
cp include/tannin.h "$kit/include"
strip -x -o "$kit/target/release/${library##*/}" "$library"
cp tests/gpu/report.sh "$kit"
# The programs have much of their code in common, which a window of this size finds.
tar -C "${kit%/*}" -c gpu-kit | xz --x86 --lzma2=preset=3,dict=64MiB >"$kit.tar.xz"

rm -f "$archive"
bytes=$(($(wc -c <"$kit.tar.xz"))) most=30000000
[ $bytes -lt $most ] || { echo "The kit has $bytes bytes, and must have under $most." >&2 && exit 1; }
mv "$kit.tar.xz" "$archive"
echo "$archive has $bytes bytes."
