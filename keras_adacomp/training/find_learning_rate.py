"""Adacomp's warm-up alone, for people who want a number to give to their own optimizer."""

import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_adacomp.training import runtime
from keras_adacomp.training.adacomp import Adacomp
from keras_adacomp.training.delegate import OptimizerLike
from keras_adacomp.training.hooks import adacomps, unscaled
from keras_adacomp.training.loss_feed import Logs
from keras_adacomp.training.report import AdacompWarning
from keras_adacomp.training.rules.pace import USUAL_RUN
from keras_adacomp.training.run_trace import RunTrace
from keras_adacomp.training.two_phase import TwoPhase

LAST_STEPS = 10  # the answer is the highest of their rates, as one large gradient lowers SGD's


@dataclass(frozen=True)
class RateSearch:
    """What `find_learning_rate` returns. `float(result)` is the rate.

    Attributes:
        learning_rate: The peak for a run of about 1,000 updates, with a warm-up and a decay.
        found_progress: Whether the loss fell on the way there.
        rates: The rate at each step of the warm-up.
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
    """Run Adacomp's warm-up on a compiled model, and leave the model as it was.

    >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    >>> model.compile(optimizer="adam", loss="mse")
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
    # The attributes that `fit`, `Adacomp` and `LossFeed` set.
    names = ("optimizer", "train_function", "train_step", "compute_loss", "evaluate", "history")
    attributes = {name: getattr(model, name, None) for name in names}
    optimizer = _calibrator(model, base)
    values = {id(v): v.numpy() for v in (*model.variables, *model.metrics_variables)}
    batches = USUAL_RUN * (getattr(optimizer, "inner_optimizer", optimizer).step.settings.batches)
    if isinstance(x, Iterator):
        # Once a generator has run out, `fit` would replay only the batches that it peeked at.
        x = (batch for batch in itertools.cycle(itertools.islice(x, batches)))
    trace = _UntilWarm()
    try:
        model.optimizer = optimizer
        runtime.retrace(model)
        with warnings.catch_warnings(action="ignore", category=AdacompWarning):
            model.fit(
                x,
                y,
                epochs=batches,
                verbose=0,
                callbacks=[TwoPhase(total_steps=batches), trace],
                **fit_options,
            )
    finally:
        for name, value in attributes.items():
            setattr(model, name, value)
        for variable in (*model.variables, *model.metrics_variables):
            variable.assign(values.get(id(variable), np.zeros(variable.shape, variable.dtype)))
    return trace.result()


def _calibrator(model: keras.Model, base: OptimizerLike | None) -> keras.Optimizer:
    current = unscaled(model)
    if base is None and hasattr(current, "optimizers"):
        raise ValueError("A MultiOptimizer has no one rate. Say which optimizer with `base=`.")
    with runtime.scope_of(model):
        if base is not None:
            # A copy, so that the caller's instance stays unused.
            optimizer = Adacomp(base=keras.optimizers.serialize(keras.optimizers.get(base)))
        elif isinstance(current, Adacomp):
            config = {**current.get_config(), "calibrate": True, "phase_two": None}
            optimizer = Adacomp.from_config(config)
        else:
            config = {**current.get_config(), "learning_rate": 1.0}
            with runtime.full_precision():
                optimizer = Adacomp(base=type(current).from_config(config))
        scaled = current is not model.optimizer
        return keras.optimizers.LossScaleOptimizer(optimizer) if scaled else optimizer


class _UntilWarm(RunTrace):
    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        super().on_train_batch_end(batch, logs)
        self.report = now = adacomps(self.model)[0].report()
        self.model.stop_training = not now.calibrating or now.skipped > USUAL_RUN

    def result(self) -> RateSearch:
        if self.report.calibrating:
            raise ValueError(
                f"The warm-up did not end in {self.report.batches} batches. Check that the loss is "
                "finite, and that the data has not run out."
            )
        rates, losses = (np.array(self.history[name]) for name in ("learning_rate", "loss"))
        return RateSearch(
            float(rates[-LAST_STEPS:].max()), self.report.found_progress, rates, losses
        )
