#!/usr/bin/env bash
# Runs a command with MiniLM and SmolLM2 at hand for the GPU tests: with_models.sh COMMAND...
# They are 360 MB, and are kept in the user's cache. Without a network, or with HF_HUB_OFFLINE=1,
# the tests of one that is not there say that they skip.
set -euo pipefail
cache=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/tannin/gpu-models

# fetch VARIABLE MODEL FILE...
fetch() {
  local folder=$cache/$2 file
  for file in config.json tokenizer.json tokenizer_config.json model.safetensors "${@:3}"; do
    [ ! -e "$folder/$file" ] || continue
    [ "${HF_HUB_OFFLINE:-}" != 1 ] || return 0
    curl -fsSL --connect-timeout 10 --create-dirs -o "$folder/$file.part" \
      "${HF_ENDPOINT:-https://huggingface.co}/$2/resolve/main/$file" || return 0
    mv "$folder/$file.part" "$folder/$file"
  done
  export "$1=$folder"
}

fetch TANNIN_TEST_MINILM sentence-transformers/all-MiniLM-L6-v2 \
  modules.json sentence_bert_config.json 1_Pooling/config.json
fetch TANNIN_TEST_SMOLLM2 HuggingFaceTB/SmolLM2-135M-Instruct generation_config.json
exec "$@"
