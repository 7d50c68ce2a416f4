"""Writes a seeded Llama in float16, whose rows are multiples of 256 as K quants need.

    models_wide.py VOCABULARY.gguf OUT.gguf WIDTH LAYERS

Its heads have 64 values, four share their keys, and its embeddings are tied.
"""

import sys
from typing import Any

import gguf
import numpy as np

library: Any = gguf  # Some of it has no type hints.


def write(vocabulary: str, path: str, width: int, layers: int) -> None:
    writer, fields = library.GGUFWriter(path, "llama"), library.GGUFReader(vocabulary).fields
    for key, field in fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), *field.types)
    writer.add_block_count(layers)
    writer.add_context_length(2048)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(4 * width)
    writer.add_head_count(width // 64)
    writer.add_head_count_kv(width // 256)
    writer.add_layer_norm_rms_eps(1e-5)

    # Each matrix is a stretch of these, which spares drawing and keeping a billion bytes.
    random, tokens = np.random.default_rng(0), len(fields["tokenizer.ggml.tokens"].data)
    pool = random.standard_normal((max(tokens, 4 * width) + width) * width, np.float32)
    values = (pool / np.sqrt(width)).astype(np.float16)
    matrices = {"token_embd": (tokens, width)}
    rows = {"attn_q": width, "attn_k": width // 4, "attn_v": width // 4, "attn_output": width}
    rows |= {"ffn_gate": 4 * width, "ffn_up": 4 * width}
    norms = ["output_norm"]
    for layer in range(layers):
        matrices |= {f"blk.{layer}.{name}": (count, width) for name, count in rows.items()}
        matrices[f"blk.{layer}.ffn_down"] = width, 4 * width
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
    for name, shape in matrices.items():
        stretch = values[random.integers(width * width) :][: shape[0] * shape[1]]
        writer.add_tensor(f"{name}.weight", stretch.reshape(shape))
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
