"""The transformer in ONNX Runtime: as a plain graph, and with each of its fused attentions."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import onnxruntime
from onnx import NodeProto, TensorProto, helper, numpy_helper

from contenders import Call, Ways
from model import EPS, Affine, Model
from problem import Floats
from turns import CORES

CONTRIB = "com.microsoft"


class Graph:
    """Values are names, and hidden states are [1, T, d_model]."""

    def __init__(self, model: Model) -> None:
        self.model, self.config = model, model.config
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def name(self, value: object) -> str:
        """Anything but a name becomes a constant, which the runtime can pack once."""
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def many(self, count: int, op: str, *inputs: object, **attributes: Any) -> list[str]:
        outputs = [f"v{len(self.nodes)}.{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op, [*map(self.name, inputs)], outputs, **attributes))
        return outputs

    def op(self, op: str, *inputs: object, **attributes: Any) -> str:
        return self.many(1, op, *inputs, **attributes)[0]

    def product(self, x: str, p: Affine) -> str:
        return self.op("MatMul", x, p.weight.T)

    def linear(self, x: str, p: Affine) -> str:
        return self.op("Add", self.product(x, p), p.bias)

    def norm(self, x: str, p: Affine) -> str:
        return self.op("LayerNormalization", x, *p, epsilon=EPS)

    def split(self, x: str, p: Affine) -> list[str]:
        return self.many(3, "Split", self.linear(x, p), axis=-1, num_outputs=3)

    def residual(self, x: str, y: str, p: Affine, norm: Affine) -> tuple[str, str]:
        """x plus a linear layer of y, and the layer norm of that."""
        x = self.op("Add", x, self.linear(y, p))
        return x, self.norm(x, norm)

    def hidden(self, x: str, p: Affine) -> str:
        return self.op("Gelu", self.linear(x, p), approximate="tanh")

    def serialize(self, attention: "Callable[[Graph, str, Affine], str]") -> bytes:
        model, t = self.model, self.config.t
        norms = [*(layer.norm1 for layer in model.layers), model.norm]
        x = self.op("Add", self.op("Gather", model.tokens, "ids"), model.positions)
        normed = self.norm(x, norms[0])
        for p, next_norm in zip(model.layers, norms[1:], strict=True):
            x, normed = self.residual(x, attention(self, normed, p.qkv), p.out, p.norm2)
            x, normed = self.residual(x, self.hidden(normed, p.up), p.down, next_norm)
        logits, info = self.linear(normed, model.head), helper.make_tensor_value_info
        inputs = [info("ids", TensorProto.INT32, [1, t])]
        outputs = [info(logits, TensorProto.FLOAT, [1, t, self.config.vocabulary])]
        graph = helper.make_graph(self.nodes, "transformer", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid(CONTRIB, 1)]
        built = helper.make_model(graph, opset_imports=opsets, ir_version=11)
        return bytes(built.SerializeToString())


class FusedGraph(Graph):
    """With the ops that the runtime's own transformer optimiser puts in."""

    def residual(self, x: str, y: str, p: Affine, norm: Affine) -> tuple[str, str]:
        inputs = self.product(y, p), x, *norm, p.bias
        normed, *_, x = self.many(4, "SkipLayerNormalization", *inputs, epsilon=EPS, domain=CONTRIB)
        return x, normed

    def hidden(self, x: str, p: Affine) -> str:
        return self.op("FastGelu", self.product(x, p), p.bias, domain=CONTRIB)


def plain(g: Graph, x: str, p: Affine) -> str:
    t, heads, size = g.config.t, g.config.heads, g.config.head_size
    q, k, v = (
        g.op("Transpose", g.op("Reshape", part, [1, t, heads, size]), perm=axes)
        for part, axes in zip(
            g.split(x, p), ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True
        )
    )
    scores = g.op("Mul", g.op("MatMul", q, k), np.float32(size**-0.5))
    scores = g.op("Add", scores, np.triu(np.full((t, t), -np.inf, np.float32), 1))
    y = g.op("MatMul", g.op("Softmax", scores), v)
    return g.op("Reshape", g.op("Transpose", y, perm=[0, 2, 1, 3]), [1, t, heads * size])


def standard(g: Graph, x: str, p: Affine) -> str:
    heads = g.config.heads
    return g.op("Attention", *g.split(x, p), is_causal=1, q_num_heads=heads, kv_num_heads=heads)


def projecting(g: Graph, x: str, p: Affine) -> str:
    settings = {"num_heads": g.config.heads, "unidirectional": 1, "domain": CONTRIB}
    return g.op("Attention", x, p.weight.T, p.bias, **settings)


def grouped(g: Graph, x: str, p: Affine) -> str:
    t, heads = g.config.t, g.config.heads
    inputs = g.linear(x, p), "", "", "", "", np.array([t - 1], np.int32), np.int32(t)
    settings = {"num_heads": heads, "kv_num_heads": heads, "domain": CONTRIB}
    return g.many(3, "GroupQueryAttention", *inputs, **settings)[0]


def bound(model: Model, graph: bytes) -> Call:
    """The runtime writes the logits straight into the caller's array."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    (output,), binding = session.get_outputs(), session.io_binding()
    ids, out = model.ids.copy(), np.full(output.shape[1:], np.nan, np.float32)
    binding.bind_input("ids", "cpu", 0, np.int32, [1, len(ids)], ids.ctypes.data)
    binding.bind_output(output.name, "cpu", 0, np.float32, output.shape, out.ctypes.data)

    def call() -> Floats:
        ids[...] = model.ids
        session.run_with_iobinding(binding)
        return out

    return call


def ways(model: Model, _: ExitStack) -> Ways:
    for name, graph, attention in (
        ("plain", Graph, plain),
        ("fused but for attention", FusedGraph, plain),
        ("fused, ONNX Attention", FusedGraph, standard),
        ("fused, Attention", FusedGraph, projecting),
        ("fused, GroupQueryAttention", FusedGraph, grouped),
    ):
        yield name, bound(model, graph(model).serialize(attention))
