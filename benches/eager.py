"""Times single ops, views and a fused chain from Ruby, and prints Markdown tables.

It exits with 1 if a target is missed. Run it with `make bench`, on an otherwise idle machine.
"""

import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from contenders import THREADS, TOLERANCE
from report import Suite, Target, main, microseconds, row, table
from turns import Job, Program, quickest, race, ratio, worker

HERE = Path(__file__).resolve().parent
RUBY = ["ruby", f"-I{HERE.parent}/bindings/ruby/lib", f"{HERE}/eager_jobs.rb"]


class Matrix(NamedTuple):
    rows: int
    columns: int

    def operands(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The matrix, and one row."""
        values = np.random.default_rng(0).uniform(-0.1, 0.1, (self.rows + 1, self.columns))
        return values[1:].astype(np.float32), values[:1].astype(np.float32)


# What each job of eager_jobs.rb makes of the matrix and the row.
EXPECTED: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda w, _: 3 * w,
    "chain": lambda w, _: np.exp(np.maximum(w * 2 + 1, 0) * w),
    "reshape": lambda w, _: w,
    "t": lambda w, _: w.T,
    "slice": lambda w, _: w[1:, 1:],
    **dict.fromkeys(("linear", "matmul_t", "product", "product_after_read"), lambda w, x: x @ w.T),
}


def check(job: str, matrix: Matrix, result: NDArray[Any]) -> None:
    expected = EXPECTED[job](*(values.astype(np.float64) for values in matrix.operands()))
    np.testing.assert_allclose(result.ravel(), expected.ravel(), TOLERANCE, TOLERANCE)


@contextmanager
def ruby(job: str, matrix: Matrix) -> Iterator[Program]:
    with tempfile.TemporaryDirectory() as folder:
        for name, values in zip("wx", matrix.operands(), strict=True):
            values.tofile(f"{folder}/{name}")
        with Program([*RUBY, job, folder, *map(str, matrix)], THREADS) as program:
            check(job, matrix, np.fromfile(f"{folder}/result", np.float32))
            yield program


def pytorch(cleanup: ExitStack, job: str, matrix: Matrix) -> tuple[str, Job]:
    """Its fastest way to do the job."""
    import torch

    cleanup.enter_context(torch.inference_mode())
    a = torch.from_numpy(matrix.operands()[0])
    b = a * 2

    def chain(x: torch.Tensor) -> torch.Tensor:
        return ((x * 2 + 1).relu() * x).exp()

    def ways() -> Iterator[tuple[str, Job]]:
        for threads in 1, THREADS:
            torch.set_num_threads(threads)
            if job == "add":
                yield f"eager, {threads}T", lambda: a + b
            else:
                yield f"eager, {threads}T", lambda: chain(a)
                yield f"torch.compile, {threads}T", partial(torch.compile(chain), a)

    for _, call in ways():
        check(job, matrix, np.asarray(call()))
    best = quickest((way for _ in range(3) for way in ways()), 0.04)
    return next(way for way in ways() if way[0] == best)


def against_pytorch(job: str, matrix: Matrix, rounds: int) -> float:
    """How many times faster Tannin is."""
    with ruby(job, matrix) as program, worker(THREADS) as python:
        way = python.load(pytorch, job, matrix)
        ours, theirs = race([program, python], rounds)
    times = (f"{median(own) * 1e6:,.2f}" for own in (ours, theirs))
    row(job, list(matrix), *times, way)
    return ratio(theirs, ours)


def eager_ops(_: Sequence[Matrix], rounds: int) -> list[Target]:
    table("Elementwise ops from Ruby", "Job", "Shape", "Tannin, µs", "PyTorch, µs", "Its best way")
    add = against_pytorch("add", Matrix(4, 4), rounds)
    chains = [against_pytorch("chain", Matrix(side, side), rounds) for side in (256, 2048)]
    return [
        Target("A 4x4 eager add, time over PyTorch's", 1 / add, 1.5, at_most=True),
        Target("A fused chain, worst against PyTorch", min(chains), 1.0),
    ]


def slowdown(first: tuple[str, Matrix], second: tuple[str, Matrix], rounds: int) -> float:
    """How many times longer the second job takes."""
    with ruby(*first) as one, ruby(*second) as other:
        times = race([one, other], -(-rounds // 2))
    cells = zip((first, second), times, strict=True)
    row(*itertools.chain(*((f"{job} {list(of)}", microseconds(own)) for (job, of), own in cells)))
    return ratio(times[1], times[0])


def eager_views(matrices: Sequence[Matrix], rounds: int) -> list[Target]:
    table("Views and packed weights from Ruby", "Job", "µs", "Beside", "µs")
    views, transposed, after_read = [], [], []
    for matrix in matrices:
        for job in "reshape", "t", "slice":
            views.append(slowdown((job, Matrix(64, 64)), (job, matrix), rounds))
        transposed.append(slowdown(("linear", matrix), ("matmul_t", matrix), rounds))
        after_read.append(slowdown(("product", matrix), ("product_after_read", matrix), rounds))
    return [
        Target("A view of a large tensor, time over a small one's", max(views), 1.2, at_most=True),
        Target("x.matmul(w.t), time over x.linear(w)", max(transposed), 1.2, at_most=True),
        Target("A one-row product, time after an eager read", max(after_read), 1.1, at_most=True),
    ]


SUITE = Suite("eager", (eager_ops, eager_views), "matrices", [Matrix(3072, 768)], Matrix)

if __name__ == "__main__":
    sys.exit(main(__doc__, SUITE))
