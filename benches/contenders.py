"""Each library's ways of doing one call: write h, compute, read out.

A contender yields its ways by name, and the fastest on each problem is the one that is measured.
"""

import ctypes
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from ctypes import c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from problem import Floats, Problem

Call = Callable[[], Floats]
Ways = Iterator[tuple[str, Call]]
Contender = Callable[[Problem, ExitStack], Ways]

THREADS = 2
TOLERANCE = 2e-5
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parent.parent / "target"))


@functools.cache
def library(name: str) -> ctypes.CDLL:
    if name == "ggml_ffn":
        return ctypes.CDLL(f"{os.environ['TANNIN_PEERS']}/libggml_ffn.so")
    suffix = "dylib" if sys.platform == "darwin" else "so"
    return ctypes.CDLL(f"{TARGET}/release/lib{name}.{suffix}")


def handle(lib: ctypes.CDLL, name: str, *arguments: object) -> c_void_p:
    function = getattr(lib, name)
    function.restype = c_void_p
    result = function(*arguments)
    if not result:
        raise RuntimeError(f"{name} failed")
    return c_void_p(result)


def address(array: NDArray[Any]) -> c_void_p:
    """The pointer holds a reference, so the array lives as long as the call that uses it."""
    return array.ctypes.data_as(c_void_p)


def foreign_call(
    problem: Problem,
    write: Callable[[int, Floats], Callable[[], object]],
    compute: Callable[[], object],
    read: Callable[[Floats], Callable[[], object]],
) -> Call:
    """One call through ctypes. `write` and `read` bind their arguments beforehand."""
    out = np.full_like(problem.h, np.nan)
    write_h, read_out = write(0, problem.h), read(out)
    updates = itertools.cycle([(write(1, w.w1), write(2, w.w2)) for w in problem.weights])

    def call() -> Floats:
        write_h()
        if compute():
            raise RuntimeError("the compute failed")
        read_out()
        return out

    def rewrite_and_call() -> Floats:
        write_w1, write_w2 = next(updates)
        write_w1()
        write_w2()
        return call()

    if problem.rewrite:
        return rewrite_and_call
    rewrite_and_call()
    return call


def tannin(problem: Problem, cleanup: ExitStack) -> Ways:
    lib, (t, d_model, d_ff) = library("tannin"), problem.shape
    s = handle(lib, "tnn_session_new", 0)
    cleanup.callback(lib.tnn_session_free, s)
    shapes = [(t, d_model), (d_ff, d_model), (d_model, d_ff)]
    inputs = h, w1, w2 = [handle(lib, "tnn_input_2d_f32", s, *shape) for shape in shapes]
    pre = handle(lib, "tnn_matmul", s, w1, h)
    hidden = handle(lib, "tnn_gelu", s, pre)
    out = handle(lib, "tnn_matmul", s, w2, hidden)
    if any(lib.tnn_set_output(pin) for pin in (pre, hidden, out)) or lib.tnn_realize(s, out):
        raise RuntimeError("tnn_realize failed")

    bind = functools.partial
    call = foreign_call(
        problem,
        lambda i, data: bind(lib.tnn_upload_f32, s, inputs[i], address(data), c_size_t(data.size)),
        bind(lib.tnn_compute, s),
        lambda data: bind(lib.tnn_download_f32, s, out, address(data), c_size_t(data.size)),
    )

    def check_pins() -> None:
        for pin, expected in zip((pre, hidden), problem.expected[0][:2], strict=True):
            values = np.full(expected.shape, np.nan, np.float32)
            lib.tnn_download_f32(s, pin, address(values), c_size_t(values.size))
            np.testing.assert_allclose(values, expected, TOLERANCE, TOLERANCE)

    if not problem.rewrite:
        cleanup.callback(check_pins)
    yield "pinned", call


