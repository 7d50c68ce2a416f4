#!/usr/bin/env bash
# Runs the tests that pack.sh has put beside this script, on the first GPU of each driver that has one.
# An argument of `small` leaves out the models, and the large cases of the op catalogue.
# Tests that have not ended by DEADLINE, if that is set as for until.sh, are named, and fail the run.
set -uo pipefail
cd "$(dirname "$0")"
deadline=${DEADLINE:-} skips=(--skip nvrtc) jobs='' status=0
[ "${1:-}" != small ] || skips+=(--skip ::large:: --skip ::models::)
# Each process opens the devices anew, which takes some of their memory, so only this many
# suites run at once.
lanes=3

# check TITLE PROGRAM ARGUMENT... prints a line, and more if all is not well.
check() {
  local start=$SECONDS all report code left
  all=$("${@:2}" --list | sed -n 's/: test$//p')
  # Uncaptured, so that a failure is explained even if the run is then cut off.
  report=$(./until.sh "$deadline" "${@:2}" --nocapture 2>&1)
  code=$?
  if [ $code = 0 ] && [ -n "$all" ]; then
    echo "$1: $(grep -c . <<<"$all") passed in $((SECONDS - start)) s$(grep -o 'SKIPPED.*' <<<"$report" | sed 's/^/; /' | tr -d '\n')"
    return
  fi
  left=$(grep -vxF -f <(sed -n 's/^test \(.*\) \.\.\. ok$/\1/p' <<<"$report") <<<"$all")
  [ "$left" != "$all" ] || left="all of them"
  [ $code = 124 ] && code="CUT OFF" || code="FAILED with status $code"
  # In one write, since other checks print too.
  cat <<<"$(
    echo "$1: $code after $((SECONDS - start)) s. Of $(grep -c . <<<"$all") tests, these have not passed:"
    sed 's/^/  /' <<<"$left"
    grep -Ev '^$|^running|^on |\.\.\. ok$' <<<"$report"
  )"
  return 1
}

# finds NAME PROGRAM fails only for want of a device. Any other trouble is for the tests to show.
finds() {
  local report
  report=$(./until.sh "$deadline" "$2" --ignored a_device_is_listed 2>&1)
  case $report in
  *" 0 passed; 0 failed"*) echo "SKIPPED: $1, which these tests were built without" ;;
  *"back end named '"[A-Za-z]*"' here ("*) echo "SKIPPED: $1, since $(sed -n "s/.*' here (\(.*\)); use one.*/\1/p" <<<"$report")" ;;
  *) return 0 ;;
  esac
  return 1
}

# start COMMAND...
start() {
  # A job in the background would otherwise ignore Ctrl-C.
  (trap - INT && "$@") &
  jobs+=" $!"
}

# suites NAME...
suites() {
  local name status=0
  for name; do check "$name" ./gpu "$name::" || status=1; done
  return $status
}

if finds CUDA ./cuda; then
  start check "CUDA's devices" ./cuda --ignored device::
  start check "CUDA's ops and models" ./tannin --ignored cuda::tests "${skips[@]}"
fi
if finds "Metal and Vulkan" ./tannin; then
  start check "Metal or Vulkan" ./tannin --include-ignored wgpu::tests "${skips[@]}"
fi
# Without a device, the rest would prove nothing.
[ -n "$jobs" ] || { echo "There is no GPU to test." >&2 && exit 1; }
names=$(./gpu --list | sed -n 's/::.*//p' | uniq) || status=1
for ((lane = 0; lane < lanes; lane++)); do
  # shellcheck disable=SC2046
  start suites $(awk "NR % $lanes == $lane" <<<"$names")
done
for job in $jobs; do wait "$job" || status=1; done
exit $status
