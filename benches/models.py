"""Times the Ruby examples' models beside llama.cpp and ONNX Runtime, and prints Markdown tables.

It exits with 1 if a target is missed. Run it with `make bench`, on an otherwise idle machine.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

import models_onnx
from contenders import THREADS
from problem import Floats
from report import Suite, Target, main, row, table
from turns import Program, race, ratio, worker

ROOT = Path(__file__).resolve().parent.parent
RUBY = ["ruby", f"-I{ROOT}/bindings/ruby/lib"]
JOBS = [*RUBY, f"{ROOT}/benches/models_jobs.rb"]
# Decoding goes round the positions that follow the prompt.
PROMPT, TOKENS = 128, 32
WAYS = [["flash", "repack"], ["repack"], ["flash"], []]
DECODING_TARGETS = {"q8_0": 1.05, "q4_0": 1.05, "f16": 1.05}
PROMPT_TARGETS = {"q8_0": 1.0, "q4_0": 1.0, "q4_k_m": 1.0, "f32": 1.3}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def peer(name: str) -> Path:
    return Path(os.environ["TANNIN_PEERS"], name)


class File(NamedTuple):
    """One of the GGUF files of SmolLM2-135M-Instruct that setup.sh makes."""

    type: str

    @property
    def path(self) -> Path:
        return peer(f"smollm2/{self.type}.gguf")


class Models(Suite):
    def parse(self, text: str) -> File:
        return File(text.lower())


def present(files: Sequence[File]) -> Iterator[File]:
    for file in files:
        if file.path.exists():
            yield file
        else:
            row(file.type, f"SKIPPED: there is no {file.path}")


@contextmanager
def started(command: Sequence[object], *settings: object) -> Iterator[tuple[Program, Floats]]:
    """A program, and the result that it leaves in the file named before its settings."""
    with (
        tempfile.NamedTemporaryFile() as result,
        Program([*map(str, [*command, result.name, *settings])], THREADS) as program,
    ):
        yield program, np.fromfile(result.name, np.float32)


def tannin(stack: ExitStack, job: str, file: File) -> tuple[Program, Floats]:
    return stack.enter_context(started([*JOBS, job, file.path], PROMPT, TOKENS))


def llama_cpp(stack: ExitStack, job: str, file: File, ours: Floats) -> dict[str, Program]:
    """Each of its ways, checked against our logits. Only quantized weights can be repacked."""
    programs = {}
    for way in WAYS if file.type.startswith("q") else WAYS[2:]:
        command = [peer("models_llama"), job, file.path]
        program, logits = stack.enter_context(started(command, PROMPT, TOKENS, THREADS, *way))
        # Both round the activations that meet quantized weights, each in its own way.
        assert np.corrcoef(ours, logits)[0, 1] > 0.99, f"the logits of {file.type} differ"
        programs[", ".join(way) or "plain"] = program
    return programs


def fastest(programs: dict[str, Program], rounds: int) -> tuple[str, Program]:
    times = dict(zip(programs, race([*programs.values()], rounds), strict=True))
    return min(programs.items(), key=lambda way: median(times[way[0]]))


def reader(stack: ExitStack, size: int) -> Program:
    """The quickest way to read as many bytes from memory."""
    command = [*map(str, (peer("models_memory"), size, THREADS))]
    ways = {n: stack.enter_context(Program([*command, n], THREADS)) for n in ("1", "2", "4", "8")}
    return fastest(ways, 1)[1]


def decoding(files: Sequence[File], rounds: int) -> list[Target]:
    columns = "Tannin", "llama.cpp", "Its best way", "Speed-up", "Memory, GB/s", "Tannin's share"
    table(f"SmolLM2, tokens a second after a prompt of {PROMPT}", "File", *columns)
    targets = []
    for file in present(files):
        size = file.path.stat().st_size
        with ExitStack() as stack:
            program, logits = tannin(stack, "decoding", file)
            way, rival = fastest(llama_cpp(stack, "decoding", file, logits), 3)
            ours, theirs, read = race([program, rival, reader(stack, size)], -(-rounds // 3))
        speeds, speedup = (f"{1 / median(t):.0f}" for t in (ours, theirs)), ratio(theirs, ours)
        bandwidth = f"{size / median(read) / 1e9:.0f}", f"{ratio(read, ours):.0%}"
        row(file.type, *speeds, way, f"{speedup:.2f}x", *bandwidth)
        if bound := DECODING_TARGETS.get(file.type):
            targets.append(Target(f"Decoding in {file.type}, against llama.cpp", speedup, bound))
    return targets


def prompt(files: Sequence[File], rounds: int) -> list[Target]:
    columns = "File", "Tannin", "llama.cpp", "Its best way", "Speed-up"
    table(f"SmolLM2, tokens a second of a prompt of {PROMPT}", *columns)
    targets = []
    for file in present(files):
        with ExitStack() as stack:
            program, logits = tannin(stack, "prompt", file)
            way, rival = fastest(llama_cpp(stack, "prompt", file, logits), 3)
            ours, theirs = race([program, rival], -(-rounds // 4))
        speedup = ratio(theirs, ours)
        speeds = (f"{PROMPT / median(t):,.0f}" for t in (ours, theirs))
        row(file.type, *speeds, way, f"{speedup:.2f}x")
        if bound := PROMPT_TARGETS.get(file.type):
            targets.append(Target(f"A prompt in {file.type}, against llama.cpp", speedup, bound))
    return targets


def peak(status: str) -> float:
    """In MB, from Linux's account of a process. It counts the pages of mapped files too."""
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def peak_of(program: Program) -> float:
    return peak(Path(f"/proc/{program.process.pid}/status").read_text())