def shim_call(lib: ctypes.CDLL, threads: int, problem: Problem, cleanup: ExitStack) -> Call:
    ffn, bind = handle(lib, "ffn_new", *problem.shape, threads), functools.partial
    cleanup.callback(lib.ffn_free, ffn)
    return foreign_call(
        problem,
        lambda i, data: bind(lib.ffn_write, ffn, i, address(data)),
        bind(lib.ffn_compute, ffn),
        lambda data: bind(lib.ffn_read, ffn, address(data)),
    )


def ggml(problem: Problem, cleanup: ExitStack) -> Ways:
    for threads in (1, THREADS):
        yield f"{threads}T", shim_call(library("ggml_ffn"), threads, problem, cleanup)


def rten(problem: Problem, cleanup: ExitStack) -> Ways:
    for name, threads in (("global pool", 0), ("1T", 1), ("own pool", THREADS)):
        yield name, shim_call(library("tannin_bench"), threads, problem, cleanup)


def onnx_runtime(problem: Problem, _: ExitStack) -> Ways:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    (w1, w2), h = problem.weights[0], problem.h

    def model(gelu: str) -> bytes:
        if gelu == "Gelu":
            activation = helper.make_node(gelu, ["pre"], ["hidden"], approximate="tanh")
        else:
            activation = helper.make_node(gelu, ["pre"], ["hidden"], domain="com.microsoft")
        graph = helper.make_graph(
            [
                helper.make_node("MatMul", ["h", "w1"], ["pre"]),
                activation,
                helper.make_node("MatMul", ["hidden", "w2"], ["out"]),
            ],
            "ffn",
            [helper.make_tensor_value_info("h", TensorProto.FLOAT, h.shape)],
            [helper.make_tensor_value_info("out", TensorProto.FLOAT, h.shape)],
            # As constants, so that the runtime packs them once.
            [numpy_helper.from_array(w1.T, "w1"), numpy_helper.from_array(w2.T, "w2")],
        )
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        built = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return bytes(built.SerializeToString())

    def ways(gelu: str, threads: int) -> Ways:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model(gelu), options, ["CPUExecutionProvider"])
        names, feed = ["out"], {"h": h}
        yield f"{gelu}, {threads}T", lambda: session.run(names, feed)[0]

        bound_h, bound_out, out = h.copy(), h.copy(), h.copy()
        binding = session.io_binding()
        binding.bind_input("h", "cpu", 0, np.float32, h.shape, bound_h.ctypes.data)
        binding.bind_output("out", "cpu", 0, np.float32, h.shape, bound_out.ctypes.data)

        def bound() -> Floats:
            bound_h[...] = h
            session.run_with_iobinding(binding)
            out[...] = bound_out
            return out

        yield f"{gelu}, {threads}T, bound", bound

    for gelu, threads in itertools.product(("Gelu", "FastGelu"), (1, THREADS)):
        yield from ways(gelu, threads)


def pytorch(problem: Problem, cleanup: ExitStack) -> Ways:
    import torch
    from torch.nn.functional import gelu, linear

    cleanup.enter_context(torch.inference_mode())
    h, (w1, w2) = problem.h, map(torch.from_numpy, problem.weights[0])
    t1, t2 = w1.T.contiguous(), w2.T.contiguous()
    blocks: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "linear": lambda x: linear(gelu(linear(x, w1), approximate="tanh"), w2),
        "mm": lambda x: gelu(x @ t1, approximate="tanh") @ t2,
    }
    if torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        # What torch.compile turns frozen weights into: packed once, with GELU fused.
        fused = torch.ops.mkldnn._linear_pointwise.default
        p1, p2 = (torch.ops.mkldnn._reorder_linear_weight(w, len(h)) for w in (w1, w2))
        blocks["oneDNN"] = lambda x: fused(
            fused(x, p1, None, "gelu", [], "tanh"), p2, None, "none", [], ""
        )

    def way(block: Callable[[torch.Tensor], torch.Tensor]) -> Call:
        return lambda: block(torch.from_numpy(h)).numpy()

    for (name, block), threads in itertools.product(blocks.items(), (1, THREADS)):
        torch.set_num_threads(threads)
        yield f"{name}, {threads}T", way(block)
