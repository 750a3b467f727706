"""Turns a share of the weights' size into a rate, for a base whose rate is not one."""

from typing import NamedTuple

from keras_adacomp.training.rules import scalars
from keras_adacomp.training.rules.scalars import Tensor, changed

MEMORY = 1000  # updates. With a shorter one the rate grows as units die, which kills the rest.
GRADIENT_MEMORY = 200
SIZE_OF_ZEROS = 0.3  # stands in for weights that all start at zero
LONGEST_STEP = 0.1  # of the weights' size, whatever the base's gain and however short the run
UNSEEN = 100  # a move too small for float32 to show was guessed at least this much too large
USUAL_GRADIENT = 0.5  # of the recent ones' size: down to here, a fixed step is taken in full
CALM_PROMISE = 0.15  # of the loss
FIRST_FALL, CALM_UPDATES = 20, 200  # before the one, and well after the other, the whole loss
LARGEST_CUT = 100  # since a loss that may be negative says nothing near zero


class Gauge(NamedTuple):
    """Sizes are root mean squares, over a sample of the kernels."""

    stride: Tensor = 0.0  # how far the base moves a weight, for a rate of 1
    count: Tensor = 0.0  # the moves measured; with none, `stride` is a guess
    floor: Tensor = 0.0  # the least that the weights' size is taken for
    gradient: Tensor = 0.0


def measure(gauge: Gauge, stride: Tensor, size: Tensor, gradient: Tensor, steps: str) -> Gauge:
    """Take in the last update's `stride`, which is negative if it was not measured."""

    def blend(old: Tensor, new: Tensor, memory: int) -> Tensor:
        weight = scalars.maximum(1 / (gauge.count + 1), 1 / memory)
        return scalars.sqrt((1 - weight) * old**2 + weight * new**2)

    unknown = gauge.stride == 0
    unseen = (stride == 0) & (gauge.count == 0) & (gradient > 0)
    # A base steps by about its gradient or by about 1, so the larger is a safe first guess.
    guess = gradient if steps == "plain" else scalars.maximum(gradient, 1)
    new = gauge._replace(gradient=blend(gauge.gradient, gradient, GRADIENT_MEMORY))
    new = changed(new, unseen, stride=gauge.stride / UNSEEN)
    seen = (stride > 0) & ~unknown
    new = changed(new, seen, stride=blend(gauge.stride, stride, MEMORY), count=gauge.count + 1)
    new = changed(new, unknown, stride=guess)
    return changed(new, gauge.floor == 0, floor=scalars.select(size == 0, SIZE_OF_ZEROS, size / 2))


def rate(gauge: Gauge, share: Tensor, size: Tensor, gradient: Tensor, steps: str) -> Tensor:
    """The rate that moves the weights by this share of their size.

    A base's `steps` are "plain" if they grow with the gradient, "turned" or "signed" if they ignore
    its size, as Muon's and Lion's do, and otherwise "adaptive".
    """
    step = scalars.minimum(share, LONGEST_STEP) * scalars.maximum(size, gauge.floor)
    stride = gauge.stride
    if steps == "plain":  # one large gradient must not throw the weights further than the share
        stride = scalars.maximum(stride, gradient)
    elif steps != "adaptive":  # or the usual batches would outweigh those with a rare class
        step = step * scalars.clip(gradient / (USUAL_GRADIENT * gauge.gradient + 1e-30), 1e-4, 1)
    return step / scalars.select(stride == 0, 1, stride)


def within_promise(rate: Tensor, loss: Tensor, pull: Tensor, age: Tensor) -> Tensor:
    """Polyak's bound on a plain gradient's rate, in a run with no decay to calm it.

    A step that promises a large part of the loss swings across the valley. The average gains by
    that, but `EarlyStopping` sees the newest weights, and would end a young run untrained.
    """
    calm = scalars.minimum(CALM_PROMISE * (1 + (age / CALM_UPDATES) ** 2), 1)
    promise = scalars.select(age < FIRST_FALL, 1, calm)
    return scalars.clip(promise * abs(loss) / (pull + 1e-35), rate / LARGEST_CUT, rate)


def reopen(gauge: Gauge, flag: Tensor) -> Gauge:
    return changed(gauge, flag, stride=0, count=0)
