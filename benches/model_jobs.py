"""What the workers of the transformer benchmark load. Each returns a note, and the job to time."""

import importlib
import time
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

import model_tannin
import session
from contenders import Call
from model import Config, Model
from session import Session, lengths
from turns import Job, quickest

TOLERANCE = 1e-4


def checked(name: str, call: Call, expected: NDArray[np.float64]) -> Job:
    np.testing.assert_allclose(call(), expected, TOLERANCE, TOLERANCE, err_msg=name)
    return call


def nothing() -> None:
    pass


def expected_logits(_: ExitStack, config: Config) -> tuple[NDArray[np.float64], Job]:
    import model_pytorch

    return model_pytorch.expected(Model(config)), nothing


def fastest_way(
    cleanup: ExitStack, module: str, config: Config, expected: NDArray[np.float64]
) -> tuple[str, Job]:
    """The module comes by name, so that a worker loads no library but its own."""
    ways = importlib.import_module(module).ways(Model(config), cleanup)
    jobs = {name: checked(name, call, expected) for name, call in ways}
    name = quickest(5 * [*jobs.items()], 0.2)
    return name, jobs[name]


def footprint(cleanup: ExitStack, config: Config) -> tuple[list[int], Job]:
    """The note is the bytes of the arena, its peak, the unplanned total and the scratch."""
    s = Session(cleanup)
    call = model_tannin.forward(s, Model(config))
    return [*map(s.stat, session.FOOTPRINT)], call


def realize_time(cleanup: ExitStack, nodes: int) -> tuple[float, Job]:
    """The note is the seconds that a new session takes to realize a graph of this many nodes."""
    s = Session(cleanup)
    x = s.op("input_nd", session.F32, *lengths(4, 32))
    shapes = [64, 32], [32, 64], [64], [16]
    up, down, bias, gain = (s.op("weight_nd", session.F32, *lengths(*shape)) for shape in shapes)
    for _ in range(nodes // 10):
        y = s.op("gelu", s.op("add", s.op("matmul", up, x), bias))
        y = s.op("transpose_nd", s.op("unflatten", y, 1, *lengths(4, 16)), 0, 1)
        y = s.op("flatten", s.op("transpose_nd", s.op("mul", y, gain), 0, 1), 1, 2)
        x = s.op("add", x, s.op("matmul", down, y))
    start = time.perf_counter()
    s.realize(x)
    return time.perf_counter() - start, nothing


def decode_step(
    cleanup: ExitStack, config: Config, capacity: int, expected: NDArray[np.float64]
) -> tuple[None, Job]:
    step = model_tannin.decode_step(Session(cleanup), Model(config), capacity)
    return None, checked("decode", step, expected[-1])


def last_token(cleanup: ExitStack, config: Config) -> tuple[None, Job]:
    return None, model_tannin.decode_step(Session(cleanup), Model(config), config.t)


def one_row(cleanup: ExitStack, n: int, k: int, dtype: int) -> tuple[None, Job]:
    random = np.random.default_rng(0)
    # Multiples of 1/128 below 1, which all three types hold exactly.
    w = random.integers(-127, 128, (n, k), np.int8) / np.float32(128)
    row = random.standard_normal((1, k), np.float32) * np.float32(k**-0.5)
    stored: dict[int, NDArray[Any]] = {
        session.F32: w,
        session.F16: w.astype(np.float16),
        session.BF16: (w.view(np.uint32) >> 16).astype(np.uint16),
    }
    s = Session(cleanup)
    x = s.op("input_nd", session.F32, *lengths(1, k))
    call = s.replay(s.op("matmul", s.weight(stored[dtype], dtype), x), (1, n), s.writer(x, row))
    return None, checked("one row", call, row.astype(np.float64) @ w.T)
