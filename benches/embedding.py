"""Times MiniLM from text to vectors, beside ONNX Runtime, OpenVINO and CTranslate2.

It exits with 1 if a target is missed. Run it with `make bench`, on an otherwise idle machine.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import NamedTuple

import numpy as np

import embedding_peers
from contenders import THREADS
from embedding_peers import MODEL, Work
from problem import Floats
from report import Suite, Target, main, row, table
from turns import Program, Worker, race, ratio, worker

HERE = Path(__file__).resolve().parent
RUBY = ["ruby", f"-I{HERE.parent}/bindings/ruby/lib", f"{HERE}/embedding_jobs.rb"]
TARGETS = {"float32": 1.2, "int8": 1.25}
LEAST_COSINE = 0.998


class Corpus(NamedTuple):
    paragraphs: int


def paragraphs(count: int) -> list[str]:
    """A sample of the prose in Python's own manual."""
    blocks = {" ".join(block.split()) for page in topics.values() for block in page.split("\n\n")}
    prose = [text for text in sorted(blocks) if text[:1].isupper() and text.endswith(".")]
    return random.Random(0).sample([text for text in prose if text.count(" ") >= 15], count)


def tannin(stack: ExitStack, precision: str, work: Work) -> tuple[Program, Floats]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (folder / "work.json").write_text(json.dumps(work._asdict()))
    program = stack.enter_context(Program([*RUBY, MODEL, precision, str(folder)], THREADS))
    return program, np.load(folder / "vectors.npy")


def least_cosine(precision: str, vectors: Floats, exact: Floats) -> float:
    """All vectors have length 1. Only those of int8 may be off, and not by nonsense."""
    np.testing.assert_allclose(vectors, exact, atol=1e-4 if precision == "float32" else 0.1)
    return float((vectors * exact).sum(1).min())


def compare(title: str, work: Work, workers: dict[str, Worker], rounds: int) -> list[Target]:
    targets, exact = [], None
    for precision, bound in TARGETS.items():
        names = [name for name in workers if precision in embedding_peers.PEERS[name][1]]
        notes = [workers[n].load(embedding_peers.fastest_way, n, precision, work) for n in names]
        exact = notes[0][1] if exact is None else exact
        with ExitStack() as stack:
            program, vectors = tannin(stack, precision, work)
            notes.insert(0, ("packed", vectors))
            cosines = [least_cosine(precision, own, exact) for _, own in notes]
            times = race([program, *(workers[name] for name in names)], rounds)
        speedups = [ratio(own, times[0]) for own in times]
        for at, name in enumerate(["Tannin", *names]):
            each = 1e3 * median(times[at]) / (len(work.texts) if work.singly else 1)
            cells = notes[at][0], f"{each:.2f}", f"{cosines[at]:.4f}", f"{speedups[at]:.2f}x"
            row(title, precision, name, *cells)
        measure = f"MiniLM in {precision} on {title}"
        targets.append(Target(f"{measure}, against the best peer", min(speedups[1:]), bound))
        if precision == "int8":
            loss, most = 1e3 * (1 - cosines[0]), round(1e3 * (1 - LEAST_COSINE))
            targets.append(Target(f"{measure}, one less the least cosine", loss, most, "e-3", True))
    return targets


def embedding_speed(corpora: Sequence[Corpus], rounds: int) -> list[Target]:
    columns = "Weights", "Engine", "Its best way", "ms", "Least cosine", "Tannin's speed-up"
    table("MiniLM, from text to vectors", "Input", *columns)
    targets = []
    with ExitStack() as stack:
        workers = {name: stack.enter_context(worker(THREADS)) for name in embedding_peers.PEERS}
        with worker(THREADS) as converter:
            if failure := converter.load(embedding_peers.prepare):
                row(f"SKIPPED: {failure}")
                return []
        for (count,) in corpora:
            texts = paragraphs(count)
            queries = [" ".join(text.split()[: 3 + at % 6]) for at, text in enumerate(texts[:12])]
            targets += compare(f"{count} paragraphs", Work(texts, False), workers, -(-rounds // 8))
            targets += compare("a short query", Work(queries, True), workers, -(-rounds // 3))
    return targets


def embedding_start(_: Sequence[Corpus], rounds: int) -> list[Target]:
    table("MiniLM, from its name to a first vector, in a new process", "Median, ms", "Worst, ms")
    env = {**os.environ, "TANNIN_NUM_THREADS": str(THREADS)}
    # This run fetches the model if need be.
    if subprocess.run([*RUBY, MODEL], env=env, stdout=subprocess.DEVNULL).returncode:
        row("SKIPPED: the model could not be loaded")
        return []
    runs = range(-(-rounds // 4))
    times = [1e3 * float(subprocess.check_output([*RUBY, MODEL], env=env)) for _ in runs]
    row(f"{median(times):.0f}", f"{max(times):.0f}")
    return [Target("A cached MiniLM, loaded and answering", median(times), 150, " ms", True)]


SUITE = Suite("embedding", (embedding_speed, embedding_start), "corpora", [Corpus(96)], Corpus)

if __name__ == "__main__":
    sys.exit(main(__doc__, SUITE))
