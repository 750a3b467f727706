"""The part of the share that trained weights get, which only the loss can tell."""

from typing import NamedTuple

from keras_adacomp.training.rules import equation, scalars
from keras_adacomp.training.rules.scalars import Tensor

FIRST = 0.01  # about what a pretrained transformer bears
FLOOR, CEILING = 0.002, 1.0
# The best rate overshoots a little. The slope is in units of what an unrelated direction gives,
# so this allows a small layer much more than a large one.
TOLERANCE = 1.0
FULL_STEPS = 60  # later ones shrink, so that noise averages out
LEAST_STEP = 0.02


class Climb(NamedTuple):
    part: Tensor = FIRST
    count: Tensor = 0.0


def follow(climb: Climb, updates: Tensor, slope: Tensor, beta: float) -> Climb:
    """Departure: Equation 9's Δ is the `slope` at which the loss falls along the weights' path.

    A difference of two losses would be mostly the batches' noise, and the fresh weights' gain.
    """
    factor = equation.next_rate(climb.part, slope + TOLERANCE, beta, None) / climb.part
    step = updates * scalars.clip(FULL_STEPS / (climb.count + 1), LEAST_STEP, 1)
    part = scalars.clip(climb.part * scalars.exp(step * scalars.log(factor)), FLOOR, CEILING)
    return Climb(part, climb.count + updates)
