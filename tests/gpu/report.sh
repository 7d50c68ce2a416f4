#!/usr/bin/env bash
# Runs the kit that `make gpu-kit` builds: the tests, then the benchmarks, as one Markdown report.
# It ends within LIMIT seconds, and fails if a part fails or is cut off, or a target is missed.
# An argument of `small` keeps to sizes that a software driver can manage.
set -uo pipefail
cd "$(dirname "$0")"
unset CARGO_TARGET_DIR
export PYTHONUNBUFFERED=1
python=${PYTHON:-python3} limit=${LIMIT:-450} start=$(date +%s) troubles=''
printed=$(mktemp) || exit
trap 'rm -f "$printed"' EXIT
rounds=(--rounds "${ROUNDS:-5}")
[ "${1:-}" = small ] && sizes=small || sizes=real

# by PERCENT gives the time at which that much of the limit has gone. So what one part leaves is the
# next one's.
by() { echo $((start + limit * $1 / 100)); }

note() {
  printf '\n**%s.**\n' "$1"
  troubles+="- $1"$'\n'
}

# part NAME PERCENT SCRIPT ARGUMENT...
part() {
  tests/until.sh "$(by "$2")" "$python" "benches/$3" "${rounds[@]}" "${@:4}" 2>&1 | tee -a "$printed"
  case $? in
  0) ;;
  124) note "CUT OFF at $2% of $limit s: $1" ;;
  *) note "FAILED, or missed a target: $1" ;;
  esac
}

# ask PERCENT CODE
ask() { tests/until.sh "$(by "$1")" "$python" -c "$2" 2>/dev/null; }

has() { ask 100 "import importlib.util as u, sys; sys.exit(not u.find_spec('$1'))"; }

echo "# Tannin on $(uname -sm), with $(getconf _NPROCESSORS_ONLN) CPUs"
echo
grep -m1 'model name' /proc/cpuinfo 2>/dev/null || sysctl -n machdep.cpu.brand_string
nvidia=$(tests/until.sh "$(by 2)" nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null) &&
  echo "$nvidia" || nvidia=

# A machine with PyTorch often has cuBLAS and NVRTC only in Python's wheels.
wheels=$(ask 3 'import glob, nvidia; print(*(l for p in nvidia.__path__ for l in glob.glob(f"{p}/*/lib")), sep=":")')
[ -z "$wheels" ] || export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$wheels
# From a cold disk this takes many seconds, so it is done once beside the tests.
ask 30 'import torch' &

printf '\n## Tests\n\n```\n'
tests/until.sh "$(by 6)" tests/with_models.sh true 2>/dev/null
DEADLINE=$(by 35) HF_HUB_OFFLINE=1 tests/with_models.sh tests/run.sh $sizes 2>&1 | tee -a "$printed"
tested=$?
echo '```'
[ $tested = 0 ] || note "FAILED or CUT OFF: some tests"
wait

# Nothing else runs while these time their work. The cases that have targets come first.
gpu() { part "$1" "$2" gpu.py --sizes $sizes --cases "$3" --gpus "${@:4}"; }
if ! has numpy; then
  note "SKIPPED: all benchmarks, since $python is missing or has no NumPy"
elif ! has torch; then
  note "SKIPPED: the GPUs' benchmarks, since $python has no PyTorch"
  part "the CPU's threads" 100 threads.py
else
  gpu "CUDA's main cases" 60 main cuda
  gpu "Metal's or Vulkan's main cases" 74 main metal vulkan
  part "the CPU's threads" 86 threads.py
  gpu "the other cases" 100 other cuda metal vulkan
fi

if [ -n "$nvidia" ] && grep -qi '^SKIPPED: cuda' "$printed"; then
  note "FAILED: there is an NVIDIA GPU, but some of CUDA's parts were skipped"
fi
printf '\n## Summary\n\nIt took %s s.\n\n%s' $(($(date +%s) - start)) "$troubles"
grep -o 'SKIPPED[^;]*' "$printed" | sort -u | sed 's/^/- /'
[ -z "$troubles" ]
