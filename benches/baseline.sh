#!/bin/sh
# Builds the C library of an earlier commit, once, for baseline.py: baseline.sh COMMIT FOLDER
set -eu

commit=$1 folder=$2
[ -e "$folder/release/libtannin.so" ] && exit
# baseline.py says that it skips.
git cat-file -e "$commit^{commit}" 2>/dev/null || exit 0

source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
git archive "$commit" | tar -x -C "$source"
cargo build --release --locked --manifest-path "$source/Cargo.toml" --target-dir "$folder"
