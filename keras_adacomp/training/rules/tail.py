"""Whether gradients are heavy-tailed: their squared norm is mostly far below its recent mean.

A step of one length is as long for a usual batch as for one with a rare class in it, so it would
follow the typical gradient and not the mean.
"""

from typing import NamedTuple

from keras_adacomp.training.rules import scalars
from keras_adacomp.training.rules.scalars import Tensor

RECENT_RATE, GAP_RATE = 0.13, 0.02
LIGHT = 0.5  # a gap up to here is usual
# A gap above `HEAVY` closes slowly. Or a long wait for the rare class would bring back full steps,
# which saturate the output beyond Keras's clip, where that class has no gradient.
HEAVY, CLOSING_RATE = 1.0, 0.002
OPENING = 200  # updates, in which a gap may be only the first fall of the gradients
# A rare class shows within a few hundred updates. A tail that comes after this many light ones is
# of the last hard rows in data that is nearly learned, and those do better with full steps.
LONG_LIGHT = 1000
TINY = 1e-32


class Tail(NamedTuple):
    recent: Tensor = 0.0
    gap: Tensor = 0.0  # the mean log of `recent` over the larger of two successive ones
    last: Tensor = 0.0  # the latest squared norm
    light: Tensor = 0.0  # updates at which the gap was not heavy


def follow(tail: Tail, power: Tensor, count: Tensor, rate: float = RECENT_RATE) -> Tail:
    """Take in the squared norm of gradient number `count`."""
    recent = tail.recent + (power - tail.recent) * scalars.maximum(1 / count, rate)
    # With one output, a gradient is often near zero by chance, but seldom twice in a row.
    newest = scalars.log(recent + TINY) - scalars.log(scalars.maximum(power, tail.last) + TINY)
    closing = (tail.gap > HEAVY) & (newest < tail.gap) & (count > OPENING)
    weight = scalars.select(closing, CLOSING_RATE, scalars.maximum(1 / count, GAP_RATE))
    light = tail.light + scalars.like(tail.gap <= HEAVY, tail.light)
    return Tail(recent, tail.gap + (newest - tail.gap) * weight, power, light)


def heaviness(tail: Tail) -> Tensor:
    """From 0 to 1."""
    return scalars.clip(tail.gap - LIGHT, 0, 1) * scalars.clip(2 - tail.light / LONG_LIGHT, 0, 1)
