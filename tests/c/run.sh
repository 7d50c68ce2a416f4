#!/usr/bin/env bash
# Installs the library into a scratch folder, and uses it from there as a user would: run.sh FOLDER
set -euo pipefail
cd "$(dirname "$0")/../.."

work=$1 prefix=$1/prefix
strict=(-Wall -Wextra -Werror)
rm -rf "$work"
make --no-print-directory install PREFIX="$prefix" DESTDIR=
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
# pkg-config escapes its output for the shell.
eval "tannin=($(pkg-config --cflags --libs tannin))"
tannin+=(-Wl,-rpath,"$prefix/lib")

${CC:-cc} -std=c99 -pedantic "${strict[@]}" -fsyntax-only -x c "$prefix/include/tannin.h"
${CXX:-c++} -std=c++17 -pedantic "${strict[@]}" -fsyntax-only -x c++ "$prefix/include/tannin.h"

for source in tests/c/api.c tests/c/process.c examples/c/ffn.c; do
  ${CC:-cc} -std=c99 -pedantic "${strict[@]}" -pthread "$source" "${tannin[@]}" \
    -o "$work/$(basename "$source" .c)"
done
${CC:-cc} "${strict[@]}" -I "$prefix/include" tests/c/unload.c -ldl -o "$work/unload"
cmake -S examples/cpp -B "$work/cpp" -DCMAKE_PREFIX_PATH="$prefix" \
  -DCMAKE_CXX_FLAGS="${strict[*]}" >/dev/null
cmake --build "$work/cpp" >/dev/null

"$work/api" 2>"$work/stderr"
"$work/process" 2>>"$work/stderr"
"$work/unload" "$prefix"/lib/libtannin.[sd]* 2>>"$work/stderr"
diff /dev/null "$work/stderr" # The library never prints.

"$work/ffn" | diff tests/fixtures/example_ffn.txt -
"$work/cpp/layers" | diff tests/fixtures/example_layers.txt -
"$work/cpp/layers_static" | diff tests/fixtures/example_layers.txt -
echo "The C and C++ examples print what PyTorch computes."
