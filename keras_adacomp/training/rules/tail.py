"""Whether gradients are heavy-tailed: their squared norm is mostly far below its recent mean.

A step of one length is as long for a usual batch as for one with a rare class in it, so it would
follow the typical gradient and not the mean.
"""

from typing import NamedTuple

from keras_adacomp.training.rules import scalars
from keras_adacomp.training.rules.scalars import Tensor

RECENT_RATE, GAP_RATE = 0.13, 0.02
LIGHT = 0.5  # a gap up to here is usual
TINY = 1e-32


class Tail(NamedTuple):
    recent: Tensor = 0.0
    gap: Tensor = 0.0  # the mean of the log of `recent` over one batch's squared norm


def follow(tail: Tail, power: Tensor, count: Tensor, rate: float = RECENT_RATE) -> Tail:
    """Take in the squared norm of gradient number `count`."""
    recent = tail.recent + (power - tail.recent) * scalars.maximum(1 / count, rate)
    newest = scalars.log(recent + TINY) - scalars.log(power + TINY)
    return Tail(recent, tail.gap + (newest - tail.gap) * scalars.maximum(1 / count, GAP_RATE))


def heaviness(tail: Tail) -> Tensor:
    """From 0 to 1."""
    return scalars.clip(tail.gap - LIGHT, 0, 1)
