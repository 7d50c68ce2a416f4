"""The FFN block on a CUDA device, against PyTorch eager. It exits with 1 if a target is missed.

Both keep all their tensors on the device, work in true float32, and wait for each call to finish.
"""

import functools
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch

import report
import turns
from contenders import TOLERANCE
from problem import Problem, Shape
from report import Target
from session import Session

TARGETS = {Shape(8, 768, 3072): 2.0, Shape(2048, 4096, 16384): 1.0}
SHAPES = [*TARGETS, Shape(1, 2048, 8192), Shape(37, 200, 760), Shape(512, 1024, 4096)]
# "cpu" lets the script itself be tried where the driver is the stand-in.
PEER_DEVICE = os.environ.get("PEER_DEVICE", "cuda")


def tannin(problem: Problem, cleanup: ExitStack) -> turns.Job:
    s = Session(cleanup, "cuda")
    h, w1, w2 = map(s.weight, (problem.h, *problem.weights[0]))
    pre = s.op("matmul", w1, h)
    hidden = s.op("gelu", pre)
    s.check(s.lib.tnn_set_output(pre) or s.lib.tnn_set_output(hidden))
    compute_and_read = s.replay(s.op("matmul", w2, hidden), problem.h.shape)
    for _ in range(3):
        np.testing.assert_allclose(compute_and_read(), problem.expected[0][2], TOLERANCE, TOLERANCE)
    compute = functools.partial(s.lib.tnn_compute, s.handle)
    return lambda: s.check(compute())


def pytorch(problem: Problem) -> turns.Job:
    h, w1, w2 = (torch.from_numpy(x).to(PEER_DEVICE) for x in (problem.h, *problem.weights[0]))
    linear, gelu = torch.nn.functional.linear, torch.nn.functional.gelu
    wait = getattr(torch, PEER_DEVICE).synchronize

    def call() -> torch.Tensor:
        out = linear(gelu(linear(h, w1), approximate="tanh"), w2)
        wait()
        return out

    np.testing.assert_allclose(call().cpu(), problem.expected[0][2], TOLERANCE, TOLERANCE)
    return call


@torch.inference_mode()
def on_device(shapes: Sequence[Shape], rounds: int) -> list[Target]:
    report.table("The FFN block on CUDA", "Shape", "Tannin, µs", "PyTorch eager")
    targets = []
    for shape in shapes:
        with ExitStack() as cleanup:
            problem = Problem(shape)
            jobs = tannin(problem, cleanup), pytorch(problem)
            # Neither spins between calls, so they can take their turns in one process.
            times = [[turns.seconds_per_call(job) for job in jobs] for _ in range(rounds)]
        ours, theirs = zip(*times, strict=True)
        ratio = turns.ratio(theirs, ours)
        report.row(shape, report.microseconds(ours), f"{ratio:.2f}x")
        if shape in TARGETS:
            targets.append(Target(f"{shape} against PyTorch eager", ratio, TARGETS[shape]))
    return targets


if __name__ == "__main__":
    sys.exit(report.main(__doc__, report.Suite("cuda", [on_device], "shapes", SHAPES, Shape)))
