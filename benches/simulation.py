"""A SIMULATION of many threads, for a machine with few. threads.py measures the real thing.

The real model runs, cut into units as for so many threads. These take turns on one core, each with
its own clock, and claim units by the pool's rules. The simulated time is the sum of:

- all that is serial, as measured: steps on one thread, sampling, and Ruby;
- for each fork-join, the measured time of its slowest thread;
- for each fork-join, what one costs on two real threads, times log2 of its width. That growth is
  an assumption.

It is compared with a real run on one thread. Every thread has the memory bandwidth of a lone core,
no value has to move between cores, and no worker has to be woken. Two real threads are measured
beside the two simulated ones, to show what that leaves out.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

import jobs
import models
from report import Suite, Target, main, microseconds, row, table
from threads import Threads
from turns import race, ratio, worker

TARGET_THREADS = 16
# As src/backend/cpu/pool/simulation.rs writes it.
RECORD = np.dtype([(name, np.int64) for name in ("at", "gap", "units", "width", "all", "slowest")])


class Work(NamedTuple):
    name: str
    file: models.File
    prompt: int
    tokens: int
    bound: float | None


WORK = [
    Work("SmolLM2 in q8_0, a token", models.SMALL, models.PROMPT, models.TOKENS, 12),
    Work("The same at 4,096 of context", models.SMALL, models.LONG_PROMPT, models.TOKENS, None),
    Work("The wide model in q8_0, a prompt", models.WIDE, models.WIDE_PROMPT, 0, 14),
]


class Turn(NamedTuple):
    start: int
    finish: int
    runs: int

    @property
    def seconds(self) -> float:
        return (self.finish - self.start) / self.runs / 1e9


class Runner:
    """A process with the model loaded, on real threads or, with a `log`, on simulated ones."""

    def __init__(self, stack: ExitStack, work: Work, threads: int, log: Path | None = None) -> None:
        script = models.ROOT / "benches/simulation_jobs.rb"
        command = [*models.RUBY, *map(str, (script, work.file.path, work.prompt, work.tokens))]
        settings = {"TANNIN_NUM_THREADS": str(threads), "TANNIN_SIMULATION_LOG": str(log or "")}
        pipe, env = subprocess.PIPE, {**os.environ, **settings}
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, text=True)
        stack.enter_context(self.process)
        self.take_turn()

    def take_turn(self) -> Turn:
        assert self.process.stdin and self.process.stdout
        print(file=self.process.stdin, flush=True)
        return Turn(*map(int, self.process.stdout.readline().split()))


def fork_join_seconds(rounds: int) -> float:
    """What a short step on two threads takes beyond half its time on one."""
    steps, multiply_adds = 100, 50
    with worker(1) as one, worker(2) as two:
        for each in (one, two):
            each.load(jobs.parallel_steps, "pool", multiply_adds)
        alone, shared = map(median, race([one, two], rounds))
    return (shared - alone / 2) / steps


def simulate(log: Path, turn: Turn, threads: int, fork_join: float) -> list[float]:
    """A run's fork-joins, and its seconds: serial, at work, waiting, and forking and joining."""
    records = np.fromfile(log, RECORD)
    assert records["at"][-1] > turn.finish, "the log was cut short"
    gaps = np.clip([records["at"] - records["gap"], records["at"]], turn.start, turn.finish)
    own = records[(turn.start <= records["at"]) & (records["at"] < turn.finish)]
    serial, working = (gaps[1] - gaps[0]).sum() / 1e9, own["all"].sum() / threads / 1e9
    waiting = own["slowest"].sum() / 1e9 - working
    forking = fork_join * np.log2(own["width"]).sum()
    return [float(x / turn.runs) for x in (len(own), serial, working, waiting, forking)]


def many_threads(counts: Sequence[Threads], rounds: int) -> list[Target]:
    fork_join, targets = fork_join_seconds(-(-rounds // 4)), []
    title = f"SIMULATION of many threads, with {1e6 * fork_join:.2f} µs for a fork-join on two"
    parts = "Fork-joins", "Serial, µs", "Working, µs", "Waiting, µs", "Forking and joining, µs"
    table(title, "Work", "Threads", *parts, "In all, µs", "Speed-up")
    for work in (work for work in WORK if any(models.present([work.file]))):
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            logs = {n: Path(folder, str(n)) for (n,) in counts}
            real = [Runner(stack, work, n) for n in (1, 2)]
            runners = [*real, *(Runner(stack, work, n, log) for n, log in logs.items())]
            # One round more pushes the others out of the logs' buffers.
            turns = [[each.take_turn() for each in runners] for _ in range(1 + -(-rounds // 5))]
            one, two, *simulated = zip(*turns[:-1], strict=True)
            alone = [turn.seconds for turn in one]
            for threads, times in enumerate((alone, [turn.seconds for turn in two]), 1):
                measured = microseconds(times), f"{ratio(alone, times):.1f}x"
                row(work.name, f"{threads}, measured", *[""] * len(parts), *measured)
            for (threads, log), own in zip(logs.items(), simulated, strict=True):
                runs = [simulate(log, turn, threads, fork_join) for turn in own]
                fork_joins, *seconds = zip(*runs, strict=True)
                speedup = ratio(alone, totals := [sum(run[1:]) for run in runs])
                cells = f"{median(fork_joins):.0f}", *map(microseconds, (*seconds, totals))
                row(work.name, f"{threads}, simulated", *cells, f"{speedup:.1f}x")
                if work.bound and threads == TARGET_THREADS:
                    measure = f"{work.name}, on {threads} threads (a simulation)"
                    targets.append(Target(measure, speedup, work.bound))
    return targets


SUITE = Suite("simulation", [many_threads], "simulated", [Threads(2), Threads(16)], Threads)

if __name__ == "__main__":
    sys.exit(main(__doc__, SUITE))
