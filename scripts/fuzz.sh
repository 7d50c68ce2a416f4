#!/usr/bin/env bash
# Fuzzes the reader of each file format, from the test fixtures: fuzz.sh SECONDS [FORMAT...]
# The corpus, and any input that fails, are kept under cargo's target folder.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=$1 work=${CARGO_TARGET_DIR:-$PWD/target}/fuzz
formats=("${@:2}")
[ $# -gt 1 ] || formats=(gguf safetensors npy json)
host=$(rustc -vV | sed -n 's/^host: //p')
coverage=(level=4 inline-8bit-counters pc-table trace-compares)

# With a target named, build scripts are left without the instrumentation.
RUSTFLAGS="-Cpasses=sancov-module ${coverage[*]/#/-Cllvm-args=-sanitizer-coverage-}" \
  cargo build --locked --manifest-path fuzz/Cargo.toml --features engine \
  --target "$host" --target-dir "$work"

# Every input is written and synced, which is quicker in memory.
scratch=$(mktemp -d "$([ -d /dev/shm ] && echo /dev/shm || echo /tmp)/tannin.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
# The shards that an index names.
cp tests/fixtures/files/model-*.safetensors "$scratch"
for format in "${formats[@]}"; do
  mkdir -p "$work/$format"
  cp tests/fixtures/files/*."$format" "$work/$format"
  TMPDIR=$scratch "$work/$host/debug/tannin_fuzz" -max_total_time="$seconds" -timeout=5 \
    -malloc_limit_mb=256 -verbosity=0 -print_funcs=0 \
    -print_final_stats=1 -artifact_prefix="$work/" "$work/$format"
done
