"""Times Tannin::LLM, alone and beside llama.cpp, and prints Markdown tables.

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
from typing import Any, NamedTuple

import numpy as np

from contenders import THREADS
from problem import Floats
from report import Suite, Target, main, row, table
from turns import Program, race, ratio

ROOT = Path(__file__).resolve().parent.parent
RUBY = ["ruby", f"-I{ROOT}/bindings/ruby/lib"]
JOBS = [*RUBY, f"{ROOT}/benches/models_jobs.rb"]
# Decoding goes round the positions that follow the prompt.
PROMPT, TOKENS, WIDE_PROMPT, LONG_PROMPT = 128, 32, 256, 4096
WAYS = [["flash", "repack"], ["repack"], ["flash"], []]
DECODING_TARGETS = {"q8_0": 1.05, "q4_0": 1.05, "f16": 1.05}
# In percent of the speed at which the file's bytes can merely be read.
SHARE_TARGETS = {"wide_q8_0": 90, "wide_q4_k_m": 80, "q8_0": 88, "q4_0": 75}
PROMPT_TARGETS = {"wide_q8_0": 2.2, "wide_q4_k_m": 1.8, "f32": 1.3}
PROMPT_TARGETS |= dict.fromkeys(("q8_0", "q4_0", "q4_k_m"), 1.0)
LONG_TARGETS = {"decoding": 1.3, "prompt": 1.6}


def peer(name: str) -> Path:
    return Path(os.environ["TANNIN_PEERS"], name)


class File(NamedTuple):
    """One of the GGUF files that setup.sh makes, of SmolLM2-135M-Instruct or the wide model."""

    type: str

    @property
    def path(self) -> Path:
        return peer(f"smollm2/{self.type}.gguf")

    @property
    def is_wide(self) -> bool:
        return self.type.startswith("wide")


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


def tannin(stack: ExitStack, job: str, file: File, length: int = PROMPT) -> tuple[Program, Floats]:
    return stack.enter_context(started([*JOBS, job, file.path], length, TOKENS))


def llama_cpp(
    stack: ExitStack, job: str, file: File, ours: Floats | None, length: int = PROMPT
) -> dict[str, Program]:
    """Each of its ways, checked against our logits. Only quantized weights can be repacked."""
    programs = {}
    quantized = WAYS[:2] if file.is_wide or length == LONG_PROMPT else WAYS
    for way in quantized if "q" in file.type else WAYS[2:]:
        command = [peer("models_llama"), job, file.path]
        program, logits = stack.enter_context(started(command, length, TOKENS, THREADS, *way))
        # Both round the activations that meet quantized weights, each in its own way.
        is_close = ours is None or np.corrcoef(ours, logits)[0, 1] > 0.99
        assert is_close, f"the logits of {file.type} differ"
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
    table(f"Tokens a second after a prompt of {PROMPT}", "File", *columns)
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
        if bound := SHARE_TARGETS.get(file.type):
            measure = f"Decoding in {file.type}, share of the memory's speed"
            targets.append(Target(measure, 100 * ratio(read, ours), bound, "%"))
    return targets


def prompt(files: Sequence[File], rounds: int) -> list[Target]:
    columns = "File", "Tokens", "Tannin", "llama.cpp", "Its best way", "Speed-up"
    table("Tokens a second of a prompt", *columns)
    targets = []
    for file in present(files):
        length = WIDE_PROMPT if file.is_wide else PROMPT
        with ExitStack() as stack:
            program, logits = tannin(stack, "prompt", file, length)
            way, rival = fastest(llama_cpp(stack, "prompt", file, logits, length), 3)
            ours, theirs = race([program, rival], -(-rounds // 4))
        speedup = ratio(theirs, ours)
        speeds = (f"{length / median(t):,.0f}" for t in (ours, theirs))
        row(file.type, length, *speeds, way, f"{speedup:.2f}x")
        if bound := PROMPT_TARGETS.get(file.type):
            targets.append(Target(f"A prompt in {file.type}, against llama.cpp", speedup, bound))
    return targets


def bfloat16(_: Sequence[File], rounds: int) -> list[Target]:
    columns = "Work", "Tannin", "With TANNIN_CPU_BF16", "llama.cpp", "Speed-up, without and with"
    table("SmolLM2 in bf16, tokens a second", *columns)
    for file in present([File("bf16")]):
        for job, work, tokens in ("decoding", "Decoding", 1), ("prompt", "A prompt", PROMPT):
            with ExitStack() as stack:
                exact, logits = tannin(stack, job, file)
                command = ["env", "TANNIN_CPU_BF16=1", *JOBS, job, file.path]
                rounding, rounded = stack.enter_context(started(command, PROMPT, TOKENS))
                assert np.corrcoef(logits, rounded)[0, 1] > 0.999, "rounding has changed the logits"
                rival = fastest(llama_cpp(stack, job, file, logits), 3)[1]
                *ours, theirs = race([exact, rounding, rival], -(-rounds // 3))
            speeds = (f"{tokens / median(t):,.0f}" for t in (*ours, theirs))
            row(work, *speeds, ", ".join(f"{ratio(theirs, own):.2f}x" for own in ours))
    return []


def peak(status: str) -> float:
    """In MB, from Linux's account of a process. It counts the pages of mapped files too."""
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def peak_of(program: Program) -> float:
    return peak(Path(f"/proc/{program.process.pid}/status").read_text())


