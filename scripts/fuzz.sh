#!/usr/bin/env bash
# Fuzzes each parser, or those that are named, for so many seconds: fuzz.sh SECONDS [TARGET...]
# The corpus, and any input that fails, are kept under cargo's target folder. To repeat a failure:
#     TANNIN_FUZZ_TARGET=name target/fuzz/*/debug/tannin_fuzz FILE
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=$1 targets=("${@:2}") work=${CARGO_TARGET_DIR:-$PWD/target}/fuzz
host=$(rustc -vV | sed -n 's/^host: //p')
coverage=(level=4 inline-8bit-counters pc-table trace-compares)

# With a target named, build scripts are left without the instrumentation.
RUSTFLAGS="-Cpasses=sancov-module ${coverage[*]/#/-Cllvm-args=-sanitizer-coverage-}" \
  cargo build --locked --manifest-path fuzz/Cargo.toml --features engine \
  --target "$host" --target-dir "$work"
fuzzer=$work/$host/debug/tannin_fuzz
# shellcheck disable=SC2207 # No name has a space.
[ $# -gt 1 ] || targets=($("$fuzzer"))

# Most inputs are written and synced, which is quicker in memory.
scratch=$(mktemp -d "$([ -d /dev/shm ] && echo /dev/shm || echo /tmp)/tannin.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
# The shards that an index names.
cp tests/fixtures/files/model-*.safetensors "$scratch"
failed=()
for target in "${targets[@]}"; do
  echo "== $target"
  corpus=$work/corpus/$target faults=$work/faults/$target
  rm -rf "$faults" && mkdir -p "$corpus" "$faults"
  TMPDIR=$scratch TANNIN_NUM_THREADS=1 TANNIN_FUZZ_TARGET=$target TANNIN_FUZZ_CORPUS=$corpus \
    TANNIN_FUZZ_FAULTS=$faults "$fuzzer" -max_total_time="$seconds" -max_len=32768 -timeout=20 \
    -report_slow_units=20 -verbosity=0 -print_funcs=0 -print_final_stats=1 \
    -artifact_prefix="$faults/" "$corpus" 2>&1 | grep -v '^INFO\|^WARNING\|^######\|# Uses: ' &&
    rmdir "$faults" 2>/dev/null || failed+=("$target")
done
[ ${#failed[@]} = 0 ] || { echo "fuzz.sh: see $work/faults for ${failed[*]}" >&2 && exit 1; }
