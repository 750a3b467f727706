"""Measures the time of a suggestion, the gain from compile reuse, and memory over a long search.

KERAS_BACKEND=jax python -m benchmarks.search.overhead
"""

import resource
import statistics
import tempfile
import time
import warnings
from functools import partial
from typing import Any

import keras
import keras_tuner as kt
import numpy as np
from keras import layers

from benchmarks import records
from examples.datasets import load_sample
from keras_adacomp.tuning import ZoomingOracle, ZoomingTuner


def suggestion(dimensions: int) -> records.Record:
    """Times `create_trial`, its files included, over trials 951 to 1,000."""
    random, seconds = np.random.default_rng(0), []

    class Tuner(kt.Tuner):
        def pre_create_trial(self) -> None:
            self.asked = time.perf_counter()

        def run_trial(self, trial: Any) -> float:
            seconds.append(time.perf_counter() - self.asked)
            logs = np.log10(list(trial.hyperparameters.values.values()))
            return float(1 + 0.1 * np.sum((logs + 2) ** 2) + 0.01 * random.standard_normal())

    space = kt.HyperParameters()
    for axis in range(dimensions):
        space.Float(f"x{axis}", 1e-6, 1, sampling="log")
    oracle = ZoomingOracle("val_loss", 1000, seed=0, hyperparameters=space)
    oracle.verbose = 0
    with tempfile.TemporaryDirectory() as folder:
        Tuner(oracle, directory=folder).search()
    return {
        "median_ms": 1e3 * statistics.median(seconds[-50:]),
        "most_ms": 1e3 * max(seconds[-50:]),
    }


def build(hp: kt.HyperParameters) -> keras.Model:
    body = [layers.Dense(50, "relu"), layers.BatchNormalization(), layers.Dropout(0.1)]
    model = keras.Sequential([keras.Input((784,)), *body, layers.Dense(10, "softmax")])
    rate = hp.Float("learning_rate", 1e-5, 1, sampling="log")
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    return model


def search(kind: type, trials: int) -> list[tuple[float, float, float]]:
    """Returns the wall time, the CPU time and the peak memory at the end of each trial."""
    (x, y), _ = load_sample()
    x, y, marks = x[:2560].reshape(-1, 784).astype("float32") / 255, y[:2560], []

    class Timed(kind):
        def on_trial_end(self, trial: Any) -> None:
            super().on_trial_end(trial)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # KiB on Linux
            marks.append((time.perf_counter(), time.process_time(), peak))

    with tempfile.TemporaryDirectory() as folder:
        if kind is ZoomingTuner:
            tuner = Timed(build, "val_loss", trials, stop_early=False, seed=0, directory=folder)
        else:
            tuner = Timed(ZoomingOracle("val_loss", trials, seed=0), build, directory=folder)
        tuner.search(x, y, epochs=3, batch_size=128, validation_split=0.2, verbose=0)
    return marks


def memory() -> records.Record:
    marks = search(ZoomingTuner, 200)
    return {"mebibytes": [marks[trial - 1][2] for trial in (10, 50, 100, 200)]}


def reuse() -> records.Record:
    """The median wall and CPU time of a trial, from three interleaved searches of each kind."""
    times: dict[str, list] = {"rebuilt": [], "reused": []}
    for _ in range(3):
        for name, kind in ("rebuilt", kt.Tuner), ("reused", ZoomingTuner):
            times[name].extend(np.diff(search(kind, 5), axis=0)[:, :2])
    return {name: np.median(each, axis=0).tolist() for name, each in times.items()}


def main() -> None:
    warnings.simplefilter("ignore")
    for measure in memory, reuse:
        key = {"measure": measure.__name__, "backend": keras.backend.backend()}
        records.once("search_overhead", key, measure)
    for dimensions in 1, 4:
        key = {"measure": "suggestion", "dimensions": dimensions}
        records.once("search_overhead", key, partial(suggestion, dimensions))


if __name__ == "__main__":
    main()
