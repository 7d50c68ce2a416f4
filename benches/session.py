"""A Tannin session, through the C interface."""

import functools
import re
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import c_char_p, c_double, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contenders import Call, address, library

HEADER = (Path(__file__).resolve().parent.parent / "include/tannin.h").read_text()


def constants(names: str) -> list[int]:
    values = dict(re.findall(r"^#define TNN_(\w+) (\d+)$", HEADER, re.M))
    return [int(values[name]) for name in names.split()]


F32, F16, I32, BF16 = constants("F32 F16 I32 BF16")
NONE = DEFAULT_PLAN = c_void_p(1)
AUTO = c_double(-(2**63))
CAUSAL, MEAN, STORED = constants("CAUSAL REDUCE_MEAN STORED")
FOOTPRINT = constants(
    "PLAN_ARENA_BYTES PLAN_PEAK_LIVE_BYTES PLAN_UNPLANNED_BYTES PLAN_SCRATCH_BYTES"
)

Tensor = c_void_p


def lengths(*values: int) -> tuple[object, c_size_t]:
    return (c_int64 * len(values))(*values), c_size_t(len(values))


class Session:
    def __init__(self, cleanup: ExitStack, backend: str = "cpu") -> None:
        self.lib = library("tannin")
        self.lib.tnn_last_error.restype = c_char_p
        self.lib.tnn_plan_stat.restype = c_int64
        self.lib.tnn_session_open.restype = c_void_p
        self.handle = c_void_p(self.lib.tnn_session_open(backend.encode()))
        self.check(0 if self.handle else -1)
        self.weights: list[Tensor] = []
        cleanup.callback(self.lib.tnn_session_free, self.handle)

    def check(self, status: int) -> int:
        if status < 0:
            raise RuntimeError(self.lib.tnn_last_error().decode())
        return status

    def op(self, name: str, *arguments: object) -> Tensor:
        """A failure gives NULL, which `realize` reports."""
        function = getattr(self.lib, f"tnn_{name}")
        function.restype = c_void_p
        return c_void_p(function(self.handle, *arguments))

    def weight(self, values: NDArray[Any], dtype: int = F32, shape: tuple[int, ...] = ()) -> Tensor:
        """Quantized blocks need their `shape`."""
        tensor = self.op("weight_nd", dtype, *lengths(*(shape or values.shape)))
        self.check(self.writer(tensor, values)())
        self.weights.append(tensor)
        return tensor

    def writer(self, tensor: Tensor, values: NDArray[Any]) -> Callable[[], int]:
        arguments = address(values), c_size_t(0), c_size_t(values.nbytes)
        return functools.partial(self.lib.tnn_tensor_set, tensor, *arguments)

    def realize(self, root: Tensor) -> None:
        self.check(self.lib.tnn_realize(self.handle, root))

    def stat(self, stat: int) -> int:
        return self.check(self.lib.tnn_plan_stat(self.handle, DEFAULT_PLAN, stat))

    def runner(self) -> Callable[[], int]:
        return functools.partial(self.lib.tnn_compute, self.handle)

    def replay(
        self, y: Tensor, shape: tuple[int, ...], *writers: Callable[[], int], root: Tensor = NONE
    ) -> Call:
        """Realizes `y`, or a `root` beyond it. A call writes the inputs, runs, and reads `y`."""
        self.realize(y if root is NONE else root)
        return self.call(self.runner(), y, shape, *writers)

    def call(
        self, run: Callable[[], int], y: Tensor, shape: tuple[int, ...], *writers: Callable[[], int]
    ) -> Call:
        out, bind = np.full(shape, np.nan, np.float32), functools.partial
        read = bind(self.lib.tnn_download_f32, self.handle, y, address(out), c_size_t(out.size))
        steps: list[Callable[[], int]] = [*writers, run, read]

        def call() -> NDArray[np.float32]:
            for step in steps:
                self.check(step())
            return out

        return call
