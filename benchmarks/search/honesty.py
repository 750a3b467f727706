"""Trains each search's winner again, to see whether it scores what the report said it would.

KERAS_BACKEND=jax python -m benchmarks.search.honesty
"""

import functools
import tempfile
import warnings
from typing import Any

import keras
import numpy as np

from benchmarks import records
from keras_adacomp import ZoomingTuner
from keras_adacomp.tuning.reuse import shared_compilations

SEARCHES = 50
RETRAININGS = 4
TRIALS = [4, 6, 8, 12, 16]  # the searches take these in turn, so some have no replay

X = np.random.default_rng(0).normal(size=(912, 6)).astype("float32")
SMOOTH = np.sin(2 * X[:, :1]) + X[:, 1:2] * X[:, 2:3]


def measure(seed: int) -> records.Record:
    """Regression by SGD or classification by Adam, with the width searched in every third."""
    classify = seed % 2

    def build(hp: Any) -> keras.Model:
        units = hp.Choice("units", [8, 24, 64]) if seed % 3 == 0 else 24
        last = keras.layers.Dense(1, "sigmoid" if classify else None)
        model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(units, "relu"), last])
        optimizer = keras.optimizers.Adam if classify else keras.optimizers.SGD
        loss = "binary_crossentropy" if classify else "mse"
        model.compile(optimizer(hp.Float("learning_rate", 1e-5, 10, sampling="log")), loss)
        return model

    y = (SMOOTH > 0).astype("float32") if classify else SMOOTH
    data = {
        "x": X[:512],
        "y": y[:512],
        "validation_data": (X[512:], y[512:]),
        "epochs": 6,
        "verbose": 0,
    }
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        tuner = ZoomingTuner(
            build, "val_loss", TRIALS[seed % len(TRIALS)], seed=seed, directory=folder
        )
        tuner.search(**data)
    report, again = tuner.report(), []
    for run in range(RETRAININGS):
        keras.utils.set_random_seed(1000 * seed + run)
        again.append(
            min(build(tuner.get_best_hyperparameters()[0]).fit(**data).history["val_loss"])
        )
    return {
        "interval": [*report.interval],
        "noise": report.noise,
        "replays": report.replays,
        "again": again,
    }


if __name__ == "__main__":
    with shared_compilations():
        for seed in range(SEARCHES):
            records.once("search_honesty", {"seed": seed}, functools.partial(measure, seed))
