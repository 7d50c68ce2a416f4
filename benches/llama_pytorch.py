"""The decoder of llama.py in PyTorch, with q, k and v as one product, and gate and up as one."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from llama import EPS, ROPE_BASE, Llama

Step = Callable[[], Tensor]


def steps(model: Llama, dtype: torch.dtype, device: str, context: int) -> tuple[Step, Step]:
    """As those of llama_tannin.py, but that their inputs and logits stay on the device."""
    size, half = model.size, model.size.head_size // 2

    def tensor(values: object) -> Tensor:
        return torch.as_tensor(values, device=device).to(dtype)

    def joined(names: str) -> Tensor:
        return torch.cat([tensor(model.layer[name].values()) for name in names.split()])

    layer = [*map(joined, ("q k v", "out", "gate up", "down"))]
    layer += [tensor(np.zeros((1, size.kv_heads, context, 2 * half))) for _ in range(2)]
    layers = [[part.clone() for part in layer] for _ in range(size.layers)]
    table, gain = tensor(model.table.values()), tensor(model.gain)
    angles = np.outer(np.arange(context), ROPE_BASE ** (-np.arange(half) / half))
    cos, sin = tensor(np.tile(np.cos(angles), 2)), tensor(np.c_[-np.sin(angles), np.sin(angles)])
    ids = torch.as_tensor(model.prompt(context), device=device)

    def norm(x: Tensor) -> Tensor:
        return functional.rms_norm(x, gain.shape, gain, EPS)

    def logits(first: int) -> Tensor:
        x = functional.embedding(ids[first:], table)
        for qkv, out, gate_up, down, keys, values in layers:
            heads = (norm(x) @ qkv.T).view(1, len(x), -1, 2 * half).transpose(1, 2)
            qk, values[:, :, first:] = heads[:, : -size.kv_heads], heads[:, -size.kv_heads :]
            qk = torch.addcmul(qk * cos[first:], qk.roll(half, -1), sin[first:])
            q, keys[:, :, first:] = qk[:, : size.heads], qk[:, size.heads :]
            mixed = functional.scaled_dot_product_attention(
                q, keys, values, is_causal=first == 0, enable_gqa=True
            )
            x = x.addmm_(mixed.transpose(1, 2).reshape(x.shape), out.T)
            gate, up = (norm(x) @ gate_up.T).chunk(2, -1)
            x = x.addmm_(functional.silu(gate) * up, down.T)
        return norm(x[-1]) @ table.T

    return lambda: logits(0), lambda: logits(context - 1)
