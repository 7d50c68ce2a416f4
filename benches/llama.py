"""A seeded decoder of Llama's architecture, with weights of any of four types.

Its layers are equal in value, so that it is quick to make, but each has memory of its own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from problem import Floats

EPS, ROPE_BASE = 1e-5, 10_000.0


class Size(NamedTuple):
    layers: int
    vocabulary: int
    d_model: int
    d_ff: int
    heads: int
    kv_heads: int

    @property
    def head_size(self) -> int:
        return self.d_model // self.heads


SMOLLM2 = Size(30, 49152, 576, 1536, 9, 3)
WIDE = Size(8, 49152, 2048, 8192, 32, 8)


class Matrix(NamedTuple):
    shape: tuple[int, int]
    stored: NDArray[Any]
    values: Callable[[], Floats]


def blocks(*fields: NDArray[Any]) -> NDArray[np.uint8]:
    return np.concatenate([field.view(np.uint8) for field in fields], axis=1)


def f16(random: np.random.Generator, n: int, k: int) -> Matrix:
    stored = q8_0(random, n, k).values().astype(np.float16)
    return Matrix((n, k), stored, lambda: stored.astype(np.float32))


def scales(random: np.random.Generator, count: int, mean: float) -> NDArray[np.float16]:
    return (random.uniform(0.5, 1.5, (count, 1)) * mean).astype(np.float16)


def q8_0(random: np.random.Generator, n: int, k: int) -> Matrix:
    q = random.integers(-127, 128, (n * k // 32, 32), np.int8)
    d = scales(random, len(q), k**-0.5 / 74)
    return Matrix((n, k), blocks(d, q), lambda: (d.astype(np.float32) * q).reshape(n, k))


def q4_0(random: np.random.Generator, n: int, k: int) -> Matrix:
    q = random.integers(0, 256, (n * k // 32, 16), np.uint8)
    d = scales(random, len(q), k**-0.5 / 4.6)
    d[::2] *= -1

    def values() -> Floats:
        halves = np.concatenate([q & 15, q >> 4], axis=1).astype(np.float32)
        return np.asarray((halves - 8) * d, np.float32).reshape(n, k)

    return Matrix((n, k), blocks(d, q), values)


def q4_k(random: np.random.Generator, n: int, k: int) -> Matrix:
    q = random.integers(0, 256, (n * k // 256, 128), np.uint8)
    # Each run of 32 has one number as its scale and its minimum, which centres it.
    s = random.integers(24, 64, (len(q), 8), np.uint8)
    low, high = s[:, :4] | s[:, 4:] >> 4 << 6, (s[:, 4:] & 15) * np.uint8(17)
    d = scales(random, len(q), k**-0.5 / 200)
    least = d * np.float16(7.5)

    def values() -> Floats:
        pairs = q.reshape(-1, 4, 1, 32)
        runs = np.concatenate([pairs & 15, pairs >> 4], axis=2).reshape(-1, 8, 32)
        step, start = ((x.astype(np.float32) * s)[..., None] for x in (d, least))
        return np.asarray(step * runs - start, np.float32).reshape(n, k)

    return Matrix((n, k), blocks(d, least, low, low, high, q), values)


TYPES = {make.__name__: make for make in (f16, q8_0, q4_0, q4_k)}


class Llama:
    def __init__(self, size: Size, dtype: str) -> None:
        random, make = np.random.default_rng(0), TYPES[dtype]
        _, vocabulary, d, d_ff, _, kv_heads = self.size = size
        kv, self.dtype = kv_heads * size.head_size, dtype
        shapes = {"q": (d, d), "k": (kv, d), "v": (kv, d), "out": (d, d)}
        shapes |= {"gate": (d_ff, d), "up": (d_ff, d), "down": (d, d_ff)}
        self.layer = {name: make(random, *shape) for name, shape in shapes.items()}
        self.table = make(random, vocabulary, d)
        self.gain = random.uniform(0.9, 1.1, d).astype(np.float32)

    @property
    def weight_bytes(self) -> int:
        """What a decoded token reads."""
        layer = sum(matrix.stored.nbytes for matrix in self.layer.values())
        return self.size.layers * layer + self.table.stored.nbytes

    def prompt(self, length: int) -> NDArray[np.int32]:
        return np.random.default_rng(1).integers(self.size.vocabulary, size=length, dtype=np.int32)
