"""The one extra copy of the weights, to which calibration and rollbacks go back."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_adacomp.training import backend, branching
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

        def store() -> None:
            for weight, copy in self.pairs:
                copy.assign(backend.read(weight))

        def either_way(load: Tensor) -> None:
            for weight, copy in self.pairs:
                newest, kept = backend.read(weight), backend.read(copy)
                weight.assign(ops.where(load, kept, newest))
                copy.assign(ops.where(save, newest, kept))

        if not branching.can_branch():
            either_way(load)
            return
        # In separate branches a save needs no spare copy of the weights, and a swap one, not two.
        branching.when(save & ~load, store, lambda: [copy for _, copy in self.pairs])
        branching.when(load, lambda: either_way(True), self.variables.copy)

    def distance(self, dtype: Any) -> Tensor:
        """How far the weights are from the snapshot, relative to its norm."""
        # A constraint moves a weight whatever the rate, so such weights are the last resort.
        pairs = [pair for pair in self.pairs if pair[0].constraint is None] or self.pairs
        ends = backend.joined([weight.value for weight, _ in pairs])
        starts = backend.joined(
            [w.constraint(copy.value) if w.constraint else copy.value for w, copy in pairs]
        )
        moved = backend.squares([a - b for a, b in zip(ends, starts, strict=True)], dtype)
        size = backend.squares(starts, dtype)
        count = sum(math.prod(copy.shape) for _, copy in pairs)
        return ops.sqrt(moved) / ops.sqrt(ops.where(size > 0, size, USUAL_WEIGHT**2 * count))