def peak_memory(files: Sequence[File], _: int) -> list[Target]:
    columns = "File", "Its size", "Tannin, less Ruby", "llama.cpp", "llama.cpp, not repacked"
    table("SmolLM2, peak resident MB over loading, the prompt and decoding", *columns)
    if sys.platform != "linux":
        row("SKIPPED: it needs Linux")
        return []
    bare = ["ruby", "-e", "puts File.read('/proc/self/status')"]
    interpreter, shares = peak(subprocess.check_output(bare, text=True)), []
    for file in present(files):
        with ExitStack() as stack:
            program, logits = tannin(stack, "decoding", file)
            race([program], 5)
            ours = peak_of(program) - interpreter
            rivals = llama_cpp(stack, "decoding", file, logits)
            plain = rivals["flash"]
            theirs = peak_of(rivals.get("flash, repack", plain)), peak_of(plain)
        row(file.type, *(f"{mb:.0f}" for mb in (file.path.stat().st_size / 1e6, ours, *theirs)))
        shares.append(ours / theirs[0])
    measure = "Worst peak memory, against llama.cpp as it comes"
    return [Target(measure, max(shares), 1.1, "x", True)] if shares else []


def fetch(model: str, name: str) -> str:
    """The path of a file in the hub's cache, or nothing if it cannot be had."""
    from huggingface_hub import hf_hub_download

    try:
        return str(hf_hub_download(model, name))
    except OSError:
        return ""


def embedding(_: Sequence[File], rounds: int) -> list[Target]:
    from tokenizers import Tokenizer

    columns = "Padded batch", "Tannin, ms", "ONNX Runtime, ms", "Its best way", "Speed-up"
    table("MiniLM, token ids to sentence vectors", *columns)
    graph = fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    vocabulary = fetch(MINILM, "tokenizer.json")
    if not (graph and vocabulary):
        row("SKIPPED: the model could not be fetched")
        return []
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.no_padding()
    sentences = (ROOT / "examples/ruby/data/sentences.txt").read_text("utf-8").splitlines()
    rows = [tokenizer.encode(sentence).ids for sentence in sentences]
    with ExitStack() as stack:
        command = [*JOBS, "embedding", MINILM]
        program, vectors = stack.enter_context(started(command, json.dumps(rows)))
        rival = stack.enter_context(worker(THREADS))
        way, expected = rival.load(models_onnx.fastest_way, graph, rows)
        np.testing.assert_allclose(vectors, expected.ravel(), atol=1e-5)
        ours, theirs = race([program, rival], rounds)
    times, speedup = (f"{1e3 * median(t):.1f}" for t in (ours, theirs)), ratio(theirs, ours)
    row([len(rows), max(map(len, rows))], *times, way, f"{speedup:.2f}x")
    return [Target(f"MiniLM on {len(rows)} sentences, against ONNX Runtime", speedup, 1.0)]


FILES = [*map(File, ("q8_0", "q4_0", "q4_k_m", "f16", "f32"))]
SUITE = Models("models", (decoding, prompt, peak_memory, embedding), "files", FILES, File)

if __name__ == "__main__":
    sys.exit(main(__doc__, SUITE))
