"""Records step time, compile time and peak memory against Adam.

KERAS_BACKEND=jax python -m benchmarks.speed [MODEL ...]
"""

import argparse
import itertools
import multiprocessing
import resource
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial

import keras
import numpy as np

from benchmarks import models, records
from benchmarks.loops import descend
from keras_adacomp import Adacomp, AdacompWarning, TwoPhase

# Each model, and its batch size.
MODELS = {
    "tiny_mlp": (partial(models.mlp, (64,), [128, 128], 10), 64),
    "cnn": (models.small_cnn, 128),
    "126_variables": (partial(models.mlp, (32,), [32] * 62, 10), 64),
    "500_variables": (partial(models.mlp, (32,), [32] * 249, 10), 64),
    "3m_weights": (partial(models.mlp, (1024,), [1024] * 3, 10), 128),
    "50m_weights": (partial(models.mlp, (4096,), [4096] * 3, 10), 128),
}
CASES = ["default", "fit", "two_phase", "train_on_batch", "loop"]
ROUNDS, ROUND_SECONDS = 9, 0.3


def stepper(name: str, case: str, ours: bool) -> Callable[[int], float]:
    """A function that takes so many steps, and returns the seconds for each."""
    build, batch_size = MODELS[name]
    keras.utils.set_random_seed(0)
    model = build()
    base = None if case == "default" else "adam"
    model.compile(Adacomp(base=base) if ours else keras.optimizers.Adam(), "mse")
    random = np.random.default_rng(0)
    shapes = model.input_shape[1:], model.output_shape[1:]
    batches = [
        tuple(random.normal(size=(batch_size, *shape)).astype("float32") for shape in shapes)
        for _ in range(11)
    ]
    callbacks = [TwoPhase()] if ours and case == "two_phase" else []
    step = descend(model) if case == "loop" else model.train_on_batch

    def run(steps: int) -> float:
        start = [time.perf_counter()]
        if case in ("loop", "train_on_batch"):
            for _, batch in zip(range(steps), itertools.cycle(batches)):
                step(*batch)
            keras.ops.convert_to_numpy(model.weights[-1])
            return (time.perf_counter() - start[0]) / steps
        # The first epoch takes the cost of starting a `fit`.
        ends = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: start.append(time.perf_counter())
        )
        options = {"steps_per_epoch": steps, "shuffle": False, "verbose": 0}
        model.fit(
            (batch for batch in itertools.cycle(batches)),
            epochs=2,
            callbacks=[*callbacks, ends],
            **options,
        )
        return (start[2] - start[1]) / steps

    return run


def step_time(name: str, case: str) -> records.Record:
    """Medians of rounds in which the two optimizers take turns."""
    runs = [stepper(name, case, ours) for ours in (False, True)]
    for run in runs:
        run(3)
    steps = max(round(ROUND_SECONDS / runs[0](3)), 1)
    base, ours = zip(*([run(steps) for run in runs] for _ in range(ROUNDS)), strict=True)
    ratios = np.divide(ours, base)
    return {"base_ms": 1e3 * statistics.median(base), "ratio": statistics.median(ratios)}


def first_step(name: str, ours: bool) -> tuple[float, float]:
    """In a new process: the seconds to trace and compile, and the host's peak memory in MiB."""
    stepper("tiny_mlp", "train_on_batch", ours=False)(1)
    run = stepper(name, "default", ours)
    start = time.perf_counter()
    run(1)
    middle = time.perf_counter()
    run(1)
    seconds = (middle - start) - (time.perf_counter() - middle)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def start_up(name: str) -> records.Record:
    # A spawned process would inherit this one's peak memory as its own.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    with context.Pool(1, maxtasksperchild=1) as pool:
        base, ours = (pool.apply(first_step, (name, ours)) for ours in (False, True))
    return {"base_seconds": base[0], "seconds": ours[0], "base_mib": base[1], "mib": ours[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--cases", nargs="+", default=[*CASES, "start_up"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", AdacompWarning)
    device = records.device()
    for name, case in itertools.product(arguments.models, arguments.cases):
        key = {"backend": keras.backend.backend(), "device": device, "model": name, "case": case}
        run = partial(start_up, name) if case == "start_up" else partial(step_time, name, case)
        records.once("speed", key, run)
        keras.backend.clear_session()


if __name__ == "__main__":
    main()
