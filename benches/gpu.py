"""Times work on the first GPU of each kind beside PyTorch, and prints Markdown tables.

PyTorch runs eagerly, and on CUDA also replayed as a graph. It has no Vulkan, so there it uses
whatever it has. Every call waits for its result, and every result is checked. It exits with 1 if a
case fails, or a target is missed. The targets were set for CUDA on an H100.
"""

import argparse
import functools
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from statistics import median
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import llama_pytorch
import llama_tannin
import training
import training_pytorch
import training_tannin
from llama import SMOLLM2, TYPES, WIDE, Llama, Size
from problem import Floats, Problem, Shape
from report import microseconds, row, table
from session import Session
from training_jobs import CHECKED_STEPS
from training_tasks import Images, Learner, Text
from turns import Job, ratio, seconds_per_call

Case = TypeVar("Case")


class Decoder(NamedTuple):
    name: str
    size: Size
    dtype: str
    context: int


class Cases(NamedTuple):
    """Each case has its target, or None: times PyTorch's eager speed, or a share of bandwidth."""

    shapes: dict[Shape, float | None]
    learners: dict[Learner, float | None]
    decoders: dict[Decoder, float | None]


GPT2 = Text(vocabulary=50304, d_model=768, d_ff=3072, heads=12, layers=12, t=512, batch=8)
TINY = Size(layers=2, vocabulary=512, d_model=256, d_ff=512, heads=4, kv_heads=2)
CASES = {
    ("real", "main"): Cases(
        {Shape(8, 768, 3072): 2.0, Shape(2048, 4096, 16384): 1.0},
        {training.LARGE: 1.2},
        {Decoder("Wide", WIDE, dtype, 256): 60 for dtype in TYPES},
    ),
    ("real", "other"): Cases(
        dict.fromkeys([Shape(1, 2048, 8192), Shape(37, 200, 760), Shape(512, 1024, 4096)]),
        dict.fromkeys([training.SMALL, training.OTHER_TEXTS[0], training.IMAGES[1], GPT2]),
        dict.fromkeys(
            [
                Decoder("SmolLM2", SMOLLM2, "f16", 256),
                Decoder("SmolLM2", SMOLLM2, "q8_0", 256),
                Decoder("Wide", WIDE, "f16", 4096),
            ]
        ),
    ),
    ("small", "main"): Cases(
        {Shape(8, 64, 256): None},
        {training.SMALL: None},
        {Decoder("Tiny", TINY, dtype, 20): None for dtype in TYPES},
    ),
    ("small", "other"): Cases({Shape(37, 200, 760): None}, {Images(8, 3, 4, 10, 2): None}, {}),
}
KINDS = "cuda", "metal", "vulkan"
PEER = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
HAS_GRAPHS = PEER == "cuda"


class Result(NamedTuple):
    cells: Sequence[str]
    value: float  # What a target is for.
    unit: str = "x"


def check(found: Floats, expected: Floats, bound: float) -> None:
    """By the norm, since among millions of long sums a few are unlucky."""
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    if not error < bound:
        raise ArithmeticError(f"a result is off by {error:.1e}, and the bound is {bound:.0e}")


def race(jobs: Sequence[Job], rounds: int) -> list[list[float]]:
    """None spins between calls, so they can take their turns in one process."""
    times = [[seconds_per_call(job) for job in jobs] for _ in range(rounds)]
    return [list(own) for own in zip(*times, strict=True)]


