"""The FFN block's seeded data, and its result in float64."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class Shape(NamedTuple):
    t: int
    d_model: int
    d_ff: int

    def __str__(self) -> str:
        return f"({self.t}, {self.d_model}, {self.d_ff})"

    @property
    def flops(self) -> int:
        return 4 * self.t * self.d_model * self.d_ff


class Weights(NamedTuple):
    w1: Floats  # [d_ff, d_model]
    w2: Floats  # [d_model, d_ff]


class Problem:
    """With `rewrite`, each call uploads the weights, alternating between two sets of values."""

    def __init__(self, shape: Shape, rewrite: bool = False) -> None:
        random = np.random.default_rng(0)

        def matrix(rows: int, columns: int, scale: float) -> Floats:
            return random.standard_normal((rows, columns), np.float32) * np.float32(scale)

        t, d_model, d_ff = self.shape = shape
        self.rewrite = rewrite
        self.h = matrix(t, d_model, 1)
        self.weights = [
            Weights(matrix(d_ff, d_model, d_model**-0.5), matrix(d_model, d_ff, d_ff**-0.5))
            for _ in range(2 if rewrite else 1)
        ]

    @functools.cached_property
    def expected(self) -> list[list[NDArray[np.float64]]]:
        """pre, hidden and out, for each set of weights."""
        results = []
        for w1, w2 in self.weights:
            pre = self.h.astype(np.float64) @ w1.T
            hidden = pre / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (pre + 0.044715 * pre**3)))
            results.append([pre, hidden, hidden @ w2.T])
        return results
