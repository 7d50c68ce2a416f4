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

${CC:-cc} -std=c99 -pedantic "${strict[@]}" -fsyntax-only -x c "$prefix"/include/*.h
${CXX:-c++} -std=c++17 -pedantic "${strict[@]}" -fsyntax-only -x c++ "$prefix"/include/*.h

compile() {
  ${CC:-cc} -std=c99 -pedantic "${strict[@]}" -pthread "$@" "${tannin[@]}" -lm \
    -o "$work/${program:-$(basename "$1" .c)}"
}
suites=(api ops buffers arrays training interrupts inspect process scarcity)
suites+=(toy_{ops,graphs,scratch})
for name in "${suites[@]}" files toy_files checkpoints tokenizer; do compile "tests/c/$name.c"; done
program=random compile tests/c/random/*.c -O1
python3 tests/c/pipelines.py "$work/models"
compile tests/c/pipelines.c -I "$work/models"
for name in ffn decode nearest; do compile "examples/c/$name.c"; done
eval "compile examples/c/data_parallel.c $(pkg-config --cflags --libs ompi-c)"
${CC:-cc} "${strict[@]}" -I "$prefix/include" tests/c/unload.c -ldl -o "$work/unload"
cmake -S examples/cpp -B "$work/cpp" -DCMAKE_PREFIX_PATH="$prefix" \
  -DCMAKE_CXX_FLAGS="${strict[*]}" >/dev/null
cmake --build "$work/cpp" >/dev/null

# A passing suite prints one line. Anything more would be the library's, which must never print.
suite() {
  "$@" 2>&1 | tee "$work/output"
  [ "$(grep -cv '^skipped' "$work/output")" = 1 ]
}
for name in "${suites[@]}"; do suite "$work/$name"; done
for name in files toy_files; do suite "$work/$name" tests/fixtures/files "$work"; done
suite "$work/checkpoints" "$work"
suite "$work/tokenizer" bindings/ruby/test/fixtures/tokenizers
suite "$work/pipelines" "$work/models"
tests/c/random/complete.sh
suite "$work/random" "$work" bindings/ruby/test/fixtures 1 "${TANNIN_RANDOM_RUNS:-500}"
suite "$work/unload" "$prefix"/lib/libtannin.[sd]*[ob]

if [ "$(uname)" = Linux ]; then
  readelf --dynamic "$work/api" | grep -F '[libtannin.so.0]' >/dev/null
  diff <(nm --dynamic --defined-only --format=just-symbols "$prefix/lib/libtannin.so" | sort) \
    <(grep -v '^typedef\|^#' tests/fixtures/abi.txt | grep -o 'tnn_[a-z0-9_]*(' | tr -d '(' | sort)
else
  echo "SKIPPED: the library's name and exports, which are read as ELF"
fi

compile tests/c/llm.c
compile examples/c/chat.c
suite "$work/llm" bindings/ruby/test/fixtures
# The tiny model's answer, as transformers gives it, begins the example's.
python3 - "$work/chat" bindings/ruby/test/fixtures/models <<'PYTHON'
import json, subprocess, sys
facts = json.load(open(f"{sys.argv[2]}/llama/expected.json", encoding="utf-8"))
answer = subprocess.check_output([sys.argv[1], f"{sys.argv[2]}/llama-f16.gguf", facts["text"]])
assert answer.decode().startswith(facts["answer"]), answer
PYTHON

tests/c/docs.sh "$prefix" "$work/docs"

"$work/ffn" | diff tests/fixtures/example_ffn.txt -
"$work/decode" | diff tests/fixtures/example_decode.txt -
"$work/cpp/layers" | diff tests/fixtures/example_layers.txt -
"$work/cpp/layers_static" | diff tests/fixtures/example_layers.txt -
echo "The C and C++ examples print what PyTorch computes."
printf '\xEF\xBB\xBFthe cat\r\n\r\na dog\r\nrain' >"$work/lines.txt"
for line in "the cat" "a dog" rain; do
  "$work/nearest" "$work/models/wide" "$work/lines.txt" "$line" | diff <(echo "$line") -
done
tests/c/data_parallel.sh "$work/data_parallel"
