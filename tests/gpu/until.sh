#!/usr/bin/env bash
# Runs a command, and at a deadline kills it and all that it has started: until.sh DEADLINE COMMAND...
# DEADLINE is in seconds since 1970, or else empty for none. Past it, the status is 124.
[ -n "$1" ] || exec "${@:2}"
left=$(($1 - $(date +%s)))
[ $left -gt 0 ] || exit 124

# macOS has no `timeout`. Job control gives the command a process group of its own.
SECONDS=0
set -m
"${@:2}" </dev/null &
job=$!
set +m
# It is not waited for after this, since a process that hangs in a driver may never end.
trap 'kill -KILL -- -$job' EXIT
trap 'exit 130' INT TERM HUP
exec 2>/dev/null
while kill -0 $job; do
  [ $SECONDS -lt $left ] || exit 124
  sleep 0.2
done
wait $job
