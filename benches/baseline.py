"""Times this build beside the library of an earlier commit, and prints a Markdown table.

It exits with 1 if any work has become slower, or takes more memory, beyond the noise. Run it with
`make bench`, whose BASELINE names the commit, on an otherwise idle machine.
"""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import contenders
import ffn
import jobs
import model_jobs
import models
import toy
import training
import training_jobs
import transformer
from contenders import TARGET, THREADS
from problem import Shape
from report import Suite, Target, main, microseconds, row, table
from turns import Job, Program, Worker, race, ratio, worker

NOISE = 0.05
# Each has new processes, since where one's memory happens to lie changes its speed.
SWEEPS = 4

# Sets some work going on the library in a target folder.
Start = Callable[[ExitStack, Path], Worker | Program]


def in_python(
    prepare: Callable[..., tuple[object, Job]],
    arguments: Sequence[object],
    stack: ExitStack,
    target: Path,
) -> Worker:
    own = stack.enter_context(worker(THREADS, CARGO_TARGET_DIR=str(target)))
    own.load(prepare, *arguments)
    return own


def in_toy(dtype: int, stack: ExitStack, target: Path) -> Program:
    command = ["env", f"LD_PRELOAD={target}/release/libtannin.so", toy.built("toy_decode"), dtype]
    return stack.enter_context(models.started(command))[0]


def all_work(shapes: Sequence[Shape]) -> dict[str, Start]:
    def job(prepare: Callable[..., tuple[object, Job]], *arguments: object) -> Start:
        return partial(in_python, prepare, arguments)

    block = partial(job, jobs.named_way, contenders.tannin)
    step = partial(job, training_jobs.steps, "training_tannin")
    return {
        **{f"The FFN block at {shape}": block(shape, False, "pinned") for shape in shapes},
        "The transformer": job(model_jobs.footprint, transformer.MODEL),
        "Its decoding": job(model_jobs.last_token, transformer.MODEL),
        "Its training step": step(training.LARGE),
        "The tiny model's training step": step(training.SMALL),
        **{f"toy's token in {name}": partial(in_toy, dtype) for dtype, name in toy.DTYPES.items()},
    }


def peak_on(target: Path, contender: Worker | Program) -> float:
    """In MB, of a process that must have the library of `target`."""
    process = Path(f"/proc/{contender.process.pid}")
    assert f"{target.resolve()}/release/" in (process / "maps").read_text(), "another library ran"
    return models.peak((process / "status").read_text())


def earlier_commit(shapes: Sequence[Shape], rounds: int) -> list[Target]:
    columns = "Work", "Now, µs", "Then, µs", "Speed-up", "Peak MB now", "Then"
    earlier = Path(os.environ["TANNIN_BASELINE"])
    table(f"Against {earlier.name}", *columns)
    if sys.platform != "linux" or not (earlier / "release/libtannin.so").exists():
        row("SKIPPED: it needs Linux, and a clone that has the commit")
        return []
    speedups, growths = [], []
    for name, start in all_work(shapes).items():
        now: list[float] = []
        then: list[float] = []
        peaks = []
        for _ in range(SWEEPS):
            with ExitStack() as stack:
                pair = [start(stack, target) for target in (TARGET, earlier)]
                ours, theirs = race(pair, -(-rounds // SWEEPS))
                now, then = now + ours, then + theirs
                peaks.append([*map(peak_on, (TARGET, earlier), pair)])
        peak, earlier_peak = map(median, zip(*peaks, strict=True))
        speedups.append(ratio(then, now))
        growths.append(peak / earlier_peak)
        times = *map(microseconds, (now, then)), f"{speedups[-1]:.2f}x"
        row(name, *times, f"{peak:.0f}", f"{earlier_peak:.0f}")
    return [
        Target("Least speed-up over the earlier commit", min(speedups), 1 - NOISE),
        Target("Most peak memory, against the earlier commit", max(growths), 1 + NOISE, "x", True),
    ]


SUITE = Suite("baseline", [earlier_commit], "ffns", ffn.SHAPES, Shape)

if __name__ == "__main__":
    sys.exit(main(__doc__, SUITE))