def peak_memory(files: Sequence[File], _rounds: int) -> list[Target]:
    columns = "File", "Its size", "Tannin, less Ruby", "llama.cpp", "llama.cpp, not repacked"
    table("SmolLM2, peak resident MB over loading, the prompt and decoding", *columns)
    if sys.platform != "linux":
        row("SKIPPED: it needs Linux")
        return []
    bare = ["ruby", "-e", "puts File.read('/proc/self/status')"]
    interpreter, shares = peak(subprocess.check_output(bare, text=True)), []
    for file in present([file for file in files if not file.is_wide]):
        with ExitStack() as stack:
            program, _ = tannin(stack, "peak_memory", file)
            race([program], 5)
            ours = peak_of(program) - interpreter
            rivals = llama_cpp(stack, "decoding", file, None)
            plain = rivals["flash"]
            theirs = peak_of(rivals.get("flash, repack", plain)), peak_of(plain)
        row(file.type, *(f"{mb:.0f}" for mb in (file.path.stat().st_size / 1e6, ours, *theirs)))
        shares.append(ours / theirs[0])
    measure = "Worst peak memory, against llama.cpp as it comes"
    return [Target(measure, max(shares), 1.1, "x", True)] if shares else []


def long_context(_: Sequence[File], rounds: int) -> list[Target]:
    columns = "Work", "Tannin", "llama.cpp", "Its best way", "Speed-up"
    table(f"SmolLM2 in q8_0, tokens a second at {LONG_PROMPT:,} of context", *columns)
    jobs = ("decoding", "Decoding", 1, 3), ("prompt", "A prompt", LONG_PROMPT, 10)
    targets = []
    for file in present([SMALL]):
        for job, work, tokens, cost in jobs:
            with ExitStack() as stack:
                program, logits = tannin(stack, job, file, LONG_PROMPT)
                way, rival = fastest(llama_cpp(stack, job, file, logits, LONG_PROMPT), 1)
                ours, theirs = race([program, rival], -(-rounds // cost))
            speedup = ratio(theirs, ours)
            speeds = (f"{tokens / median(t):,.0f}" for t in (ours, theirs))
            row(work, *speeds, way, f"{speedup:.2f}x")
            measure = f"{work} at {LONG_PROMPT:,} tokens, against llama.cpp"
            targets.append(Target(measure, speedup, LONG_TARGETS[job]))
    return targets


def measured(job: str, file: File, count: int) -> Any:
    """What a job reports, whose contenders take their turns within one process."""
    command = [*RUBY, f"{ROOT}/benches/models_serving.rb", job, str(file.path), str(count)]
    env = {**os.environ, "TANNIN_NUM_THREADS": str(THREADS)}
    return json.loads(subprocess.check_output(command, env=env))


def sampling(_: Sequence[File], rounds: int) -> list[Target]:
    columns = "Way", "ms a token", "Beyond the likeliest token"
    table("SmolLM2 in q8_0, the cost of choosing a token", *columns)
    targets, bounds = [], {"Sampling": 3, "Top-p with no top-k": 3, "A schema": 10}
    for file in present([SMALL]):
        ways = measured("sampling", file, rounds)
        for way, times in ways.items():
            share = 100 * (1 - ratio(ways["The likeliest token"], times))
            row(way, f"{1e3 * median(times):.2f}", f"{share:.1f}%")
            if bound := bounds.get(way):
                targets.append(Target(f"{way}, of a token's time", share, bound, "%", True))
    return targets


def second_turn(_: Sequence[File], rounds: int) -> list[Target]:
    table("SmolLM2 in q8_0, the wait for a first token", "Prompt", "Tokens", "Computed", "ms")
    for file in present([SMALL]):
        turns = measured("second_turn", file, -(-rounds // 8))
        for name, runs in turns.items():
            tokens, computed, seconds = map(median, zip(*runs, strict=True))
            row(name, tokens, computed, f"{1e3 * seconds:.0f}")
        second, alone = ([run[2] for run in runs] for runs in [*turns.values()][1:])
        measure = "A second turn's wait, against its new tokens alone"
        return [Target(measure, ratio(second, alone), 1.5, "x", True)]
    return []


def batching(_: Sequence[File], rounds: int) -> list[Target]:
    table("The wide model in q8_0, tokens a second", "One request", "Eight at once", "Speed-up")
    for file in present([WIDE]):
        one, eight = measured("batching", file, -(-rounds // 10))
        speedup = ratio(one, eight)
        row(*(f"{1 / median(t):.1f}" for t in (one, eight)), f"{speedup:.2f}x")
        return [Target("Eight requests at once, against one", speedup, 3)]
    return []


def flat_memory(_: Sequence[File], _rounds: int) -> list[Target]:
    title = "SmolLM2 in q8_0, resident MB on four threads, with a third of the requests cancelled"
    table(title, *(f"After {count:,}" for count in range(200, 1001, 200)))
    if sys.platform != "linux":
        row("SKIPPED: it needs Linux")
        return []
    for file in present([SMALL]):
        sizes = measured("flat_memory", file, 200)
        row(*(f"{size / 1e6:.0f}" for size in sizes))
        measure = "Most memory up to 1,000 requests, against that after 200"
        return [Target(measure, max(sizes) / sizes[0], 1.05, "x", True)]
    return []


SMALL, WIDE = File("q8_0"), File("wide_q8_0")
FILES = [WIDE, File("wide_q4_k_m"), SMALL, *map(File, ("q4_0", "q4_k_m", "f16", "f32"))]
PARTS = decoding, prompt, bfloat16, peak_memory, long_context
SERVING = sampling, second_turn, batching, flat_memory
SUITE = Models("models", PARTS + SERVING, "files", FILES, File)

if __name__ == "__main__":
    sys.exit(main(__doc__, SUITE))
