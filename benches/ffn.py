"""Times the FFN block beside ggml, ONNX Runtime and PyTorch, and prints Markdown tables.

It exits with 1 if a target is missed. Run it with `make bench`, on an otherwise idle machine.
"""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import geometric_mean, median

import contenders
import jobs
from contenders import THREADS
from problem import Shape
from report import Suite, Target, main, microseconds, row, table
from turns import race, ratio, worker

SHAPES = [
    Shape(8, 16, 32),
    Shape(32, 64, 256),
    Shape(1, 768, 3072),
    Shape(8, 768, 3072),
    Shape(128, 384, 1024),
    Shape(128, 768, 3072),
    Shape(37, 200, 760),
    Shape(3, 333, 1001),
]
# Very wide, very tall, ragged and beyond the caches: a guard against tuning to the shapes above.
OTHER_SHAPES = [
    Shape(1, 64, 256),
    Shape(5, 96, 300),
    Shape(100, 50, 130),
    Shape(2, 512, 2048),
    Shape(16, 256, 1024),
    Shape(4, 1024, 4096),
    Shape(1, 2048, 8192),
    Shape(77, 1000, 1000),
    Shape(1024, 128, 512),
    Shape(512, 512, 2048),
    Shape(256, 1024, 4096),
]
LARGE = Shape(128, 768, 3072)
# A shape's rounds are spread over this many passes, since a machine's moods last for seconds.
SWEEPS = 5
PEERS: dict[str, contenders.Contender] = {
    "ggml": contenders.ggml,
    "ONNX Runtime": contenders.onnx_runtime,
    "PyTorch": contenders.pytorch,
}


