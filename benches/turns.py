"""Fair timing on a noisy machine: contenders take short turns, each in a process of its own.

A process is stopped outside its turn, so its spinning threads never slow another's.
"""

import faulthandler
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Any

Job = Callable[[], object]

SLICE = 0.06
# Long enough that each turn pays its share of garbage collections.
PROGRAM_SLICE = 0.15
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def seconds_per_call(job: Job, duration: float = SLICE) -> float:
    """The mean over one slice, after a tenth of it has warmed the caches and woken the threads."""

    def run_for(seconds: float, batch: int) -> float:
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds or not calls:
            for _ in range(batch):
                job()
            calls += batch
        return elapsed / calls

    estimate = run_for(duration / 10, 1)
    return run_for(duration, max(1, int(duration / 20 / estimate)))


def quickest(trials: Iterable[tuple[str, Job]], duration: float) -> str:
    """The name of the job with the best time. A name may come several times."""
    return min((seconds_per_call(job, duration), name) for name, job in trials)[1]


def serve(pipe: Connection) -> None:
    faulthandler.enable()
    cleanup = ExitStack()
    while True:
        request = pipe.recv()
        if request is not None:
            cleanup.close()
            prepare, arguments = request
            note, job = prepare(cleanup, *arguments)
        pipe.send(seconds_per_call(job) if request is None else note)


class Worker:
    """A process that holds one job at a time."""

    def __init__(self, **environment: str) -> None:
        context, before = multiprocessing.get_context("spawn"), dict(os.environ)
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs,))
        self.job = "no job"
        os.environ.update(environment)
        self.process.start()
        theirs.close()
        os.environ.clear()
        os.environ.update(before)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()

    def load(self, prepare: Callable[..., tuple[Any, Job]], *arguments: object) -> Any:
        """Calls `prepare(cleanup, *arguments)` there, keeps its job, and returns its note."""
        self.job = f"{prepare.__name__}{arguments}"
        return self._ask((prepare, arguments))

    def take_turn(self) -> float:
        return float(self._ask(None))

    def _ask(self, request: object) -> Any:
        assert self.process.pid is not None
        os.kill(self.process.pid, signal.SIGCONT)
        try:
            self.pipe.send(request)
            answer = self.pipe.recv()
        except (ConnectionError, EOFError):
            self.process.join()
            raise RuntimeError(f"{self.job} ended with code {self.process.exitcode}") from None
        os.kill(self.process.pid, signal.SIGSTOP)
        return answer


class Program:
    """A worker in another language. It reads a number of calls, and prints their seconds."""

    def __init__(self, command: Sequence[str], threads: int) -> None:
        env, pipe = {**os.environ, "TANNIN_NUM_THREADS": str(threads)}, subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, text=True)
        self._seconds(1)
        calls = 1
        while (elapsed := self._seconds(calls)) < PROGRAM_SLICE / 4:
            calls *= 2
        self.calls = max(1, round(calls * PROGRAM_SLICE / elapsed))
        self.process.send_signal(signal.SIGSTOP)

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def take_turn(self) -> float:
        self.process.send_signal(signal.SIGCONT)
        self._seconds(-(-self.calls // 10))
        elapsed = self._seconds(self.calls)
        self.process.send_signal(signal.SIGSTOP)
        return elapsed / self.calls

    def _seconds(self, calls: int) -> float:
        assert self.process.stdin and self.process.stdout
        print(calls, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


def worker(threads: int, **environment: str) -> Worker:
    names = ("TANNIN_NUM_THREADS", "RAYON_NUM_THREADS")
    return Worker(OPENBLAS_NUM_THREADS="1", **dict.fromkeys(names, str(threads)), **environment)


def race(workers: Sequence[Worker | Program], rounds: int) -> list[list[float]]:
    """Each worker's seconds per call, round by round. The order of the turns rotates."""
    times: list[list[float]] = [[] for _ in workers]
    for first in range(rounds):
        for offset in range(len(workers)):
            index = (first + offset) % len(workers)
            times[index].append(workers[index].take_turn())
    return times


def ratio(theirs: Sequence[float], ours: Sequence[float]) -> float:
    """How many times faster we are: the median over the rounds, so that drift cancels."""
    return statistics.median(a / b for a, b in zip(theirs, ours, strict=True))
