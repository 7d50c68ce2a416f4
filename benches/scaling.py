"""Runs jobs from Ruby at a usual size and at ten times that, and prints how their costs grow.

It exits with 1 if a target is missed. Run it with `make bench`, on an otherwise idle machine.
"""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from report import Suite, Target, main, row, table

HERE = Path(__file__).resolve().parent
RUBY = ["ruby", f"-I{HERE.parent}/bindings/ruby/lib", f"{HERE}/scaling_jobs.rb"]


class Factor(NamedTuple):
    times: int


class Job(NamedTuple):
    name: str
    title: str
    size: int
    power: int = 1  # Of the size, in the work.


JOBS = [
    Job("sequence", "Tokens in a training step", 1024, power=2),
    Job("layers", "Layers, traced and trained", 48),
    Job("checkpoint", "Layers, also saved and loaded", 48),
    Job("reports", "Layers, also drawn and profiled", 48),
    Job("slices", "Slices in a loop, and their gradient", 200),
    Job("arguments", "Arguments of a function", 2000),
    Job("sessions", "Live sessions", 1000),
    Job("safetensors", "Tensors and keys in safetensors", 3000),
    Job("gguf", "Tensors and keys in GGUF", 3000),
]


def cost(job: Job, size: int) -> list[float]:
    """Seconds, and KiB."""
    return list(map(float, subprocess.check_output([*RUBY, job.name, str(size)]).split()))


def growth(factors: Sequence[Factor], rounds: int) -> list[Target]:
    table("At larger sizes", "What grows", "From", "Work", "ms", "Time", "MiB", "Memory")
    times, memories = [], []
    for (factor,) in factors:
        for job in JOBS:
            runs = [cost(job, job.size) + cost(job, job.size * factor) for _ in range(0, rounds, 8)]
            seconds, kib, more_seconds, more_kib = map(median, zip(*runs, strict=True))
            work, time, memory = factor**job.power, more_seconds / seconds, more_kib / kib
            costs = f"{seconds * 1e3:.0f}", f"{time:.1f}x", f"{kib / 1024:.1f}", f"{memory:.1f}x"
            row(job.title, job.size, f"{work}x", *costs)
            times.append(time / work)
            memories.append(memory / factor)
    return [
        Target("Worst growth of time, over that of the work", max(times), 1.5, at_most=True),
        Target("Worst growth of memory, over that of the size", max(memories), 1.5, at_most=True),
    ]


SUITE = Suite("scaling", (growth,), "factors", [Factor(10)], Factor)

if __name__ == "__main__":
    sys.exit(main(__doc__, SUITE))
