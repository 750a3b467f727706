"""The records together, and their stored form."""

import itertools
from typing import NamedTuple

from keras_adacomp.training.rules import scalars
from keras_adacomp.training.rules.average import Average
from keras_adacomp.training.rules.climb import Climb
from keras_adacomp.training.rules.gauge import Gauge
from keras_adacomp.training.rules.guard import Guard
from keras_adacomp.training.rules.pace import Pace
from keras_adacomp.training.rules.scalars import Tensor
from keras_adacomp.training.rules.tail import Tail
from keras_adacomp.training.rules.window import Batches, Window


class State(NamedTuple):
    """Every record. They are stored as one vector, whose order is part of the saved format."""

    pace: Pace = Pace()
    window: Window = Window()
    batches: Batches = Batches()
    guard: Guard = Guard()
    average: Average = Average()
    gauge: Gauge = Gauge()
    climb: Climb = Climb()
    tail: Tail = Tail()

    @classmethod
    def of(cls, vector: Tensor) -> "State":
        values = iter(scalars.unstack(vector))
        return cls._make(type(each)(*itertools.islice(values, len(each))) for each in cls())

    def vector(self) -> Tensor:
        return scalars.stack([value for record in self for value in record])
