#!/usr/bin/env bash
# Fills a new folder with the blocks of the documentation, and the files that they read:
# docs_blocks.sh FOLDER
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$1
rm -rf "$work" && mkdir -p "$work"

# Each block goes to PAGE/HEADING.LANGUAGE, and its lines that start with `static` to HEADING.h.
for page in *.md docs/*.md; do
  folder=$work/$(basename "$page" .md)
  mkdir "$folder"
  awk -v folder="$folder" -v page="$page" '
    /^```/ { language = substr($0, 4); next }
    !language && /^#/ { name = tolower($0); sub(/^#+ /, "", name); gsub(/[^a-z]+/, "_", name) }
    language ~ /^(c|cmake|sh|text)$/ {
      file = folder "/" name "." (language == "c" && /^static / ? "h" : language)
      if (language == "c") printf "#line %d \"%s\"\n", NR, page >file
      print >file
    }' "$page"
done

cp "$PWD/tests/fixtures/files/types.gguf" "$work"
ln -s "$PWD/bindings/ruby/test/fixtures/models/llama" "$work/smollm2"