def captured(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        work()
    with torch.cuda.graph(graph):
        result = work()

    # The graph has only the addresses of the tensors that `work` keeps alive.
    def replay(_: object = work) -> Tensor:
        graph.replay()
        return result

    return replay


def finished(work: Callable[[], Tensor]) -> Job:
    def job() -> None:
        work()
        if PEER != "cpu":
            torch.accelerator.synchronize()

    return job


def times_and_ratios(times: Sequence[Sequence[float]]) -> list[str]:
    """Three cells, of which those of absent peers are empty."""
    ours, *theirs = times
    return [microseconds(ours), *(f"{ratio(each, ours):.2f}x" for each in theirs), "", ""][:3]


def ffn_jobs(gpu: str, problem: Problem, cleanup: ExitStack) -> list[Job]:
    """All tensors stay on the device."""
    arrays = problem.h, *problem.weights[0]
    on_device = [torch.from_numpy(x).to(PEER) for x in arrays]

    def block(h: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
        return functional.linear(functional.gelu(functional.linear(h, w1), approximate="tanh"), w2)

    s = Session(cleanup, gpu)
    h, w1, w2 = map(s.weight, arrays)
    pre = s.op("matmul", w1, h)
    hidden = s.op("gelu", pre)
    s.check(s.lib.tnn_set_output(pre) or s.lib.tnn_set_output(hidden))
    compute_and_read = s.replay(s.op("matmul", w2, hidden), problem.h.shape)
    # Metal has no float64.
    exact = block(*(x.to(PEER if HAS_GRAPHS else "cpu").double() for x in on_device))
    expected = exact.float().cpu().numpy()
    # Launched, recorded, and replayed.
    for _ in range(3):
        check(compute_and_read(), expected, 1e-5)
    eager, run = functools.partial(block, *on_device), s.runner()
    peers: list[Callable[[], Tensor]] = [eager, captured(eager)] if HAS_GRAPHS else [eager]
    return [lambda: s.check(run()), *map(finished, peers)]


@torch.no_grad()
def ffn(gpu: str, shape: Shape, rounds: int) -> Result:
    with ExitStack() as cleanup:
        times = race(ffn_jobs(gpu, Problem(shape), cleanup), rounds)
    return Result(times_and_ratios(times), ratio(times[1], times[0]))


def train(gpu: str, task: Learner, rounds: int) -> Result:
    with ExitStack() as cleanup:
        # By default cuDNN rounds a convolution's operands to TF32.
        cleanup.enter_context(torch.backends.cudnn.flags(True, True, allow_tf32=False))
        steps = [
            training_tannin.trainer(task, cleanup, gpu),
            training_pytorch.trainer(task, cleanup, PEER),
        ]
        found, expected = ([step() for _ in range(CHECKED_STEPS)] for step in steps)
        check(np.array(found), np.array(expected), 1e-4)
        if HAS_GRAPHS:
            steps.append(training_pytorch.trainer(task, cleanup, PEER, captured))
        times = race(steps, rounds)
    return Result(times_and_ratios(times), ratio(times[1], times[0]))


@functools.cache
def bandwidth() -> float:
    """Bytes a second, read and written, in a large copy by PyTorch."""
    source, target = (torch.rand(1 << 29 if HAS_GRAPHS else 1 << 26, device=PEER) for _ in range(2))
    (times,) = race([finished(lambda: target.copy_(source))], 5)
    return 2 * source.nbytes / median(times)


@torch.no_grad()
def decode(gpu: str, case: Decoder, rounds: int) -> Result:
    """The prefill, and then a token. Only float16 weights have a peer."""

    def fetched(step: Callable[[], Tensor]) -> Callable[[], Floats]:
        return lambda: step().cpu().numpy()

    model, context = Llama(case.size, case.dtype), case.context
    expected = fetched(llama_pytorch.steps(model, torch.float32, PEER, context)[0])()
    with ExitStack() as cleanup:
        stages = [[step] for step in llama_tannin.steps(cleanup, model, gpu, context)]
        if case.dtype == "f16":
            peers = llama_pytorch.steps(model, torch.float16, PEER, context)
            for stage, step in zip(stages, peers, strict=True):
                stage += map(fetched, [step, captured(step)] if HAS_GRAPHS else [step])
        # CUDA rounds the activations of a quantized product to eight bits.
        own_bound = 5e-2 if gpu == "cuda" and case.dtype != "f16" else 2e-3
        for ours, *theirs in stages:
            check(ours(), expected, own_bound)
            for peer in theirs:
                check(peer(), expected, 5e-2)
        prefill, token = (race(stage, rounds) for stage in stages)
    speed = model.weight_bytes / median(token[0])
    share = 100 * speed / bandwidth()
    use = f"{speed / 1e9:,.1f} GB/s, {share:.0f}% of a copy's {bandwidth() / 1e9:,.0f}"
    return Result([*times_and_ratios(prefill), *times_and_ratios(token), use], share, "%")


def run_cases(gpu: str, cases: Cases, rounds: int) -> bool:
    """A row is whole when it is printed, verdict and all, since the run may be cut off."""

    def run_table(
        title: str,
        columns: Sequence[str],
        bounds: dict[Case, float | None],
        measure: Callable[[str, Case, int], Result],
        name: Callable[[Case], object],
    ) -> Iterable[bool]:
        if bounds:
            table(f"{title}, on {gpu}, against PyTorch on {PEER}", *columns, "Target")
        for case, bound in bounds.items():
            try:
                cells, value, unit = measure(gpu, case, rounds)
            except Exception:
                row(name(case), f"FAILED: {traceback.format_exc(-1)}".replace("\n", " ")[:600])
                yield False
                continue
            verdict = "" if bound is None else "Only for CUDA, against PyTorch on CUDA"
            if bound is not None and gpu == PEER == "cuda":
                verdict = f"{bound:g}{unit}: {'met' if value >= bound else 'MISSED'}"
                yield value >= bound
            row(name(case), *cells, verdict)

    def decoder(case: Decoder) -> str:
        return f"{case.name}, {case.dtype}, {case.context} tokens"

    peers = "To eager", "To a graph"
    times = "Tannin, µs", *peers
    stages = "Model", "Prefill, µs", *peers, "Token, µs", *peers, "Weights read"
    verdicts = [
        *run_table("The FFN block in float32", ["Shape", *times], cases.shapes, ffn, str),
        *run_table("A training step in float32", ["Model", *times], cases.learners, train, str),
        *run_table("Decoders", stages, cases.decoders, decode, decoder),
    ]
    return all(verdicts)


def opens(kind: str) -> bool:
    try:
        with ExitStack() as cleanup:
            Session(cleanup, kind)
    except RuntimeError as error:
        print(f"\nSKIPPED: {kind}, since {error}.", flush=True)
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--gpus", nargs="+", choices=KINDS, help="those that are absent are skipped"
    )
    parser.add_argument("--cases", nargs="+", choices=["main", "other"], default=["main", "other"])
    parser.add_argument("--sizes", choices=["real", "small"], default="real")
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()

    gpus = [*filter(opens, options.gpus or KINDS)]
    if not gpus:
        return 0 if options.gpus else 1
    print(f"\nPyTorch is {torch.__version__}. A ratio is its time over Tannin's.", flush=True)
    if "cuda" in gpus and PEER != "cuda":
        print("\nSKIPPED: CUDA's targets, since this PyTorch does not run on CUDA.", flush=True)
    chosen = [CASES[options.sizes, name] for name in options.cases]
    verdicts = [run_cases(gpu, cases, options.rounds) for cases in chosen for gpu in gpus]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
