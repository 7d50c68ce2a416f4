"""Times a training step of four well-known programs, from Ruby and in PyTorch.

Both begin with the same weights and batches, and must agree on the first losses. PyTorch runs
eagerly, with its fused optimizers.

It exits with 1 if a target is missed. Run it with `make bench`, on an otherwise idle machine.
"""

import itertools
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from contenders import THREADS
from report import Suite, Target, main, microseconds, row, table
from turns import Job, Program, race, ratio, worker

HERE = Path(__file__).resolve().parent
RUBY = ["ruby", f"-I{HERE.parent}/bindings/ruby/lib", f"{HERE}/ported_jobs.rb"]
CHECKED_STEPS = 5
# Too many to learn by heart, which would leave PyTorch with subnormal gradients.
BATCHES = 97


class Scale(NamedTuple):
    batches: int  # A multiple of each program's usual batch.


class Task(NamedTuple):
    name: str
    title: str
    sizes: tuple[int, ...]
    batch: int
    arguments: int  # Of a timed step. The VAE then draws its own noise.


TASKS = [
    Task("cnn", "Batch-norm CNN: 28x28, 32 and 64 filters, SGD", (28, 32), 64, 2),
    Task("lstm", "LSTM: 2 layers of 128, 50 characters, RMSprop", (96, 128, 50), 50, 1),
    Task("vae", "VAE: 784, 400, 20, Adam", (784, 400, 20), 128, 1),
    Task("moe", "Top-2 of 8 experts: 256, 512, AdamW", (256, 512, 8), 512, 2),
]


def pytorch(_: ExitStack, task: Task, batch: int, path: Path) -> tuple[None, Job]:
    """Leaves the weights, the batches and the first losses in a file."""
    sys.path.append(f"{HERE.parent}/tests/fixtures")
    import torch

    import ported_pytorch

    torch.set_num_threads(THREADS)
    run = ported_pytorch.Run(task.name, task.sizes, batch, BATCHES, fused=True)
    ported_pytorch.save(path, [run], CHECKED_STEPS)
    batches = itertools.cycle(run.batches)
    return None, lambda: run.step(*next(batches)[: task.arguments])


def ported_steps(scales: Sequence[Scale], rounds: int) -> list[Target]:
    columns = "Program", "Batch", "Tannin, µs", "PyTorch, µs", "Ratio"
    table("A training step of a ported program, from Ruby", *columns)
    targets = []
    with worker(THREADS) as python, tempfile.TemporaryDirectory() as folder:
        for (scale,), task in itertools.product(scales, TASKS):
            batch, path = scale * task.batch, Path(folder, f"{task.name}.safetensors")
            python.load(pytorch, task, batch, path)
            with Program([*RUBY, str(path), task.name, str(task.arguments)], THREADS) as ruby:
                ours, theirs = race([ruby, python], rounds)
            speedup = ratio(theirs, ours)
            row(task.title, batch, microseconds(ours), microseconds(theirs), f"{speedup:.2f}x")
            targets.append(Target(f"Training step of {task.name} against PyTorch", speedup, 1.2))
    return targets


SUITE = Suite("ported", (ported_steps,), "scales", [Scale(1)], Scale)

if __name__ == "__main__":
    sys.exit(main(__doc__, SUITE))
