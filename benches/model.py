"""A pre-norm causal transformer's seeded data. Its GELU is the tanh form."""

from typing import NamedTuple

import numpy as np

from problem import Floats

EPS = 1e-5


class Config(NamedTuple):
    layers: int
    vocabulary: int
    d_model: int
    d_ff: int
    heads: int
    t: int

    def __str__(self) -> str:
        return str(tuple(self))

    @property
    def head_size(self) -> int:
        return self.d_model // self.heads


class Affine(NamedTuple):
    weight: Floats  # [outputs, inputs], or [d_model] in a layer norm
    bias: Floats


class Layer(NamedTuple):
    norm1: Affine
    qkv: Affine
    out: Affine
    norm2: Affine
    up: Affine
    down: Affine


class Model:
    def __init__(self, config: Config) -> None:
        random = np.random.default_rng(0)
        layers, vocabulary, d, d_ff, _, t = self.config = config

        def normal(scale: float, *shape: int) -> Floats:
            return random.standard_normal(shape, np.float32) * np.float32(scale)

        def linear(outputs: int, inputs: int) -> Affine:
            return Affine(normal(inputs**-0.5, outputs, inputs), normal(0.1, outputs))

        def norm() -> Affine:
            return Affine(normal(0.1, d) + np.float32(1), normal(0.1, d))

        self.ids = random.integers(vocabulary, size=t, dtype=np.int32)
        self.tokens, self.positions = normal(1, vocabulary, d), normal(1, t, d)
        self.layers = [
            Layer(norm(), linear(3 * d, d), linear(d, d), norm(), linear(d_ff, d), linear(d, d_ff))
            for _ in range(layers)
        ]
        self.norm, self.head = norm(), linear(vocabulary, d)
