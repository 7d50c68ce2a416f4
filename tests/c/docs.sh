#!/usr/bin/env bash
# Runs the C in the documentation, on the library that is installed in PREFIX: docs.sh PREFIX FOLDER
set -euo pipefail
cd "$(dirname "$0")/../.."
export PREFIX=$1
root=$PWD work=$2
tests/c/docs_blocks.sh "$work"

cd "$work"
for block in */*.{c,h,text}; do
  grep -qF "\"$block\"" "$root"/tests/c/docs*.c ||
    { echo "no test in tests/c/docs*.c uses the block $block" >&2 && exit 1; }
done

cp "$root/examples/c/ffn.c" .
sh -e c/linking.sh
./a.out | diff "$root/tests/fixtures/example_ffn.txt" -

printf 'cmake_minimum_required(VERSION 3.16)\nproject(app C)\nadd_executable(app ffn.c)\n' |
  cat - c/linking.cmake >CMakeLists.txt
cmake -S . -B build -DCMAKE_PREFIX_PATH="$PREFIX" >/dev/null
cmake --build build >/dev/null
build/app | diff "$root/tests/fixtures/example_ffn.txt" -

for name in docs docs_training; do
  ${CC:-cc} -std=c99 -pedantic -Wall -Wextra -Werror -Wno-unused-parameter -I. -I"$PREFIX/include" \
    "$root/tests/c/$name.c" -L"$PREFIX/lib" -Wl,-rpath,"$PREFIX/lib" -ltannin -lm -o $name
  ./$name
done
