#!/usr/bin/env bash
# Builds the tests that run on a GPU, and puts them into a folder with run.sh and what they read:
# pack.sh FOLDER [CARGO_FLAG...]
set -euo pipefail

kit=$1 fixtures=bindings/ruby/test/fixtures
cd "$(dirname "$0")/../.."

rm -rf "$kit" && mkdir -p "$kit/$fixtures"
cargo test --locked --no-run --message-format=json-render-diagnostics "${@:2}" --lib --test cuda --test gpu |
  sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' |
  while read -r program; do
    name=$(basename "$program")
    strip -o "$kit/${name%-*}" "$program"
  done
cp -R "$fixtures"/{decoders,encoders,models} "$kit/$fixtures"
cp tests/gpu/{run,until,with_models}.sh "$kit"
