#!/usr/bin/env bash
# Runs a command with a software GPU allowed, and the system's validation on: validated.sh COMMAND...
set -euo pipefail
log=$(mktemp)
trap 'rm -f "$log"' EXIT
unset WGPU_BACKEND
export TANNIN_SOFTWARE_GPU=1
# Metal's ends the process at the first misuse. Vulkan's prints each one, and goes on. Mesa's choice
# of a device would print too, where there is no display.
export MTL_DEBUG_LAYER=1 VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation NODEVICE_SELECT=1

"$@" 2>&1 | tee "$log"
if grep -q 'Validation Error: \[' "$log"; then
  echo "Vulkan's validation has found the misuses above." >&2
  exit 1
fi
