#!/usr/bin/env bash
# Runs ruff and mypy on every Python file. They are kept in the user's cache.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=${XDG_CACHE_HOME:-$HOME/.cache}/tannin/python-lint
# mypy and NumPy are those of the benchmarks.
wanted="ruff==0.17.8 $(grep -E '^(mypy|numpy)==' benches/requirements.txt | xargs)"

if [ "$(cat "$tools/installed" 2>/dev/null)" != "$wanted" ]; then
  python3 -m venv --clear "$tools"
  xargs "$tools/bin/pip" install --quiet --disable-pip-version-check --no-compile <<<"$wanted"
  echo "$wanted" >"$tools/installed"
fi
"$tools/bin/ruff" check
"$tools/bin/ruff" format --check
"$tools/bin/mypy"
