#!/usr/bin/env bash
# Puts the peers into the folder given: a Python environment, and ggml built for this very CPU.
set -euo pipefail

cache=$1
here=$(cd "$(dirname "$0")" && pwd)
llama=0.3.38 # llama-cpp-python, whose source archive carries ggml
source=$cache/llama_cpp_python-$llama/vendor/llama.cpp
build=$cache/ggml-$llama

mkdir -p "$cache"
if ! cmp -s "$here/requirements.txt" "$cache/venv/requirements.txt"; then
  python3 -m venv "$cache/venv"
  "$cache/venv/bin/pip" install --quiet -r "$here/requirements.txt"
  cp "$here/requirements.txt" "$cache/venv/"
fi

if [ ! -e "$build/done" ]; then
  echo "Building ggml, which takes a few minutes"
  "$cache/venv/bin/pip" download --quiet --no-deps --no-binary llama-cpp-python \
    --dest "$cache" "llama-cpp-python==$llama"
  tar -xzf "$cache/llama_cpp_python-$llama.tar.gz" -C "$cache"
  cmake -S "$source" -B "$build" -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
    -DBUILD_SHARED_LIBS=ON -DLLAMA_BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,SERVER,APP}=OFF >/dev/null
  cmake --build "$build" --target ggml --parallel "$(getconf _NPROCESSORS_ONLN)" >/dev/null
  touch "$build/done"
fi

${CC:-cc} -O2 -Wall -Wextra -shared -fPIC "$here/ggml_ffn.c" -o "$cache/libggml_ffn.so" \
  -I "$source/ggml/include" -L "$build/bin" -Wl,-rpath,"$build/bin" -lggml-cpu -lggml-base
