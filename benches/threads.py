"""Times work on the CPU at each power of two of threads and on all, and prints a Markdown table.

It is for machines with many cores, and has no targets. simulation.py is for those with few.
"""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import contenders
import jobs
import llama_tannin
import training
import training_jobs
from llama import SMOLLM2, WIDE, Llama, Size
from problem import Shape
from report import Suite, Target, main, microseconds, row, table
from turns import CORES, Job, race, ratio, worker


class Threads(NamedTuple):
    threads: int


def decoder(
    cleanup: ExitStack, size: Size, dtype: str, context: int, decodes: bool
) -> tuple[None, Job]:
    prefill, decode = llama_tannin.steps(cleanup, Llama(size, dtype), "cpu", context)
    prefill()
    return None, decode if decodes else prefill


def ffn(*shape: int) -> tuple[object, ...]:
    return contenders.tannin, Shape(*shape), False, "pinned"


WORK: list[tuple[str, Callable[..., tuple[object, Job]], tuple[object, ...]]] = [
    ("FFN (32, 64, 256)", jobs.named_way, ffn(32, 64, 256)),
    ("FFN (8, 768, 3072)", jobs.named_way, ffn(8, 768, 3072)),
    ("FFN (128, 768, 3072)", jobs.named_way, ffn(128, 768, 3072)),
    ("Training, 6 layers", training_jobs.steps, ("training_tannin", training.LARGE)),
    ("Training, tiny", training_jobs.steps, ("training_tannin", training.SMALL)),
    ("SmolLM2 in q8_0, a token", decoder, (SMOLLM2, "q8_0", 128, True)),
    ("SmolLM2 in q8_0, a prompt of 128", decoder, (SMOLLM2, "q8_0", 128, False)),
    ("Wide in q4_k, a token", decoder, (WIDE, "q4_k", 16, True)),
    ("Wide in q8_0, a prompt of 64", decoder, (WIDE, "q8_0", 64, False)),
]


def speed_up(counts: Sequence[Threads], rounds: int) -> list[Target]:
    table("Speed-up by threads", "Work", "One thread, µs", *(str(n) for (n,) in counts))
    with ExitStack() as stack:
        workers = [stack.enter_context(worker(n)) for (n,) in (Threads(1), *counts)]
        pool = stack.enter_context(ThreadPoolExecutor(len(workers)))
        for name, prepare, arguments in WORK:
            # Making the weights takes longer than the race.
            for loading in [pool.submit(each.load, prepare, *arguments) for each in workers]:
                loading.result()
            alone, *others = race(workers, rounds)
            row(name, microseconds(alone), *(f"{ratio(alone, times):.1f}x" for times in others))
    return []


if __name__ == "__main__":
    COUNTS = [Threads(n) for n in range(2, CORES + 1) if n.bit_count() == 1 or n == CORES]
    sys.exit(main(__doc__, Suite("threads", [speed_up], "threads", COUNTS, Threads)))
