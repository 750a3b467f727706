"""Times real Keras searches of six to eight hyperparameters, with choices and conditions.

KERAS_BACKEND=tensorflow python -m benchmarks.search.spaces --data-dir DATA [SEARCHER ...]
"""

import argparse
import contextlib
import functools
import importlib
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import keras
import keras_tuner as kt
import optuna
from keras import layers

from benchmarks import data, records
from benchmarks.search.ledger import Done
from benchmarks.search.searchers import MANY, Suggestions
from keras_adacomp import ZoomingTuner

SECONDS = 40  # for a peer
EPOCHS = 20
SEEDS = 5


def _optimizer(hp: Any) -> keras.Optimizer:
    rate = hp.Float("learning_rate", 1e-5, 1, sampling="log")
    kind = hp.Choice("optimizer", ["adam", "sgd"])
    with hp.conditional_scope("optimizer", ["sgd"]):
        if kind == "sgd":
            return keras.optimizers.SGD(rate, hp.Float("momentum", 0, 0.99))
    return keras.optimizers.Adam(rate)


def _classifier(hp: Any, stack: list) -> keras.Model:
    model = keras.Sequential([keras.Input((28, 28, 1)), *stack, layers.Dense(10, "softmax")])
    model.compile(_optimizer(hp), "sparse_categorical_crossentropy")
    return model


def clothes(hp: Any) -> keras.Model:
    units, activation = (
        hp.Int("units", 16, 256, sampling="log"),
        hp.Choice("activation", ["relu", "tanh"]),
    )
    stack = [layers.Dense(units, activation) for _ in range(hp.Int("layers", 1, 3))]
    return _classifier(hp, [layers.Flatten(), *stack, layers.Dropout(hp.Float("dropout", 0, 0.7))])


def digits(hp: Any) -> keras.Model:
    filters, size = hp.Int("filters", 4, 24, sampling="log"), hp.Choice("kernel", [3, 5])
    pooling = (
        layers.MaxPool2D if hp.Choice("pooling", ["max", "mean"]) == "max" else layers.AvgPool2D
    )
    stack = [layers.Conv2D(filters, size, 2, activation="relu"), pooling(2), layers.Flatten()]
    head = hp.Choice("head", ["linear", "hidden"])
    with hp.conditional_scope("head", ["hidden"]):
        if head == "hidden":
            stack.append(layers.Dense(hp.Int("units", 16, 256, sampling="log"), "relu"))
    return _classifier(hp, stack)


def houses(hp: Any) -> keras.Model:
    model, units = keras.Sequential([keras.Input((8,))]), hp.Int("units", 16, 256, sampling="log")
    for _ in range(hp.Int("layers", 1, 4)):
        model.add(layers.Dense(units, hp.Choice("activation", ["relu", "gelu", "tanh"])))
    regularizer = hp.Choice("regularizer", ["none", "dropout"])
    with hp.conditional_scope("regularizer", ["dropout"]):
        if regularizer == "dropout":
            model.add(layers.Dropout(hp.Float("dropout", 0.05, 0.5)))
    model.add(layers.Dense(1))
    model.compile(_optimizer(hp), "mse")
    return model


BUILDS = {build.__name__: build for build in (clothes, digits, houses)}


@functools.cache
def fit_arguments(name: str, data_dir: Path) -> dict[str, Any]:
    if name == "houses":
        training, validation = ((x, y / 1e5) for x, y in data.housing(data_dir))
    else:
        images = data.images("mnist" if name == "digits" else "fashion_mnist", data_dir)
        training, validation = (
            (x[:count].astype("float32") / 255, y[:count])
            for (x, y), count in zip(images, (10_000, 2_000), strict=True)
        )
    options = {"batch_size": 64, "validation_batch_size": 2_000, "epochs": EPOCHS, "verbose": 0}
    return {"x": training[0], "y": training[1], "validation_data": validation, **options}


class Stopwatch(keras.callbacks.Callback):
    """Notes each new best validation loss, of any run whole or not, and ends the search."""

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.limit, self._start, self.bests = limit, time.perf_counter(), []

    def __deepcopy__(self, memo: Any) -> "Stopwatch":
        return self

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        seconds = time.perf_counter() - self._start
        if seconds > self.limit:
            raise Done
        if logs["val_loss"] < (self.bests[-1][1] if self.bests else float("inf")):
            self.bests.append([seconds, logs["val_loss"]])


def _optuna(
    sampler: type, pruner: Any, build: Any, arguments: dict, watch: Stopwatch, seed: int
) -> None:
    """A bare `fit`, with no checkpoints."""

    def objective(trial: optuna.Trial) -> float:
        def report(epoch: int, logs: dict) -> None:
            trial.report(logs["val_loss"], epoch + 1)
            if epoch + 1 < EPOCHS and trial.should_prune():
                raise optuna.TrialPruned

        callbacks = [watch, keras.callbacks.LambdaCallback(on_epoch_end=report)]
        history = build(Suggestions(trial)).fit(**arguments, callbacks=callbacks).history
        return min(history["val_loss"])

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=sampler(n_startup_trials=4, seed=seed), pruner=pruner())
    study.optimize(objective, MANY)


def _tuner(kind: Any, build: Any, arguments: dict, watch: Stopwatch, seed: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tuner = kind(build, "val_loss", seed=1 + 1000 * seed, directory=folder)
        tuner.search(**arguments, callbacks=[watch])


_TPE, _HALVING = optuna.samplers.TPESampler, optuna.pruners.SuccessiveHalvingPruner
SEARCHERS = {
    "Optuna TPE (4), halving pruner": functools.partial(
        _optuna, _TPE, functools.partial(_HALVING, min_resource=1)
    ),
    "Optuna GP (4)": functools.partial(
        _optuna, optuna.samplers.GPSampler, optuna.pruners.NopPruner
    ),
    "KerasTuner Hyperband": functools.partial(
        _tuner, functools.partial(kt.Hyperband, max_epochs=EPOCHS)
    ),
    "ZoomingTuner": functools.partial(
        _tuner, functools.partial(ZoomingTuner, max_minutes=SECONDS / 60)
    ),
    "ZoomingTuner, half the time": functools.partial(
        _tuner, functools.partial(ZoomingTuner, max_minutes=SECONDS / 120)
    ),
}


def measure(name: str, searcher: str, seed: int, data_dir: Path) -> records.Record:
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    arguments = fit_arguments(name, data_dir)
    watch = Stopwatch(SECONDS / 2 if "half" in searcher else SECONDS)
    with contextlib.suppress(Done), warnings.catch_warnings(action="ignore"):
        SEARCHERS[searcher](BUILDS[name], arguments, watch, seed)
    return {"bests": watch.bests}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("searchers", nargs="*", default=list(SEARCHERS))
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(SEEDS))
    arguments = parser.parse_args()
    # So that no searcher pays for loading data or importing modules.
    importlib.import_module("torch")  # Optuna's Gaussian process needs it
    for name, build in BUILDS.items():
        build(kt.HyperParameters()).fit(**fit_arguments(name, arguments.data_dir) | {"epochs": 1})
    for seed in arguments.seeds:
        for name in BUILDS:
            for searcher in arguments.searchers:
                run = functools.partial(measure, name, searcher, seed, arguments.data_dir)
                records.once(
                    "search_spaces", {"problem": name, "searcher": searcher, "seed": seed}, run
                )


if __name__ == "__main__":
    main()