def compare(
    title: str,
    rivals: dict[str, contenders.Contender],
    shapes: Sequence[Shape],
    rounds: int,
    rewrite: bool = False,
) -> list[list[float]]:
    """Prints a table, and returns our ratio to each rival, shape by shape."""
    table(title, "Shape", "Tannin, µs", *rivals)
    everyone = [contenders.tannin, *rivals.values()]
    times: list[list[list[float]]] = [[[] for _ in everyone] for _ in shapes]
    with ExitStack() as stack:
        workers = [stack.enter_context(worker(THREADS)) for _ in everyone]
        ways = [
            [
                w.load(jobs.fastest_way, c, shape, rewrite)
                for w, c in zip(workers, everyone, strict=True)
            ]
            for shape in shapes
        ]
        for _ in range(SWEEPS):
            for shape, chosen, so_far in zip(shapes, ways, times, strict=True):
                for w, c, way in zip(workers, everyone, chosen, strict=True):
                    w.load(jobs.named_way, c, shape, rewrite, way)
                for series, more in zip(so_far, race(workers, -(-rounds // SWEEPS)), strict=True):
                    series += more

    ratios = [[ratio(each, ours) for each in theirs] for ours, *theirs in times]
    for shape, (ours, *_), values, chosen in zip(shapes, times, ratios, ways, strict=True):
        cells = (f"{value:.2f}x ({way})" for value, way in zip(values, chosen[1:], strict=True))
        row(shape, microseconds(ours), *cells)
    return ratios


def inference(shapes: Sequence[Shape], rounds: int) -> list[Target]:
    ratios = compare("Write h, compute, read out", PEERS, shapes, rounds)
    against_best = [min(each) for each in ratios]
    return [
        Target("Geometric mean against ggml", geometric_mean(each[0] for each in ratios), 1.7),
        Target("Geometric mean against the best peer", geometric_mean(against_best), 1.35),
        Target("Worst shape against the best peer", min(against_best), 1.0),
    ]


def other_shapes(_: Sequence[Shape], rounds: int) -> list[Target]:
    against_best = [min(each) for each in compare("Other shapes", PEERS, OTHER_SHAPES, rounds)]
    print(f"\nGeometric mean against the best peer: {geometric_mean(against_best):.2f}x")
    return [Target("Worst of the other shapes against the best peer", min(against_best), 1.0)]


def rewrite(shapes: Sequence[Shape], rounds: int) -> list[Target]:
    title = "New weights before every call"
    ratios = compare(title, {"ggml": contenders.ggml}, shapes, rounds, rewrite=True)
    return [Target(f"{title}, against ggml", geometric_mean(each[0] for each in ratios), 1.2)]


def peak(_: Sequence[Shape], rounds: int) -> list[Target]:
    with worker(1) as block, worker(1) as loop:
        block.load(jobs.fastest_way, contenders.tannin, LARGE, False)
        operations = loop.load(jobs.multiply_adds)
        ours, best = race([block, loop], SWEEPS * rounds)
    table("One thread", "FMA peak, GFLOP/s", f"Tannin at {LARGE}, GFLOP/s")
    row(f"{operations / median(best) / 1e9:.1f}", f"{LARGE.flops / median(ours) / 1e9:.1f}")
    share = 100 * ratio(best, ours) * LARGE.flops / operations
    return [Target(f"{LARGE} on one thread, share of FMA peak", share, 75, "%")]


def memory(_: Sequence[Shape], __: int) -> list[Target]:
    if sys.platform != "linux":
        print("\nSkipped: resident memory is measured on Linux only.")
        return []
    with worker(THREADS) as fresh:
        grown = fresh.load(jobs.resident_growth, LARGE)
    t, d_model, d_ff = LARGE
    needed = 4 * 2 * (d_model * d_ff + t * (d_model + d_ff))
    table(f"Memory at {LARGE}", "Weights, input and pins, MB", "Resident, MB")
    row(f"{needed / 1e6:.2f}", f"{grown / 1e6:.2f}")
    excess = 100 * (grown / needed - 1)
    return [Target("Resident memory beyond weights, input and pins", excess, 10, "%", True)]


def manners(shapes: Sequence[Shape], rounds: int) -> list[Target]:
    """What the pool costs a host that has no core for it, or no work."""
    if sys.platform != "linux":
        print("\nSkipped: pinning to one core needs Linux.")
        return []
    slowdowns = []
    with worker(1) as one, worker(8) as eight, worker(THREADS) as idle:
        for shape in shapes:
            for pinned in (one, eight):
                pinned.load(jobs.on_one_core, shape)
            slowdowns.append(ratio(*race([eight, one], rounds)))
        spent = 1e3 * idle.load(jobs.idle_time, LARGE)
    return [
        Target("8 threads against 1 on one core, worst time", max(slowdowns), 2, "x", True),
        Target("CPU time in 500 ms of idleness", spent, 25, " ms", True),
    ]


def libraries(shapes: Sequence[Shape], rounds: int) -> list[Target]:
    """The libraries that our GEMM and our pool have to beat, to earn their place."""
    ratios = compare("Our GEMM against rten-gemm", {"rten-gemm": contenders.rten}, shapes, rounds)
    table("Our pool against rayon", "100 steps of 16 units", "Tannin, µs", "rayon")
    against_rayon = []
    with worker(THREADS) as pool, worker(THREADS) as rayon:
        for size in (200, 2_000):
            pool.load(jobs.parallel_steps, "pool", size)
            rayon.load(jobs.parallel_steps, "rayon", size)
            ours, theirs = race([pool, rayon], rounds)
            against_rayon.append(ratio(theirs, ours))
            row(f"{12 * size:,} FMAs a unit", microseconds(ours), f"{against_rayon[-1]:.2f}x")
    return [
        Target("Geometric mean against rten-gemm", geometric_mean(r[0] for r in ratios), 1.0),
        Target("Geometric mean against rayon", geometric_mean(against_rayon), 1.0),
    ]


PARTS = inference, other_shapes, rewrite, peak, memory, manners, libraries
SUITE = Suite("ffn", PARTS, "shapes", SHAPES, Shape)

if __name__ == "__main__":
    sys.exit(main(__doc__, SUITE))
