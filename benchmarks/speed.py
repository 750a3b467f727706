"""Records step time, compile time and peak memory against the bare base optimizer.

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
from keras_adacomp import Adacomp, AdacompWarning, LossFeed, TwoPhase
from keras_adacomp.training.control import NEVER, Clock
from keras_adacomp.training.state import CLIMBING, SETTLED, State

# Each model, and its batch size.
MODELS = {
    "tiny_mlp": (partial(models.mlp, (64,), [128, 128], 10), 64),
    "cnn": (models.small_cnn, 128),
    "126_variables": (partial(models.mlp, (32,), [32] * 62, 10), 64),
    "500_variables": (partial(models.mlp, (32,), [32] * 249, 10), 64),
    "3m_weights": (partial(models.mlp, (1024,), [1024] * 3, 10), 128),
    "50m_weights": (partial(models.mlp, (4096,), [4096] * 3, 10), 128),
}
CASES = ["calibration", "fit", "phase_one", "phase_two", "train_on_batch", "loop", "idle_copy"]
ROUNDS, ROUND_SECONDS = 9, 0.3


def hold(optimizer: Adacomp, case: str) -> None:
    """Put the optimizer where a run would be: climbing, or 2,000 steps after calibration."""
    variable = optimizer.step_variables()[0]
    state = State(*variable.numpy())._replace(unit=1e-6, start_rate=1e-6, growth=1, progress=0)
    if case == "calibration":
        state = state._replace(stage=CLIMBING, length=10, misses=0)
    else:
        state = state._replace(stage=SETTLED, updates=2000, length=100, mean_rate=1e-6, progress=1)
    variable.assign(np.array(state, variable.dtype))
    if case == "phase_two":
        now = optimizer.host_clock().now
        optimizer.plan(Clock(now, 0, now, NEVER - 1), restart=False)


def stepper(name: str, case: str, ours: bool) -> Callable[[int], float]:
    """A function that takes so many steps, and returns the seconds for each."""
    build, batch_size = MODELS[name]
    keras.utils.set_random_seed(0)
    model = build()
    adaptive = ours and case != "idle_copy"
    model.compile(Adacomp(base="adam") if adaptive else keras.optimizers.Adam(1e-6), "mse")
    if ours and not adaptive:
        # The floor for an optimizer with a snapshot: the variables are there, but never used.
        model.optimizer.add_optimizer_variables(model.trainable_variables, "copy")
    random = np.random.default_rng(0)
    shapes = model.input_shape[1:], model.output_shape[1:]
    batches = [
        tuple(random.normal(size=(batch_size, *shape)).astype("float32") for shape in shapes)
        for _ in range(11)
    ]
    callbacks = []
    if ours and case.startswith("phase"):
        # TwoPhase's compiled step, without the plan that each new `fit` would start again.
        TwoPhase().set_model(model)
        callbacks = [LossFeed()]
    step = descend(model) if case == "loop" else model.train_on_batch

    def run(steps: int) -> float:
        if adaptive and model.optimizer.report().batches:
            hold(model.optimizer, case)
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
    run = stepper(name, "train_on_batch", ours)
    return run(1) - run(1), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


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
