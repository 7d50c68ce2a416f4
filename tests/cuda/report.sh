#!/usr/bin/env bash
# Runs the kit that `make gpu-kit` builds: the tests, then the benchmarks, as one Markdown report.
# The benchmarks need a Python with NumPy, and a PyTorch that was built for CUDA.
set -uo pipefail
cd "$(dirname "$0")"
unset CARGO_TARGET_DIR
python=${PYTHON:-python3} status=0

echo "# Tannin on $(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader | head -1)"
echo
echo "$(nproc) CPUs:$(grep -m1 'model name' /proc/cpuinfo | cut -d: -f2)."
"$python" -c 'import torch; print(f"PyTorch {torch.__version__}.")'
printf '\n## Tests\n\n```\n'
tests/run.sh 2>&1 || status=1
echo '```'
"$python" benches/gpu.py --rounds "${ROUNDS:-9}" || status=1
"$python" benches/threads.py --rounds "${ROUNDS:-9}" || status=1
exit $status
