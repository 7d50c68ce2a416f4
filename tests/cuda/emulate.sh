#!/usr/bin/env bash
# Tests the CUDA back end without a GPU: emulate.sh KIT FOLDER [large]
# KIT is what tests/gpu/pack.sh has made. The stand-in driver is built in FOLDER.
set -euo pipefail

kit=$1 standin=$2 sizes=${3:-small}
here=$(cd "$(dirname "$0")" && pwd)
nvrtc=13.5.79
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tannin/nvrtc-$nvrtc

if [ "$(uname)" != Linux ]; then
  echo "SKIPPED: the CUDA tests, since the stand-in driver and NVRTC need Linux"
  exit
fi

if [ ! -e "$cache/done" ]; then
  python3 -m venv "$cache"
  "$cache/bin/pip" install --quiet --no-deps --target "$cache/wheel" "nvidia-cuda-nvrtc==$nvrtc"
  touch "$cache/done"
fi
LD_LIBRARY_PATH=$cache/wheel/nvidia/cu13/lib "$kit/tannin" --quiet --ignored cuda::tests::nvrtc

"$here/standin/build.sh" "$standin"
"$here/standin/build.sh" "$standin" --test
export LD_LIBRARY_PATH=$standin TANNIN_STANDIN=$standin WGPU_BACKEND=none
"$kit/cuda" --quiet --ignored
STANDIN_DEVICES=1 "$kit/run.sh" "$sizes"

# must_fail VARIABLE=VALUE FAMILY
must_fail() {
  local report
  report=$(env "$1" "$kit/tannin" --ignored "cuda::tests::small::$2" 2>&1) || true
  grep -q 'cases failed' <<<"$report" || { echo "$2 did not fail with $1" >&2 && exit 1; }
  echo "$2 fails with $1, as it must"
}
must_fail STANDIN_DROP_BARRIER=threads.cuh:1 loss
must_fail STANDIN_SWAP_LEADING=1 linalg
