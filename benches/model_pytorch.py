"""The transformer in PyTorch, in each of its forms for inference."""

import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from contenders import Call, Ways
from model import EPS, Affine, Layer, Model
from turns import CORES


def parameter(values: NDArray[Any]) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values), requires_grad=False)


class Norm(nn.Module):
    def __init__(self, p: Affine) -> None:
        super().__init__()
        self.weight, self.bias = map(parameter, p)

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.weight.shape, self.weight, self.bias, EPS)


class Linear(nn.Module):
    def __init__(self, p: Affine, rows: int) -> None:
        super().__init__()
        self.weight, self.bias = map(parameter, p)

    def forward(self, x: Tensor, gelu: bool = False, residual: Tensor | None = None) -> Tensor:
        y = functional.linear(x, self.weight, self.bias)
        y = functional.gelu(y, approximate="tanh") if gelu else y
        return y if residual is None else y.add_(residual)


class PackedLinear(Linear):
    """oneDNN's product: packed once, with the bias, GELU and residual fused."""

    def __init__(self, p: Affine, rows: int) -> None:
        super().__init__(p, rows)
        self.packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, rows)

    def forward(self, x: Tensor, gelu: bool = False, residual: Tensor | None = None) -> Tensor:
        fused = torch.ops.mkldnn._linear_pointwise
        if residual is not None:
            y: Tensor = fused.binary(x, residual, self.packed, self.bias, "add")
        else:
            y = fused.default(x, self.packed, self.bias, "gelu" if gelu else "none", [], "tanh")
        return y


class Block(nn.Module):
    def __init__(self, p: Layer, heads: int, linear: Callable[[Affine], Linear]) -> None:
        super().__init__()
        self.heads, self.norm1, self.norm2 = heads, Norm(p.norm1), Norm(p.norm2)
        self.qkv, self.out, self.up, self.down = map(linear, (p.qkv, p.out, p.up, p.down))

    def forward(self, x: Tensor) -> Tensor:
        # With a batch axis, since only then is the fused attention kernel used.
        length, width = x.shape[-2:]
        qkv = self.qkv(self.norm1(x)).view(-1, length, 3, self.heads, width // self.heads)
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind()
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = self.out(heads.transpose(1, 2).reshape(x.shape), residual=x)
        y: Tensor = self.down(self.up(self.norm2(x), gelu=True), residual=x)
        return y


class Transformer(nn.Module):
    def __init__(self, model: Model, linear: type[Linear] = Linear) -> None:
        super().__init__()
        heads, t = model.config.heads, model.config.t
        self.tokens, self.positions = parameter(model.tokens), parameter(model.positions)
        blocks = (Block(layer, heads, lambda p: linear(p, t)) for layer in model.layers)
        self.rest = nn.Sequential(*blocks, Norm(model.norm), linear(model.head, t))
        self.eval()

    def forward(self, ids: Tensor) -> Tensor:
        logits: Tensor = self.rest(functional.embedding(ids, self.tokens) + self.positions)
        return logits


def expected(model: Model) -> NDArray[np.float64]:
    """The logits, computed in float64."""
    return np.asarray(Transformer(model).double()(torch.from_numpy(model.ids)))


def ways(model: Model, cleanup: ExitStack) -> Ways:
    ids = torch.from_numpy(model.ids)

    def way(module: Callable[[Tensor], Tensor]) -> Call:
        return lambda: module(torch.from_numpy(model.ids)).numpy()

    torch.set_num_threads(CORES)
    cleanup.enter_context(warnings.catch_warnings())
    warnings.simplefilter("ignore")  # TorchScript is deprecated, and says so.
    jit: Any = torch.jit  # Its calls have lost their public names.
    eager = Transformer(model)
    frozen = jit._freeze.optimize_for_inference(jit._trace.trace(Transformer(model), ids))

    cleanup.enter_context(torch.inference_mode())
    yield "eager", way(eager)
    yield "TorchScript", way(frozen)
    if torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        yield "oneDNN", way(Transformer(model, PackedLinear))

    torch.compiler.reset()
    # With one thread it starts no processes, which could not be stopped outside this one's turn.
    options: dict[str, Any] = {"freezing": True, "cpp_wrapper": True, "compile_threads": 1}
    compiled = way(torch.compile(eager, fullgraph=True, dynamic=False, options=options))
    try:
        compiled()
    except RuntimeError as error:  # It needs a C++ compiler and Python's headers.
        print(f"Skipped torch.compile: {str(error).splitlines()[0]}", file=sys.stderr)
    else:
        yield "compiled", compiled
