"""Times work on a CUDA device beside PyTorch, and prints Markdown tables.

PyTorch runs eagerly, and also replayed as a CUDA graph. Every call waits for its result.
It exits with 1 if a target is missed.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from statistics import median

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import llama_pytorch
import llama_tannin
import training
import training_pytorch
import training_tannin
from contenders import TOLERANCE
from llama import SMOLLM2, WIDE, Llama
from problem import Floats, Problem, Shape
from report import Suite, Target, main, microseconds, row, table
from session import Session
from training_jobs import CHECKED_STEPS
from training_tasks import Learner, Text
from turns import Job, ratio, seconds_per_call

FFN_BOUNDS = {Shape(8, 768, 3072): 2.0, Shape(2048, 4096, 16384): 1.0}
SHAPES = [*FFN_BOUNDS, Shape(1, 2048, 8192), Shape(37, 200, 760), Shape(512, 1024, 4096)]
GPT2 = Text(vocabulary=50304, d_model=768, d_ff=3072, heads=12, layers=12, t=512, batch=8)
LEARNERS: list[Learner] = [training.LARGE, training.SMALL, training.OTHER_TEXTS[0], GPT2]
DECODERS = [("Wide", WIDE, "f16 q8_0 q4_0 q4_k"), ("SmolLM2", SMOLLM2, "f16 q8_0")]
CONTEXT, LONG_CONTEXT = 256, 4096
PEERS = "PyTorch eager", "PyTorch's graph"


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

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def finished(work: Callable[[], Tensor]) -> Job:
    def job() -> None:
        work()
        torch.cuda.synchronize()

    return job


def times_and_ratios(times: Sequence[Sequence[float]]) -> list[str]:
    ours, *theirs = times
    return [microseconds(ours), *(f"{ratio(each, ours):.2f}x" for each in theirs)]


def ffn_jobs(problem: Problem, cleanup: ExitStack) -> list[Job]:
    """All tensors stay on the device."""
    arrays = problem.h, *problem.weights[0]
    on_device = [torch.from_numpy(x).cuda() for x in arrays]

    def block(h: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
        return functional.linear(functional.gelu(functional.linear(h, w1), approximate="tanh"), w2)

    s = Session(cleanup, "cuda")
    h, w1, w2 = map(s.weight, arrays)
    pre = s.op("matmul", w1, h)
    hidden = s.op("gelu", pre)
    s.check(s.lib.tnn_set_output(pre) or s.lib.tnn_set_output(hidden))
    compute_and_read = s.replay(s.op("matmul", w2, hidden), problem.h.shape)
    expected = block(*(x.double() for x in on_device)).cpu()
    for _ in range(3):
        np.testing.assert_allclose(compute_and_read(), expected, TOLERANCE, TOLERANCE)
    eager = functools.partial(block, *on_device)
    return [s.runner(), finished(eager), finished(captured(eager))]


@torch.no_grad()
def ffn(shapes: Sequence[Shape], rounds: int) -> list[Target]:
    table("The FFN block in float32", "Shape", "Tannin, µs", *PEERS)
    targets = []
    for shape in shapes:
        with ExitStack() as cleanup:
            ours, eager, _ = times = race(ffn_jobs(Problem(shape), cleanup), rounds)
        row(shape, *times_and_ratios(times))
        if shape in FFN_BOUNDS:
            name = f"FFN at {shape} against PyTorch eager"
            targets.append(Target(name, ratio(eager, ours), FFN_BOUNDS[shape]))
    return targets


def train(_: Sequence[Shape], rounds: int) -> list[Target]:
    table("A training step in float32", "Model", "Tannin, µs", *PEERS)
    ratios = {}
    for task in [*LEARNERS, training.IMAGES[1]]:
        with ExitStack() as cleanup:
            # By default cuDNN rounds a convolution's operands to TF32.
            cleanup.enter_context(torch.backends.cudnn.flags(True, True, allow_tf32=False))
            steps = [
                training_tannin.trainer(task, cleanup, "cuda"),
                training_pytorch.trainer(task, cleanup, "cuda"),
                training_pytorch.trainer(task, cleanup, "cuda", captured),
            ]
            found, expected = ([step() for _ in range(CHECKED_STEPS)] for step in steps[:2])
            np.testing.assert_allclose(found, expected, rtol=1e-4, err_msg=f"the losses of {task}")
            times = race(steps, rounds)
        row(tuple(task), *times_and_ratios(times))
        ratios[task] = ratio(times[1], times[0])
    return [Target("The first training step against PyTorch eager", ratios[training.LARGE], 1.2)]


def bandwidth() -> float:
    """Bytes a second, read and written, in a large copy on the device."""
    source, target = (torch.rand(1 << 29, device="cuda") for _ in range(2))
    (times,) = race([finished(lambda: target.copy_(source))], 5)
    return 2 * source.nbytes / median(times)


def decoder_times(model: Llama, context: int, rounds: int) -> list[list[list[float]]]:
    """Those of the prefill, and of decoding. Only float16 weights have a peer."""

    def fetched(step: Callable[[], Tensor]) -> Callable[[], Floats]:
        return lambda: step().cpu().numpy()

    expected = fetched(llama_pytorch.steps(model, torch.float32, "cuda", context)[0])()
    with ExitStack() as cleanup:
        stages = [[step] for step in llama_tannin.steps(cleanup, model, "cuda", context)]
        if model.dtype == "f16":
            peers = llama_pytorch.steps(model, torch.float16, "cuda", context)
            for stage, step in zip(stages, peers, strict=True):
                stage += fetched(step), fetched(captured(step))
        for ours, *theirs in stages:
            for call, bound in [(ours, 2e-3), *((peer, 3e-2) for peer in theirs)]:
                error = np.linalg.norm(call() - expected) / np.linalg.norm(expected)
                assert error < bound, f"the logits in {model.dtype} are off by {error}"
        return [race(stage, rounds) for stage in stages]


@torch.no_grad()
def decoders(_: Sequence[Shape], rounds: int) -> list[Target]:
    peak, targets = bandwidth(), []
    title = f"Decoders, where a copy moves {peak / 1e9:,.0f} GB/s"
    peers = "Eager", "Graph"
    table(title, "Model", "Context", "Prefill, µs", *peers, "Token, µs", *peers, "Bandwidth")
    for name, size, dtypes in DECODERS:
        for dtype in dtypes.split():
            model = Llama(size, dtype)
            for context in (CONTEXT, LONG_CONTEXT) if dtype == "f16" else (CONTEXT,):
                stages = decoder_times(model, context, rounds)
                share = 100 * model.weight_bytes / median(stages[1][0]) / peak
                cells = [cell for t in stages for cell in [*times_and_ratios(t), "", ""][:3]]
                row(f"{name}, {dtype}", context, *cells, f"{share:.0f}%")
                if (size, context) == (WIDE, CONTEXT):
                    targets.append(Target(f"Decoding in {dtype}, of bandwidth", share, 60, "%"))
    return targets


if __name__ == "__main__":
    sys.exit(main(__doc__, Suite("gpu", [ffn, train, decoders], "shapes", SHAPES, Shape)))
