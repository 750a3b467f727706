"""The bookkeeping of the spare copy of the weights, which is their running average."""

from typing import NamedTuple

from keras_adacomp.training.rules import scalars
from keras_adacomp.training.rules.scalars import Tensor, changed

LAG = 9  # the average trails by about a ninth of the updates that it spans
# BatchNormalization's statistics suit the recent weights, so an average must not trail far behind
# them. This serves momenta from 0.9 to 0.99, where the layers cannot be seen.
NORMALIZED_LAG = 50
# The batch that follows a `fit` is taken at the average, which a run of tiny fits cannot afford.
SHORTEST_FIT = 10


class Average(NamedTuple):
    count: Tensor = 0.0  # updates that it spans
    least_weight: Tensor = 0.0  # of the newest weights in it
    shown: Tensor = 0.0  # flag: the model holds the average, and the spare the way back
    this_fit: Tensor = 0.0  # updates since a `fit` last ended


def fold(average: Average, updates: Tensor) -> tuple[Average, Tensor]:
    """Take in one update or none. Also returns how far the average moves to the newest weights."""
    weight = updates * scalars.maximum(LAG / (average.count + LAG), average.least_weight)
    return average._replace(
        count=average.count + updates, this_fit=average.this_fit + updates
    ), weight


def restart(average: Average, flag: Tensor) -> Average:
    return changed(average, flag, count=0)


def show(average: Average, shown: bool) -> Average:
    return average._replace(shown=scalars.like(shown, average.shown))


def end_fit(average: Average) -> Average:
    return average._replace(this_fit=0)


def limit_lag(average: Average, updates: float) -> Average:
    return average._replace(least_weight=1 / updates)
