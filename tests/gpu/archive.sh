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
# The programs have most of their code in common, which a window of this size finds.
tar -C "${kit%/*}" -c gpu-kit | xz --lzma2=preset=1,dict=64MiB >"$archive"
