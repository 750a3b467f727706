"""Times the steps of two models in turns, so that a shared machine slows both alike."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence

import keras
import numpy as np

from benchmarks import records
from benchmarks.loops import descend

# Takes so many steps, and returns the seconds for each.
Stepper = Callable[[int], float]
ROUNDS, ROUND_SECONDS, FEWEST_STEPS = 7, 0.15, 3


def by_fit(model: keras.Model, batches: Sequence, callbacks: Sequence = ()) -> Stepper:
    def run(steps: int) -> float:
        ends: list[float] = []
        clock = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: ends.append(time.perf_counter())
        )
        # The first epoch takes the cost of starting a `fit`.
        options = {"epochs": 2, "steps_per_epoch": steps, "shuffle": False, "verbose": 0}
        endless = (batch for batch in itertools.cycle(batches))
        model.fit(endless, callbacks=[*callbacks, clock], **options)
        return (ends[1] - ends[0]) / steps

    return run


def by_hand(model: keras.Model, batches: Sequence, own_step: bool) -> Stepper:
    """Through `train_on_batch`, or a step as users write it."""
    step = descend(model) if own_step else model.train_on_batch

    def run(steps: int) -> float:
        start = time.perf_counter()
        for batch in itertools.islice(itertools.cycle(batches), steps):
            step(*batch)
        keras.ops.convert_to_numpy(model.weights[-1])
        return (time.perf_counter() - start) / steps

    return run


def compile_seconds(run: Stepper) -> float:
    """How much longer the first call takes than the second."""
    start = time.perf_counter()
    run(1)
    middle = time.perf_counter()
    run(1)
    return (middle - start) - (time.perf_counter() - middle)


def compare(base: Stepper, ours: Stepper) -> records.Record:
    """Medians over the rounds."""
    for run in (base, ours):
        run(FEWEST_STEPS)
    steps = FEWEST_STEPS
    for _ in range(2):  # a short round overstates a step
        steps = max(round(ROUND_SECONDS / base(steps)), FEWEST_STEPS)
    first, second = zip(*((base(steps), ours(steps)) for _ in range(ROUNDS)), strict=True)
    ratios = np.divide(second, first)
    return {"base_ms": 1e3 * statistics.median(first), "ratio": statistics.median(ratios)}
