#!/usr/bin/env bash
# Runs the tests of unsafe code under a sanitizer, on Linux: test_sanitizers.sh address|thread
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/rust_env.sh

sanitizer=$1 host=$(rustc -vV | sed -n 's/^host: //p')
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}/$sanitizer
export RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zsanitizer=$sanitizer -Clinker=cc" CUDA_VISIBLE_DEVICES=
# Some tests ask for more memory than there is.
export ASAN_OPTIONS=allocator_may_return_null=1
# A forked child cannot join its parent's threads.
export TSAN_OPTIONS=allocator_may_return_null=1:die_after_fork=0:halt_on_error=1:report_thread_leaks=0
flags=(--locked --target "$host")
# A standard library that is not instrumented makes correct code look like races.
[ "$sanitizer" != thread ] || flags+=(-Zbuild-std)
work=$CARGO_TARGET_DIR/c fixtures=bindings/ruby/test/fixtures

# run_c SOURCES [ARGUMENT...], in $folder if that is set. Both languages report to Rust's runtime,
# which is the newer.
run_c() {
  local runtime=("$(rustc --print target-libdir)"/librustc-*_rt."${sanitizer:0:1}"san.a)
  # shellcheck disable=SC2086 # The sources may be a pattern.
  cc -r -g -O1 -fsanitize="$sanitizer" -Iinclude -I"$work/models" -I"$work/docs" $1 -o "$work/program.o"
  cc "$work/program.o" "$CARGO_TARGET_DIR/$host/debug/libtannin.a" -pthread -lm -ldl \
    -Wl,--whole-archive "${runtime[@]}" -Wl,--no-whole-archive -lstdc++ -o "$work/program"
  (cd "${folder:-.}" && "$work/program" "${@:2}")
}

address() {
  for name in api ops buffers arrays training interrupts inspect toy_{ops,graphs,scratch}; do
    run_c "tests/c/$name.c"
  done
  for name in files toy_files; do run_c "tests/c/$name.c" tests/fixtures/files "$work"; done
  run_c tests/c/checkpoints.c "$work"
  run_c tests/c/tokenizer.c "$fixtures/tokenizers"
  run_c tests/c/pipelines.c "$work/models"
  run_c tests/c/llm.c "$fixtures"
  run_c "tests/c/random/*.c" "$work" "$fixtures" 1 200
  for name in docs docs_training; do folder=$work/docs run_c "tests/c/$name.c"; done
  for example in c/ffn.c c/decode.c cpp/layers.cpp; do
    run_c "examples/$example" | diff "tests/fixtures/example_$(basename "${example%.*}").txt" -
  done
  run_c examples/c/chat.c "$fixtures/models/llama-q8_0.gguf" "Where?" >/dev/null
  run_c examples/c/nearest.c "$work/models/wide" "$fixtures/tokenizers/uncased.txt" the >/dev/null
  cargo test "${flags[@]}" --test={arrays,buffers,chat,constants,counting,formats,quantized,tokenizer,views}
  cargo test "${flags[@]}" --lib
}

thread() {
  for name in process arrays interrupts; do run_c "tests/c/$name.c"; done
  run_c tests/c/tokenizer.c "$fixtures/tokenizers"
  run_c tests/c/pipelines.c "$work/models"
  run_c tests/c/llm.c "$fixtures"
  cargo test "${flags[@]}" --lib -- pool process:: catalogue::tests::{linalg,projections}
  cargo test "${flags[@]}" --test={arrays,buffers,constants,functions,interrupts}
}

case $sanitizer in
address | thread) mkdir -p "$work" ;;
*) echo "test_sanitizers.sh: give address or thread" >&2 && exit 2 ;;
esac
python3 tests/c/pipelines.py "$work/models"
tests/c/docs_blocks.sh "$work/docs"
cargo build "${flags[@]}"
"$sanitizer"
