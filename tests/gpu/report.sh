#!/usr/bin/env bash
# Runs the kit that `make gpu-kit` builds: the tests, then the benchmarks, as one Markdown report.
# The benchmarks need a Python with NumPy, and a PyTorch that was built for the GPU.
set -uo pipefail
cd "$(dirname "$0")"
unset CARGO_TARGET_DIR
python=${PYTHON:-python3} status=0

echo "# Tannin on $(uname -sm), with $(getconf _NPROCESSORS_ONLN) CPUs"
echo
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null
grep -m1 'model name' /proc/cpuinfo 2>/dev/null || sysctl -n machdep.cpu.brand_string
"$python" -c 'import torch; print(f"PyTorch {torch.__version__}.")'
printf '\n## Tests\n\n```\n'
tests/with_models.sh tests/run.sh 2>&1 || status=1
echo '```'
"$python" benches/gpu.py --rounds "${ROUNDS:-9}" || status=1
"$python" benches/threads.py --rounds "${ROUNDS:-9}" || status=1
exit $status
