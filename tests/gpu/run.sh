#!/usr/bin/env bash
# Runs the tests that pack.sh has put beside this script, on the first GPU of each driver that has one.
# An argument of `small` leaves out the models, and the large cases of the op catalogue.
set -uo pipefail
cd "$(dirname "$0")"
skips=(--skip nvrtc) found=0 status=0
[ "${1:-}" != small ] || skips+=(--skip ::large:: --skip ::models::)

# finds NAME PROGRAM
finds() {
  local report
  report=$("$2" --ignored a_device_is_listed 2>&1)
  case $report in
  *" 1 passed"*) found=1 && echo "On $1:" && return ;;
  *" 1 failed"*) echo "SKIPPED: $1, for this reason:" && sed -n '/^----/,/^failures:/p' <<<"$report" ;;
  esac
  return 1
}

if finds CUDA ./cuda; then
  ./cuda --quiet --ignored device:: || status=1
  ./tannin --quiet --ignored cuda::tests "${skips[@]}" || status=1
fi
if finds "Metal or Vulkan" ./tannin; then
  ./tannin --quiet --include-ignored wgpu::tests "${skips[@]}" || status=1
fi
# Without a device, the rest would prove nothing.
[ $found = 1 ] || { echo "There is no GPU to test." >&2 && exit 1; }
for suite in *; do
  case $suite in cuda | tannin | bindings | *.sh) ;; *) "./$suite" --quiet || status=1 ;; esac
done
exit $status
