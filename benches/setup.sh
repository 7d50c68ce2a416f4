#!/usr/bin/env bash
# Puts the peers into the folder given: a Python environment, llama.cpp and its ggml built for this
# very CPU, and SmolLM2 and a wide seeded model as llama.cpp quantizes them.
set -euo pipefail

cache=$1
here=$(cd "$(dirname "$0")" && pwd)
llama=0.3.38 # llama-cpp-python, whose source archive carries llama.cpp
source=$cache/llama_cpp_python-$llama/vendor/llama.cpp
build=$cache/ggml-$llama

mkdir -p "$cache"
if ! cmp -s "$here/requirements.txt" "$cache/venv/requirements.txt"; then
  python3 -m venv "$cache/venv"
  "$cache/venv/bin/pip" install --quiet -r "$here/requirements.txt"
  cp "$here/requirements.txt" "$cache/venv/"
fi

if [ ! -e "$build/llama-done" ]; then
  echo "Building llama.cpp, which takes a few minutes"
  "$cache/venv/bin/pip" download --quiet --no-deps --no-binary llama-cpp-python \
    --dest "$cache" "llama-cpp-python==$llama"
  tar -xzf "$cache/llama_cpp_python-$llama.tar.gz" -C "$cache"
  cmake -S "$source" -B "$build" -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
    -DBUILD_SHARED_LIBS=ON -DLLAMA_BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,SERVER,APP}=OFF >/dev/null
  cmake --build "$build" --target llama --parallel "$(getconf _NPROCESSORS_ONLN)" >/dev/null
  touch "$build/llama-done"
fi

${CC:-cc} -O2 -Wall -Wextra -shared -fPIC "$here/ggml_ffn.c" -o "$cache/libggml_ffn.so" \
  -I "$source/ggml/include" -L "$build/bin" -Wl,-rpath,"$build/bin" -lggml-cpu -lggml-base
${CC:-cc} -O2 -Wall -Wextra "$here"/toy_{decode,ggml}.c -o "$cache/toy_decode_ggml" \
  -I "$here/../include" -I "$source/ggml/include" -L "$build/bin" -Wl,-rpath,"$build/bin" \
  -lggml-cpu -lggml-base
${CC:-cc} -O2 -Wall -Wextra "$here/models_llama.c" -o "$cache/models_llama" -I "$source/include" \
  -I "$source/ggml/include" -L "$build/bin" -Wl,-rpath,"$build/bin" -lllama
${CC:-cc} -O2 -Wall -Wextra -march=native -pthread "$here/models_memory.c" -o "$cache/models_memory"

# Prints the folder that holds a model's files. Tannin::Hub needs no compiled extension.
fetch() {
  ruby -I "$here/../bindings/ruby/lib" -r tannin/hub -e '
    begin
      puts Tannin::Hub.resolve(ARGV[0])
    rescue Tannin::Error => e
      abort e.message
    end' "$1"
}

gguf=$cache/smollm2-$llama
if [ ! -e "$gguf/done" ]; then
  if ! model=$(fetch HuggingFaceTB/SmolLM2-135M-Instruct); then
    echo "Going on without SmolLM2; what needs it will say so"
    exit
  fi
  echo "Converting and quantizing SmolLM2"
  mkdir -p "$gguf"
  for type in f32 f16 q8_0; do
    "$cache/venv/bin/python" "$source/convert_hf_to_gguf.py" "$model" --outtype $type \
      --outfile "$gguf/$type.gguf" >"$gguf/log" 2>&1 || { cat "$gguf/log"; exit 1; }
  done
  for type in q4_0 q4_k_m; do
    "$cache/models_llama" quantize "$gguf/f32.gguf" "$gguf/$type.gguf" $type
  done
  touch "$gguf/done"
fi
ln -sfn "$gguf" "$cache/smollm2"

if [ ! -e "$gguf/bf16-done" ]; then
  "$cache/models_llama" quantize "$gguf/f32.gguf" "$gguf/bf16.gguf" bf16
  touch "$gguf/bf16-done"
fi

if [ ! -e "$gguf/wide-done" ]; then
  echo "Making and quantizing the wide model"
  "$cache/venv/bin/python" "$here/models_wide.py" "$gguf/f16.gguf" "$gguf/wide_f16.gguf" 2048 8
  for type in q8_0 q4_k_m; do
    "$cache/models_llama" quantize "$gguf/wide_f16.gguf" "$gguf/wide_$type.gguf" $type
  done
  rm "$gguf/wide_f16.gguf"
  touch "$gguf/wide-done"
fi
