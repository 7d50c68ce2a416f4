"""Times work on the first GPU of each kind beside PyTorch, and prints Markdown tables.

PyTorch runs eagerly, and on CUDA also replayed as a graph. It has no Vulkan, so there it uses
whatever it has. Every call waits for its result. It exits with 1 if a target for CUDA is missed.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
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

Part = Callable[[Sequence[Shape], int], list[Target]]

FFN_BOUNDS = {Shape(8, 768, 3072): 2.0, Shape(2048, 4096, 16384): 1.0}
SHAPES = [*FFN_BOUNDS, Shape(1, 2048, 8192), Shape(37, 200, 760), Shape(512, 1024, 4096)]
GPT2 = Text(vocabulary=50304, d_model=768, d_ff=3072, heads=12, layers=12, t=512, batch=8)
LEARNERS: list[Learner] = [training.LARGE, training.SMALL, training.OTHER_TEXTS[0], GPT2]
DECODERS = [("Wide", WIDE, "f16 q8_0 q4_0 q4_k"), ("SmolLM2", SMOLLM2, "f16 q8_0")]
CONTEXT, LONG_CONTEXT = 256, 4096
PEER = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
HAS_GRAPHS = PEER == "cuda"
PEERS = "PyTorch eager", "PyTorch's graph"


def titled(text: str, gpu: str) -> str:
    return f"{text}, on {gpu}, against PyTorch on {PEER}"


@functools.cache
def gpus() -> list[str]:
    found = []
    for kind in "cuda", "metal", "vulkan":
        with ExitStack() as cleanup, suppress(RuntimeError):
            Session(cleanup, kind)
            found.append(kind)
    if not found:
        with ExitStack() as cleanup:
            Session(cleanup, "gpu")  # Its error gives the reasons.
    return found


def on_each_gpu(part: Callable[[str, Sequence[Shape], int], list[Target]]) -> Part:
    """The targets were set for CUDA on an H100."""

    @functools.wraps(part)
    def run(shapes: Sequence[Shape], rounds: int) -> list[Target]:
        return {gpu: part(gpu, shapes, rounds) for gpu in gpus()}.get("cuda", [])

    return run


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
    expected = block(*(x.to(PEER if HAS_GRAPHS else "cpu").double() for x in on_device)).cpu()
    for _ in range(3):
        np.testing.assert_allclose(compute_and_read(), expected, TOLERANCE, TOLERANCE)
    eager = functools.partial(block, *on_device)
    return [s.runner(), finished(eager), *([finished(captured(eager))] if HAS_GRAPHS else [])]


@on_each_gpu
@torch.no_grad()
def ffn(gpu: str, shapes: Sequence[Shape], rounds: int) -> list[Target]:
    table(titled("The FFN block in float32", gpu), "Shape", "Tannin, µs", *PEERS)
    targets = []
    for shape in shapes:
        with ExitStack() as cleanup:
            ours, eager, *_ = times = race(ffn_jobs(gpu, Problem(shape), cleanup), rounds)
        row(shape, *times_and_ratios(times))
        if shape in FFN_BOUNDS:
            name = f"FFN at {shape} against PyTorch eager"
            targets.append(Target(name, ratio(eager, ours), FFN_BOUNDS[shape]))
    return targets


@on_each_gpu
def train(gpu: str, _: Sequence[Shape], rounds: int) -> list[Target]:
    table(titled("A training step in float32", gpu), "Model", "Tannin, µs", *PEERS)
    ratios = {}
    for task in [*LEARNERS, training.IMAGES[1]]:
        with ExitStack() as cleanup:
            # By default cuDNN rounds a convolution's operands to TF32.
            cleanup.enter_context(torch.backends.cudnn.flags(True, True, allow_tf32=False))
            steps = [
                training_tannin.trainer(task, cleanup, gpu),
                training_pytorch.trainer(task, cleanup, PEER),
            ]
            if HAS_GRAPHS:
                steps.append(training_pytorch.trainer(task, cleanup, PEER, captured))
            found, expected = ([step() for _ in range(CHECKED_STEPS)] for step in steps[:2])
            np.testing.assert_allclose(found, expected, rtol=1e-4, err_msg=f"the losses of {task}")
            times = race(steps, rounds)
        row(tuple(task), *times_and_ratios(times))
        ratios[task] = ratio(times[1], times[0])
    return [Target("The first training step against PyTorch eager", ratios[training.LARGE], 1.2)]


def bandwidth() -> float:
    """Bytes a second, read and written, in a large copy on the device."""
    source, target = (torch.rand(1 << 29 if HAS_GRAPHS else 1 << 26, device=PEER) for _ in range(2))
    (times,) = race([finished(lambda: target.copy_(source))], 5)
    return 2 * source.nbytes / median(times)


def decoder_times(gpu: str, model: Llama, context: int, rounds: int) -> list[list[list[float]]]:
    """Those of the prefill, and of decoding. Only float16 weights have a peer."""

    def fetched(step: Callable[[], Tensor]) -> Callable[[], Floats]:
        return lambda: step().cpu().numpy()

    expected = fetched(llama_pytorch.steps(model, torch.float32, PEER, context)[0])()
    with ExitStack() as cleanup:
        stages = [[step] for step in llama_tannin.steps(cleanup, model, gpu, context)]
        if model.dtype == "f16":
            peers = llama_pytorch.steps(model, torch.float16, PEER, context)
            for stage, step in zip(stages, peers, strict=True):
                stage += map(fetched, [step, captured(step)] if HAS_GRAPHS else [step])
        # CUDA rounds the activations of a quantized product to eight bits.
        own_bound = 3e-2 if gpu == "cuda" and model.dtype != "f16" else 2e-3
        for ours, *theirs in stages:
            for call, bound in [(ours, own_bound), *((peer, 3e-2) for peer in theirs)]:
                error = np.linalg.norm(call() - expected) / np.linalg.norm(expected)
                assert error < bound, f"the logits in {model.dtype} are off by {error}"
        return [race(stage, rounds) for stage in stages]


@on_each_gpu
@torch.no_grad()
def decoders(gpu: str, _: Sequence[Shape], rounds: int) -> list[Target]:
    peak, targets = bandwidth(), []
    title = f"{titled('Decoders', gpu)}, where a copy moves {peak / 1e9:,.0f} GB/s"
    peers = "Eager", "Graph"
    table(title, "Model", "Context", "Prefill, µs", *peers, "Token, µs", *peers, "Bandwidth")
    for name, size, dtypes in DECODERS:
        for dtype in dtypes.split():
            model = Llama(size, dtype)
            for context in (CONTEXT, LONG_CONTEXT) if dtype == "f16" else (CONTEXT,):
                stages = decoder_times(gpu, model, context, rounds)
                share = 100 * model.weight_bytes / median(stages[1][0]) / peak
                cells = [cell for t in stages for cell in times_and_ratios(t)]
                row(f"{name}, {dtype}", context, *cells, f"{share:.0f}%")
                if (size, context) == (WIDE, CONTEXT):
                    targets.append(Target(f"Decoding in {dtype}, of bandwidth", share, 60, "%"))
    return targets


if __name__ == "__main__":
    sys.exit(main(__doc__, Suite("gpu", [ffn, train, decoders], "shapes", SHAPES, Shape)))
