"""Times the gem beside PyTorch, C and Ruby's own pack, and prints Markdown tables.

It exits with 1 if a target is missed. Run it with `make bench`, on an otherwise idle machine.
"""

import itertools
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contenders import TARGET, THREADS, TOLERANCE
from problem import Problem, Shape
from report import Suite, Target, main, microseconds, row, table
from turns import Job, Program, quickest, race, ratio, worker

HERE = Path(__file__).resolve().parent
RUBY = ["ruby", f"-I{HERE.parent}/bindings/ruby/lib", f"{HERE}/ruby_jobs.rb"]
SMALL, LARGE = Shape(8, 16, 32), Shape(128, 768, 3072)
# Each job of ruby_jobs.rb, and the quickest way to do the same with Strings.
CONVERSIONS = {
    "Flat Array to tensor": ("tensor", "pack"),
    "Nested Arrays to tensor": ("tensor_of_rows", "pack_rows"),
    "Tensor to flat Array": ("to_a", "unpack"),
    "Tensor to nested Arrays": ("to_rows", "unpack_rows"),
}


@contextmanager
def checked(command: Sequence[str], problem: Problem, expected: NDArray[Any]) -> Iterator[Program]:
    """Starts a program on the problem's files, and checks the result that it leaves beside them."""
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"h": problem.h, **problem.weights[0]._asdict()}.items():
            values.tofile(f"{folder}/{name}")
        with Program([*command, folder, *map(str, problem.shape)], THREADS) as program:
            result = np.fromfile(f"{folder}/result", np.float32)
            np.testing.assert_allclose(result, expected.ravel(), TOLERANCE, TOLERANCE)
            yield program


def forward(command: Sequence[str], shape: Shape) -> AbstractContextManager[Program]:
    problem = Problem(shape)
    return checked(command, problem, problem.expected[0][-1])


def pytorch(cleanup: ExitStack, shape: Shape) -> tuple[str, Job]:
    """Its fastest way from a tensor to three new ones."""
    import torch

    cleanup.enter_context(torch.inference_mode())
    problem, gelu = Problem(shape), torch.nn.functional.gelu
    h, w1, w2 = map(torch.from_numpy, (problem.h, *problem.weights[0]))

    def block(product: Any, first: torch.Tensor, second: torch.Tensor) -> Any:
        def call() -> tuple[torch.Tensor, ...]:
            pre = product(h, first)
            hidden = gelu(pre, approximate="tanh")
            return pre, hidden, product(hidden, second)

        for result, expected in zip(call(), problem.expected[0], strict=True):
            np.testing.assert_allclose(result.numpy(), expected, TOLERANCE, TOLERANCE)
        return call

    blocks = {
        "linear": block(torch.nn.functional.linear, w1, w2),
        "mm": block(torch.mm, w1.T.contiguous(), w2.T.contiguous()),
    }

    def ways() -> Iterator[tuple[str, Job]]:
        for (name, call), threads in itertools.product(blocks.items(), (1, THREADS)):
            torch.set_num_threads(threads)
            yield f"{name}, {threads}T", call

    best = quickest((way for _ in range(3) for way in ways()), 0.04)
    return next(way for way in ways() if way[0] == best)


def ruby_forward(_: Sequence[Shape], rounds: int) -> list[Target]:
    table("FFN#forward from Ruby, with its three results", "Shape", "Ruby, µs", "Rival", "µs")
    with forward([*RUBY, "forward"], SMALL) as ruby, worker(THREADS) as python:
        way = python.load(pytorch, SMALL)
        ours, theirs = race([ruby, python], rounds)
    row(SMALL, f"{median(ours) * 1e6:.2f}", f"PyTorch from Python ({way})", microseconds(theirs))
    speedup = ratio(theirs, ours)

    with forward([*RUBY, "forward"], LARGE) as ruby, forward([f"{TARGET}/c_ffn"], LARGE) as c:
        ours, theirs = race([ruby, c], rounds)
    row(LARGE, microseconds(ours), "Tannin from C", microseconds(theirs))
    excess = 100 * (ratio(ours, theirs) - 1)
    return [
        Target(f"Ruby at {SMALL}, against PyTorch from Python", speedup, 2.5),
        Target(f"Ruby at {LARGE}, time beyond that from C", excess, 5, "%", True),
    ]


def ruby_arrays(shapes: Sequence[Shape], rounds: int) -> list[Target]:
    table("Ruby's Arrays", "Conversion", "Shape", "Tannin, µs", "Against pack or unpack")
    speedups = []
    for problem, (title, jobs) in itertools.product(map(Problem, shapes), CONVERSIONS.items()):
        with ExitStack() as stack:
            both = [stack.enter_context(checked([*RUBY, job], problem, problem.h)) for job in jobs]
            ours, theirs = race(both, -(-rounds // 4))
        speedups.append(ratio(theirs, ours))
        row(title, list(problem.h.shape), microseconds(ours), f"{speedups[-1]:.2f}x")
    return [Target("Worst conversion against pack or unpack", min(speedups), 1.0)]


SUITE = Suite("ruby", (ruby_forward, ruby_arrays), "conversions", [SMALL, LARGE], Shape)

if __name__ == "__main__":
    sys.exit(main(__doc__, SUITE))
