"""Calibration alone, for people who want a number to give to their own optimizer."""

import warnings
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_adacomp.training import backend
from keras_adacomp.training.adacomp import Adacomp
from keras_adacomp.training.delegate import OptimizerLike
from keras_adacomp.training.loss_feed import Logs, adacomps
from keras_adacomp.training.report import AdacompWarning
from keras_adacomp.training.run_trace import RunTrace
from keras_adacomp.training.state import PROBING

MOST_BATCHES = 1000


@dataclass(frozen=True)
class RateSearch:
    """What `find_learning_rate` returns. `float(result)` is the rate.

    Attributes:
        learning_rate: The rate that calibration chose.
        found_progress: Whether the loss clearly fell. If not, the rate is a cautious guess.
        rates: The rate at each step of the climb.
        losses: The batch loss at each of those steps.
    """

    learning_rate: float
    found_progress: bool
    rates: np.ndarray
    losses: np.ndarray

    def __float__(self) -> float:
        return self.learning_rate


def find_learning_rate(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    base: OptimizerLike | None = None,
    **fit_options: Any,
) -> RateSearch:
    """Run Adacomp's calibration on a compiled model, and leave the model as it was.

    >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    >>> model.compile(optimizer="sgd", loss="mse")
    >>> x = np.random.default_rng(0).normal(size=(3200, 1))
    >>> 0 < find_learning_rate(model, x, 3 * x).learning_rate < 1
    True

    Args:
        model: A built and compiled model.
        x: The training inputs, in any form that `fit` takes. They are repeated as needed.
        y: The targets, as for `fit`.
        base: The optimizer to find a rate for. By default, one like the model's.
        **fit_options: `batch_size`, `sample_weight`, `class_weight` and `shuffle`, as for `fit`.
    """
    if not (getattr(model, "compiled", False) and model.built and model.optimizer):
        raise ValueError(
            "`find_learning_rate` needs a Keras 3 model that is built and compiled. Give it a "
            "`keras.Input` or call it on a batch, and call `compile` with an optimizer and a loss."
        )
    # The attributes that `fit` and `LossFeed` set.
    names = ("optimizer", "train_function", "train_step", "compute_loss", "history")
    attributes = {name: getattr(model, name, None) for name in names}
    optimizer = _calibrator(model, base)
    values = {id(v): v.numpy() for v in (*model.variables, *model.metrics_variables)}
    trace = _UntilCalibrated()
    try:
        model.optimizer = optimizer
        backend.retrace(model)
        with warnings.catch_warnings(action="ignore", category=AdacompWarning):
            model.fit(x, y, epochs=MOST_BATCHES, verbose=0, callbacks=[trace], **fit_options)
    finally:
        for name, value in attributes.items():
            setattr(model, name, value)
        for variable in (*model.variables, *model.metrics_variables):
            variable.assign(values.get(id(variable), np.zeros(variable.shape, variable.dtype)))
    return trace.result()


def _calibrator(model: keras.Model, base: OptimizerLike | None) -> keras.Optimizer:
    current = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    if base is None and isinstance(current, keras.optimizers.MultiOptimizer):
        raise ValueError("A MultiOptimizer has no one rate. Say which optimizer with `base=`.")
    with backend.scope_of(model):
        if base is not None:
            # A copy, so that the caller's instance stays unused.
            optimizer = Adacomp(base=keras.optimizers.serialize(keras.optimizers.get(base)))
        elif isinstance(current, Adacomp):
            config = {**current.get_config(), "calibrate": True, "phase_two": None}
            optimizer = Adacomp.from_config(config)
        else:
            config = {**current.get_config(), "learning_rate": 1.0}
            optimizer = Adacomp(base=type(current).from_config(config))
        scaled = current is not model.optimizer
        return keras.optimizers.LossScaleOptimizer(optimizer) if scaled else optimizer


class _UntilCalibrated(RunTrace):
    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        super().on_train_batch_end(batch, logs)
        (optimizer,) = adacomps(self.model)
        if optimizer.host_state().stage == PROBING:
            self.history.clear()
        self.report = now = optimizer.report()
        out_of_time = now.batches >= MOST_BATCHES * (optimizer.gradient_accumulation_steps or 1)
        self.model.stop_training = not now.calibrating or out_of_time

    def result(self) -> RateSearch:
        if self.report.calibrated_rate is None:
            raise ValueError(
                f"No rate moved the weights in {self.report.batches} batches. Check that the loss "
                "depends on the trainable weights, and that the data has not run out."
            )
        rates, losses, calibrating = (
            np.array(self.history[name]) for name in ("learning_rate", "loss", "calibrating")
        )
        climb = calibrating > 0
        return RateSearch(
            self.report.calibrated_rate, self.report.found_progress, rates[climb], losses[climb]
        )
