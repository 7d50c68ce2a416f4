"""Times whole training steps beside PyTorch, and prints Markdown tables.

A step is forward, cross-entropy, backward and AdamW. PyTorch runs eagerly, with its fused AdamW
and its fused attention.

It exits with 1 if a target is missed. Run it with `make bench`, on an otherwise idle machine.
"""

import sys
from collections.abc import Sequence
from statistics import median

import numpy as np

import training_jobs as jobs
from contenders import THREADS
from report import Suite, Target, main, microseconds, row, table
from training_tasks import Block, Images, Task, Text
from turns import race, ratio, worker

LARGE = Text(vocabulary=4096, d_model=384, d_ff=1024, heads=6, layers=6, t=128)
SMALL = Text(vocabulary=256, d_model=64, d_ff=256, heads=4, layers=2, t=32)
BOUNDS = {LARGE: 1.6, SMALL: 6.0}
# Batched, one long head, and ragged: a guard against tuning to the models above.
OTHER_TEXTS = [
    Text(256, 128, 512, 4, 4, 64, batch=16),
    Text(1024, 128, 512, 1, 2, 1024),
    Text(1001, 200, 760, 5, 3, 77, batch=3),
]
IMAGES = [Images(side=28, channels=1, filters=16, classes=10, batch=64), Images(32, 3, 32, 100, 32)]
BLOCKS = [Block(16, 64, 256), Block(128, 384, 1024), Block(64, 768, 3072)]
TEXT_COLUMN = "Vocabulary, d_model, d_ff, heads, layers, T, batch"
MEMORY_STEPS = 10_000


def compare(title: str, column: str, tasks: Sequence[Task], rounds: int) -> list[float]:
    """Prints a table, and returns our ratio to PyTorch, task by task."""
    table(title, column, "Tannin, µs", "GFLOP/s", "PyTorch, µs", "Its best way", "Ratio")
    ratios = []
    with worker(THREADS) as tannin, worker(THREADS) as eager, worker(THREADS) as compiled:
        for task in tasks:
            found = tannin.load(jobs.steps, "training_tannin", task)
            # Compiling takes a minute, so only the models with a target get it.
            ways = {"eager": eager} | ({"compiled": compiled} if task in BOUNDS else {})
            for way, peer in ways.items():
                options = {"compiled": way == "compiled"}
                expected = peer.load(jobs.steps, "training_pytorch", task, options)
                np.testing.assert_allclose(found, expected, 1e-4, err_msg=f"the losses of {task}")
            ours, *others = race([tannin, *ways.values()], rounds)
            way, theirs = min(zip(ways, others, strict=True), key=lambda each: median(each[1]))
            ratios.append(ratio(theirs, ours))
            speed = f"{task.flops / median(ours) / 1e9:.0f}"
            times = microseconds(ours), speed, microseconds(theirs)
            row(tuple(task), *times, way, f"{ratios[-1]:.2f}x")
    return ratios


def steps(texts: Sequence[Text], rounds: int) -> list[Target]:
    ratios = compare("A training step of a language model", TEXT_COLUMN, texts, rounds)
    return [
        Target(f"Training step at {tuple(text)} against PyTorch", value, BOUNDS[text])
        for text, value in zip(texts, ratios, strict=True)
        if text in BOUNDS
    ]


def other_steps(_: Sequence[Text], rounds: int) -> list[Target]:
    compare("Other language models", TEXT_COLUMN, OTHER_TEXTS, rounds)
    compare("Convolutional nets", "Side, channels, filters, classes, batch", IMAGES, rounds)
    compare("The FFN block, forward and then backward", "T, d_model, d_ff", BLOCKS, rounds)
    return []


def long_run(_: Sequence[Text], __: int) -> list[Target]:
    with worker(THREADS) as w:
        before, after = w.load(jobs.resident_over, SMALL, MEMORY_STEPS)
    table(f"Resident memory over {MEMORY_STEPS:,} steps, KiB", TEXT_COLUMN, "Before", "After")
    row(tuple(SMALL), f"{before // 1024:,}", f"{after // 1024:,}")
    # One byte that leaked in each step would be more than this.
    return [Target(f"Growth over {MEMORY_STEPS:,} steps", (after - before) / 1024, 8, " KiB", True)]


SUITE = Suite("training", (steps, other_steps, long_run), "texts", [LARGE, SMALL], Text)

if __name__ == "__main__":
    sys.exit(main(__doc__, SUITE))
