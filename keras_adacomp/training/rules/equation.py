"""Equation 9 and the schedules of Algorithm 1, from "A Zeroth-Order Adaptive Learning Rate
Method to Reduce Cost of Hyperparameter Tuning for Deep Learning"."""

import math
from collections.abc import Callable

from keras_adacomp.training.rules import scalars
from keras_adacomp.training.rules.scalars import Tensor

# The paper allows any beta above 0.5, but the factor for a rise tends to 10/11 - 1/(2 beta).
LOWEST_BETA, HIGHEST_BETA = 0.55, 5.0
# Departure: repeated halving would reach zero, from which no factor leads back.
LOWEST_RATE, HIGHEST_RATE = 1e-30, 1e30

# Phase two's rate over its first, against the share of phase two that is done.
SCHEDULES: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda done: 1 - done,
    # The square keeps the last steps above zero, where (1 + cos) / 2 would round to it.
    "cosine": lambda done: scalars.sin((1 - done) * (math.pi / 2)) ** 2,
    # The authors' scripts multiply by 0.7 every 10 epochs, in a phase two of 40.
    "step": lambda done: scalars.exp(scalars.floor(done * 4) * math.log(0.7)),
    "constant": lambda done: 1,
}


def next_rate(rate: Tensor, loss_decrease: Tensor, beta: float, min_delta: float | None) -> Tensor:
    """Equation 9, with `rate` for γ, `loss_decrease` for Δ and `min_delta` for ε.

    With `min_delta=None` there is no halving branch.
    """
    size = abs(loss_decrease)
    angle = scalars.arctan(size + 1 / rate) / math.pi
    factor = scalars.where(
        loss_decrease > 0, 1 + angle / 5, 1 - scalars.arctan(rate) / (beta * math.pi) - angle / 5.5
    )
    if min_delta is not None:
        factor = scalars.where(size > min_delta, factor, 0.5)
    return bounded(rate * factor)


def bounded(rate: Tensor) -> Tensor:
    """The nearest rate that float32 can invert."""
    return scalars.clip(rate, LOWEST_RATE, HIGHEST_RATE)
