#!/usr/bin/env bash
# From x86-64 Linux, checks the crate for macOS, and runs the op catalogue under qemu: on a CPU with
# nothing beyond SSE, and on ARM with i8mm, with only its dot products, and with neither.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/rust_env.sh
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}/cross
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc

for features in default wgpu; do
  RUSTFLAGS=-Dwarnings cargo check --locked --lib --tests --features $features --target aarch64-apple-darwin
done

# emulate TARGET QEMU FILTER
emulate() {
  cargo test --locked --lib --target "$1" --config "target.$1.runner='$2'" -- "$3"
}
arm="qemu-aarch64 -L /usr/aarch64-linux-gnu"
emulate aarch64-unknown-linux-gnu "$arm -cpu neoverse-n1" match_the_reference
emulate aarch64-unknown-linux-gnu "$arm -cpu max,sve=off" quant
emulate aarch64-unknown-linux-gnu "$arm -cpu cortex-a72" quantized_ops_match_the_reference
emulate x86_64-unknown-linux-gnu "qemu-x86_64 -cpu Nehalem" match_the_reference
