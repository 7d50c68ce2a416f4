"""Writes into a folder the tiny models of pipelines.c, and a header of what Python gave for them.

Both come from the fixtures that tests/fixtures/encoders_transformers.py records.
"""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

FIXTURES = Path(__file__).resolve().parents[2] / "bindings/ruby/test/fixtures/encoders"
SHARED, LISTED = (
    [json.loads(line) for line in (FIXTURES / f"{name}.jsonl").read_bytes().splitlines()]
    for name in ("shared", "expected")
)
CASES = {case["name"]: case for case in LISTED}


def safetensors(keys: dict[str, str]) -> bytes:
    stored = (FIXTURES / "shared.safetensors").read_bytes()
    start = 8 + int.from_bytes(stored[:8], "little")
    known, header, data = json.loads(stored[8:start]), {}, b""
    for name, key in keys.items():
        first, end = known[key]["data_offsets"]
        header[name] = known[key] | {"data_offsets": [len(data), len(data) + end - first]}
        data += stored[start + first : start + end]
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def write_model(name: str, folder: str) -> list[Any]:
    """Returns the arguments, the keywords and the result of each call."""
    for file, line in CASES[name]["files"].items():
        path, content = Path(sys.argv[1], folder, file), SHARED[line]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else safetensors(content))
    return [[*SHARED[line], result] for line, result in CASES[name]["calls"]]


def literal(value: Any) -> str:
    if isinstance(value, list):
        return "{" + ", ".join(map(literal, value)) + "}"
    return json.dumps(value, ensure_ascii=False)


def named(own: dict[str, Any], key: str, text: str = "") -> list[Any]:
    """Python counts characters, and C bytes."""
    return [own[key], own["score"], *(len(text[: own.get(at)].encode()) for at in ("start", "end"))]


def flat(rows: Iterable[list[Any]]) -> list[Any]:
    return [value for row in rows for value in row]


plain, _, prompted = write_model("prompts", "embedding")
(wide,) = write_model("wide", "wide")
(((query, documents), _, ranking),) = write_model("bert reranking", "reranking")
singles, pairs = write_model("bert text-classification", "text-classification")
((story,), _, entities), _ = write_model("bert ner", "ner")
(_, asked, answer), _ = write_model("bert question-answering", "question-answering")
declarations = {
    "char *texts[]": plain[0][0],
    "float vectors[]": flat(plain[2]),
    "char *prompt": prompted[1]["prompt"],
    "float prompted_vectors[]": flat(prompted[2]),
    "float wide_vectors[]": flat(wide[2]),
    "char *query": query,
    "char *documents[]": documents,
    "tnn_ranked ranking[]": [[own["doc_id"], own["score"]] for own in ranking],
    "named labels[]": [named(own, "label") for own in flat(singles[2])],
    "char *firsts[]": pairs[0][0],
    "char *seconds[]": pairs[1]["text_pair"],
    "named pair_labels[]": [named(own, "label") for own in pairs[2]],
    "char *story": story,
    "named entities[]": [named(own, "entity_group", story) for own in entities],
    "char *question": asked["question"],
    "char *context": asked["context"],
    "named answer": named(answer, "answer", asked["context"]),
}
lines = ["typedef struct { const char *name; float score; size_t start, end; } named;\n"]
lines += [f"static const {name} = {literal(value)};\n" for name, value in declarations.items()]
Path(sys.argv[1], "pipelines_expected.h").write_text("".join(lines), "utf-8")
