#!/usr/bin/env bash
# Fails if a header declares a call that the random test does not make.
set -euo pipefail
cd "$(dirname "$0")"

names() { grep -o "$1" | grep -o 'tnn_[a-z0-9_]*' | sort -u; }
declared=$(${CC:-cc} -E -P -I../../../include ../../../include/tannin_toy.h | names 'tnn_[a-z0-9_]*(')
missing=$(comm -23 <(echo "$declared") <(cat ./*.def | names '^[A-Z_]*CALL(.*, tnn_[a-z0-9_]*[,)]'))
[ -z "$missing" ] || { echo "add these calls to tests/c/random/*.def:" $missing >&2 && exit 1; }
