"""The tuner that adds early stops, seeds and compile reuse to the Zooming oracle."""

from __future__ import annotations

import gc
import random
from typing import Any

import keras
import keras_tuner as kt
import numpy as np
from keras_tuner.engine.trial import Trial, TrialStatus

from .bandit_oracle import nothing_to_search
from .loading import search_report
from .loss_area import LOSS_AREA, LossArea
from .objectives import one_number
from .report import SearchReport
from .reuse import shared_compilations
from .stored_oracle import MISJUDGED
from .supervisor import OBJECTIVE, PLANNED_EPOCHS, TRAINING_LOSS, Supervisor

ORACLE_ARGUMENTS = (
    "variant",
    "radius_scale",
    "hyperparameters",
    "allow_new_entries",
    "tune_new_entries",
    "max_retries_per_trial",
    "max_consecutive_failed_trials",
)


class ZoomingTuner(kt.Tuner):
    """Finds a learning rate, and other hyperparameters, in few training steps.

    It chooses trials as `ZoomingOracle` does. It also cuts short the first few trials and the
    hopeless ones, gives each replay its own seed, compiles a program only once
    on JAX, and keeps one checkpoint for each arm that finished.

    Args:
        hypermodel: A function from hyperparameters to a compiled model, or a `HyperModel`.
        objective: As for `ZoomingOracle`.
        max_trials: A budget in runs, counting replays and those cut short.
        max_total_epochs: A budget in epochs, over all runs.
        max_minutes: A budget in time. The first budget to run out ends the search.
        stop_early: With `False`, only a diverged run is cut short.
        seed: Makes the choices, and the seeds of the runs, repeatable.
        **kwargs: The other arguments of `ZoomingOracle` and `keras_tuner.Tuner`.

    Example:
        >>> import tempfile
        >>> def build(hp):
        ...     model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        ...     rate = hp.Float("learning_rate", 1e-5, 1, sampling="log")
        ...     model.compile(keras.optimizers.SGD(rate), "mse")
        ...     return model
        >>> tuner = ZoomingTuner(build, "loss", max_trials=1, directory=tempfile.mkdtemp())
        >>> tuner.search(keras.ops.ones((8, 2)), keras.ops.ones((8, 1)), epochs=2, verbose=0)
        >>> tuner.report().best.values
        {'learning_rate': 0.01}
    """

    def __init__(
        self,
        hypermodel: Any,
        objective: Any,
        max_trials: int | None = None,
        *,
        max_total_epochs: int | None = None,
        max_minutes: float | None = None,
        stop_early: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("executions_per_trial", 1) != 1:
            raise ValueError(
                "ZoomingTuner replays a configuration when noise calls for it, so "
                "`executions_per_trial` must be 1. Remove it, and raise the budget instead."
            )
        options = {name: kwargs.pop(name) for name in ORACLE_ARGUMENTS if name in kwargs}
        self._supervisor = Supervisor(
            objective, max_trials, max_total_epochs, max_minutes, stop_early, seed=seed, **options
        )
        super().__init__(self._supervisor, hypermodel, **kwargs)
        declares_late = (
            type(self).run_trial is not ZoomingTuner.run_trial
            or type(self.hypermodel).fit is not kt.HyperModel.fit
        )
        if not declares_late and not self._supervisor.space.axes:
            raise nothing_to_search()

    def search(self, *args: Any, **kwargs: Any) -> None:
        """Runs the search. It takes the arguments of `model.fit`."""
        self._supervisor.expect_epochs(kwargs.get("epochs", 1) - kwargs.get("initial_epoch", 0))
        self._frozen = False
        try:
            with shared_compilations():
                super().search(*args, **kwargs)
        finally:
            gc.unfreeze()
        if self._supervisor.error:  # on a chief, which first had to stop its workers
            raise self._supervisor.error

    def on_trial_end(self, trial: Trial) -> None:
        super().on_trial_end(trial)
        if not self._frozen:
            # KerasTuner collects garbage twice a trial, which can take longer than a small trial.
            # By now everything is imported, and this spares it the modules.
            gc.collect()
            gc.freeze()
            self._frozen = True

    def run_trial(self, trial: Trial, *args: Any, **kwargs: Any) -> Any:
        callbacks = list(kwargs.pop("callbacks", None) or [])
        objective = self.oracle.objective
        if objective.name == LOSS_AREA and not any(isinstance(c, LossArea) for c in callbacks):
            callbacks.append(LossArea())
        reporter = _EpochReporter(self.oracle, trial.trial_id)
        _seed(trial.hyperparameters.values["tuner/seed"])
        results = super().run_trial(trial, *args, callbacks=[*callbacks, reporter], **kwargs)
        logged = results[0].history if isinstance(results[0], keras.callbacks.History) else None
        if logged is not None and not objective.has_value(logged):
            raise kt.errors.FatalValueError(
                f"The objective is {objective}, but training logged only {sorted(logged)}. Choose "
                'one of those, or pass validation data to `search` for a "val_" metric.'
            )
        if self._supervisor.max_total_epochs and not reporter.epochs:
            raise kt.errors.FatalValueError(
                "`max_total_epochs` cannot be kept, since no epoch was seen. Pass the `callbacks` "
                "that `HyperModel.fit` receives on to `model.fit`."
            )
        return results

    def load_model(self, trial: Trial) -> keras.Model:
        if trial.trial_id in self._supervisor.misjudged:
            raise ValueError(MISJUDGED)
        return super().load_model(trial)

    def report(self) -> SearchReport:
        """Returns the answer so far: one row for each arm, the good range, and any warnings."""
        return search_report(self)

    def results_summary(self, num_trials: int = 10) -> None:
        """Prints the report, with the best `num_trials` arms."""
        print(self.report().summary(num_trials))


def _seed(seed: int) -> None:
    """As `keras.utils.set_random_seed`, which would import TensorFlow on every backend."""
    random.seed(seed)  # Keras draws the seeds of its layers from here
    np.random.seed(seed)
    if keras.backend.backend() == "tensorflow":
        keras.utils.set_random_seed(seed)
    elif keras.backend.backend() == "torch":
        import torch

        torch.manual_seed(seed)


class _EpochReporter(keras.callbacks.Callback):
    """Tells the oracle of each epoch, and stops the run when it says so."""

    def __init__(self, oracle: Any, trial_id: str) -> None:
        super().__init__()
        self.oracle, self.trial_id, self.epochs = oracle, trial_id, 0

    def __deepcopy__(self, memo: Any) -> _EpochReporter:
        return self  # a copy would report to a copy of the oracle

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        logs, objective = logs or {}, self.oracle.objective
        self.epochs += 1
        report = {PLANNED_EPOCHS: float(self.epochs + self.params["epochs"] - 1 - epoch)}
        if objective.has_value(logs):
            report[OBJECTIVE] = one_number(objective.name, objective.get_value(logs))
        if "loss" in logs:
            report[TRAINING_LOSS] = float(logs["loss"])
        if self.oracle.update_trial(self.trial_id, report).status == TrialStatus.STOPPED:
            self.model.stop_training = True
