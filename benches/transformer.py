"""Times a whole transformer beside PyTorch and ONNX Runtime, and prints Markdown tables.

It exits with 1 if a target is missed. Run it with `make bench`, on an otherwise idle machine.
"""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import median

import model_jobs as jobs
from model import Config
from report import Suite, Target, main, microseconds, row, table
from session import BF16, F16, F32
from turns import CORES, Worker, race, ratio, worker

MODEL = Config(layers=6, vocabulary=4096, d_model=384, d_ff=1024, heads=6, t=128)
# Short and wide, long and narrow, and ragged: a guard against tuning to the model above.
OTHER_MODELS = [
    Config(2, 8192, 768, 3072, 12, 16),
    Config(4, 1024, 128, 512, 4, 1024),
    Config(3, 1001, 200, 760, 5, 77),
]
MODEL_COLUMN = "Layers, vocabulary, d_model, d_ff, heads, T"
PEERS = {"PyTorch": "model_pytorch", "ONNX Runtime": "model_onnx"}


def workers(stack: ExitStack, count: int) -> list[Worker]:
    return [stack.enter_context(worker(CORES)) for _ in range(count)]


def compare(title: str, configs: Sequence[Config], rounds: int) -> list[list[float]]:
    """Prints a table, and returns our ratio to each peer, model by model."""
    table(title, MODEL_COLUMN, "Tannin, µs", *PEERS)
    modules, ratios = ["model_tannin", *PEERS.values()], []
    with ExitStack() as stack:
        judge, *rivals = workers(stack, 1 + len(modules))
        for config in configs:
            logits = judge.load(jobs.expected_logits, config)
            ways = [
                w.load(jobs.fastest_way, m, config, logits)
                for w, m in zip(rivals, modules, strict=True)
            ]
            ours, *theirs = race(rivals, 2 * rounds)
            ratios.append([ratio(each, ours) for each in theirs])
            cells = (
                f"{value:.2f}x ({way})" for value, way in zip(ratios[-1], ways[1:], strict=True)
            )
            row(config, microseconds(ours), *cells)
    return ratios


def forward(configs: Sequence[Config], rounds: int) -> list[Target]:
    pytorch, onnx_runtime = map(
        min, zip(*compare("Token ids to logits", configs, rounds), strict=True)
    )
    return [
        Target("Transformer against PyTorch", pytorch, 1.3),
        Target("Transformer against ONNX Runtime", onnx_runtime, 1.0),
    ]


def other_models(_: Sequence[Config], rounds: int) -> list[Target]:
    compare("Other models", OTHER_MODELS, rounds)
    return []


def arena(configs: Sequence[Config], _: int) -> list[Target]:
    table("Temporaries, KiB", MODEL_COLUMN, "Arena", "Peak live", "Unplanned", "Kernels' scratch")
    excess = []
    with worker(CORES) as w:
        for config in [*configs, *OTHER_MODELS]:
            sizes = w.load(jobs.footprint, config)
            excess.append(100 * (sizes[0] / sizes[1] - 1))
            row(config, *(f"{size / 1024:,.0f}" for size in sizes))
    return [Target("Arena beyond peak live bytes", max(excess[: len(configs)]), 10, "%", True)]


def realize(_: Sequence[Config], rounds: int) -> list[Target]:
    counts = 20_000, 200_000
    with worker(CORES) as w:
        times = [[w.load(jobs.realize_time, n) for n in counts] for _ in range(-(-rounds // 5))]
    small, large = zip(*times, strict=True)
    table("Realizing matmuls, elementwise ops, views and residuals", "Nodes", "ms")
    for count, series in zip(counts, (small, large), strict=True):
        row(f"{count:,}", f"{1e3 * median(series):.1f}")
    return [
        Target("Realizing 200,000 nodes", 1e3 * median(large), 1000, " ms", True),
        Target("Realizing 200,000 nodes against 20,000", ratio(large, small), 15, "x", True),
    ]


def decode(configs: Sequence[Config], rounds: int) -> list[Target]:
    config, capacities = configs[0]._replace(t=64), (256, 16_384)
    with ExitStack() as stack:
        judge, *pair = workers(stack, 3)
        logits = judge.load(jobs.expected_logits, config)
        for w, capacity in zip(pair, capacities, strict=True):
            w.load(jobs.decode_step, config, capacity, logits)
        small, large = race(pair, rounds)
    table(f"One decode step of {config}", "Capacity of the KV cache", "µs")
    for capacity, series in zip(capacities, (small, large), strict=True):
        row(f"{capacity:,}", microseconds(series))
    return [Target("Decode step, capacity 16,384 against 256", ratio(large, small), 1.1, "x", True)]


def half_weights(_: Sequence[Config], rounds: int) -> list[Target]:
    table("One row times 16-bit weights", "Weights", "f32, µs", "f16, speed-up", "bf16, speed-up")
    with ExitStack() as stack:
        three = workers(stack, 3)
        for n, k in ((1024, 384), (3072, 768), (8192, 4096)):
            for w, dtype in zip(three, (F32, F16, BF16), strict=True):
                w.load(jobs.one_row, n, k, dtype)
            full, *halves = race(three, rounds)
            row([n, k], microseconds(full), *(f"{ratio(full, half):.2f}x" for half in halves))
    return []


PARTS = forward, other_models, arena, realize, decode, half_weights
SUITE = Suite("transformer", PARTS, "models", [MODEL], Config)

if __name__ == "__main__":
    sys.exit(main(__doc__, SUITE))
