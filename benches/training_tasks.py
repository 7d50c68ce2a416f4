"""What the training benchmark trains: models, their seeded weights, and their batches."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from model import Affine, Config, Model
from problem import Problem, Shape

LR, BETAS, EPS, WEIGHT_DECAY = 3e-4, (0.9, 0.999), 1e-8, 0.01

# Inputs, and the class of each.
Batch = tuple[NDArray[Any], NDArray[np.int32]]


class Text(NamedTuple):
    """The transformer of model.py, which learns to give the next token."""

    vocabulary: int
    d_model: int
    d_ff: int
    heads: int
    layers: int
    t: int
    batch: int = 1

    @property
    def flops(self) -> int:
        """Those of the products: one forward and two backward, with half of the scores hidden."""
        vocabulary, d, d_ff, _, layers, t, batch = self
        return 6 * batch * t * d * (layers * (4 * d + 2 * d_ff + t) + vocabulary)

    def model(self) -> Model:
        vocabulary, d_model, d_ff, heads, layers, t, _ = self
        return Model(Config(layers, vocabulary, d_model, d_ff, heads, t))

    def batches(self) -> Iterator[Batch]:
        """Too many to learn by heart, which would leave PyTorch with subnormal gradients."""
        shape = (self.t + 1,) if self.batch == 1 else (self.batch, self.t + 1)
        ids = np.random.default_rng(1).integers(0, self.vocabulary, (4096, *shape), np.int32)
        return itertools.cycle([*zip(ids[..., :-1].copy(), ids[..., 1:].copy(), strict=True)])


class Images(NamedTuple):
    """Twice a padded 3x3 convolution, ReLU and 2x2 max pooling, and then a linear layer."""

    side: int
    channels: int
    filters: int
    classes: int
    batch: int

    @property
    def flops(self) -> int:
        """The images need no gradient."""
        first, second, head = (layer.weight.size for layer in self.layers())
        return self.batch * (self.side**2 * (4 * first + 6 * second // 4) + 6 * head)

    def layers(self) -> list[Affine]:
        random, (side, channels, filters, classes, _) = np.random.default_rng(0), self

        def layer(outputs: int, *inputs: int) -> Affine:
            weight = random.standard_normal((outputs, *inputs)) / np.sqrt(np.prod(inputs))
            return Affine(weight.astype(np.float32), np.zeros(outputs, np.float32))

        head = layer(classes, 2 * filters * (side // 4) ** 2)
        return [layer(filters, channels, 3, 3), layer(2 * filters, filters, 3, 3), head]

    def batches(self) -> Iterator[Batch]:
        """The images come round again, but with other classes."""
        random, (side, channels, _, classes, batch) = np.random.default_rng(1), self
        images = random.standard_normal((8, batch, channels, side, side), np.float32)
        labels = random.integers(classes, size=(1021, batch), dtype=np.int32)
        return zip(itertools.cycle(images), itertools.cycle(labels))


class Block(NamedTuple):
    """The FFN block, for a trainer that writes its own backward pass and has no optimizer here."""

    t: int
    d_model: int
    d_ff: int

    @property
    def flops(self) -> int:
        return 12 * self.t * self.d_model * self.d_ff

    def problem(self) -> Problem:
        """Its `h` also serves as the gradient of its result."""
        return Problem(Shape(*self))


Learner = Text | Images
Task = Learner | Block
