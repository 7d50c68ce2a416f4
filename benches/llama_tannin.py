"""The decoder of llama.py in Tannin, with a float16 KV cache."""

from contextlib import ExitStack
from ctypes import byref, c_double, c_int64, c_size_t
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from contenders import Call
from llama import EPS, ROPE_BASE, Llama, Matrix
from session import AUTO, CAUSAL, F16, I32, NONE, Session, Tensor, constants, lengths

ALL = c_int64(-(2**63))


def steps(cleanup: ExitStack, model: Llama, backend: str, context: int) -> tuple[Call, Call]:
    """The prefill of a prompt of `context` tokens, and the decoding of its last one again.

    Each writes its tokens and positions, and reads the logits of the last.
    """
    s, size = Session(cleanup, backend), model.size
    (dtype,), (halves,) = constants(model.dtype.upper()), constants("PAIRING_HALVES")

    def weight(matrix: Matrix) -> Tensor:
        return s.weight(matrix.stored, dtype, matrix.shape)

    def cache() -> Tensor:
        return s.op("weight_nd", F16, *lengths(context, size.kv_heads, size.head_size))

    table, gain = weight(model.table), s.weight(model.gain)
    # As Tannin's own decoders join them.
    matrices = dict(model.layer)
    apart = [matrices.pop(name) for name in "qkv"]
    matrices["qkv"] = apart[0]._replace(
        shape=(sum(own.shape[0] for own in apart), size.d_model),
        stored=np.concatenate([own.stored for own in apart]),
    )
    layers = [
        {name: weight(matrix) for name, matrix in matrices.items()}
        | {"keys": cache(), "values": cache()}
        for _ in range(size.layers)
    ]

    def norm(x: Tensor) -> Tensor:
        return s.op("rms_norm", x, gain, c_double(EPS))

    def swap(x: Tensor) -> Tensor:
        return s.op("transpose_nd", x, -3, -2)

    def attention(x: Tensor, w: dict[str, Tensor], positions: Tensor, used: Tensor) -> Tensor:
        qkv = s.op("unflatten", s.op("matmul", w["qkv"], x), -1, *lengths(-1, size.head_size))
        ends = 0, size.heads, size.heads + size.kv_heads, size.heads + 2 * size.kv_heads
        q, k, v = (s.op("slice", qkv, -2, *map(c_int64, (*span, 1))) for span in pairwise(ends))
        column = s.op("unflatten", positions, 0, *lengths(-1, 1))
        rope = column, NONE, halves, ALL, c_double(ROPE_BASE), AUTO
        q, k = s.op("rope", q, *rope), s.op("rope", k, *rope)
        k = s.op("set_rows", w["keys"], k, positions)
        v = s.op("set_rows", w["values"], v, positions)
        heads = s.op("attention", swap(q), swap(k), swap(v), NONE, used, AUTO, CAUSAL)
        return s.op("matmul", w["out"], s.op("flatten", swap(heads), -2, -1))

    def mlp(x: Tensor, w: dict[str, Tensor]) -> Tensor:
        gate = s.op("silu", s.op("matmul", w["gate"], x))
        return s.op("matmul", w["down"], s.op("mul", gate, s.op("matmul", w["up"], x)))

    def last(x: Tensor) -> Tensor:
        return s.op("slice", x, 0, c_int64(-1), ALL, c_int64(1))

    def step(*values: NDArray[np.int32]) -> Call:
        ids, positions = inputs = [s.op("input_nd", I32, *lengths(len(v))) for v in values]
        used = s.op("add", last(positions), s.op("scalar_i32", c_int64(1)))
        x = s.op("get_rows", table, ids)
        for w in layers:
            x = s.op("add", x, attention(norm(x), w, positions, used))
            x = s.op("add", x, mlp(norm(x), w))
        logits = s.op("matmul", table, norm(last(x)))
        run = partial(s.lib.tnn_plan_run, s.op("plan_new", byref(logits), c_size_t(1)))
        return s.call(run, logits, (size.vocabulary,), *map(s.writer, inputs, values))

    ids, positions = model.prompt(context), np.arange(context, dtype=np.int32)
    return step(ids, positions), step(ids[-1:], positions[-1:])
