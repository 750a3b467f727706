"""The one extra copy of the weights, to which calibration and rollbacks go back."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_adacomp.training import backend
from keras_adacomp.training.backend import Tensor

# Stands in for the size of weights that are all zero.
USUAL_WEIGHT = 0.3


class Snapshot:
    """Pairs each weight with a variable of its shape."""

    def __init__(self, weights: Sequence[keras.Variable], copies: Sequence[keras.Variable]) -> None:
        self.pairs = [pair for pair in zip(weights, copies, strict=True) if pair[1] is not None]
        self.variables = [variable for pair in self.pairs for variable in pair]

    def exchange(self, save: Tensor, load: Tensor) -> None:
        """Copy in either direction, or with both flags, swap."""
        for weight, copy in self.pairs:
            new, old = backend.read(weight), backend.read(copy)
            weight.assign(backend.select(load, old, new))
            copy.assign(backend.select(save, new, old))

    def distance(self, dtype: Any) -> Tensor:
        """How far the weights are from the snapshot, relative to its norm."""
        # A constraint moves a weight whatever the rate, so such weights are the last resort.
        pairs = [pair for pair in self.pairs if pair[0].constraint is None] or self.pairs
        moved, size = [], []
        for weight, copy in pairs:
            start = weight.constraint(copy.value) if weight.constraint else copy.value
            moved.append(backend.read(weight) - start)
            size.append(start)
        count = sum(math.prod(copy.shape) for _, copy in pairs)
        norm = backend.norm(size, dtype)
        return backend.norm(moved, dtype) / ops.where(norm > 0, norm, USUAL_WEIGHT * count**0.5)
