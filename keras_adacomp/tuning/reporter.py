"""The callback through which a `ZoomingTuner`'s oracle watches and steers a trial."""

from __future__ import annotations

import math
import weakref
from pathlib import Path
from typing import Any

import keras
import keras_tuner as kt
from keras_tuner.engine.trial import Trial, TrialStatus

from ..training import keras_private
from . import pausing, supervisor
from .bandit_oracle import PAUSED_AT
from .objectives import one_number
from .project import pause_folder


class Reporter(keras.callbacks.Callback):
    """Follows one trial through all of its calls of `fit`.

    Once the trial is stopped, later calls train for no epochs and return the last history, so that
    the user's code runs to its end.
    """

    def __init__(self, oracle: Any, trial: Trial, folder: Path, strategy: Any) -> None:
        super().__init__()
        self.oracle, self.trial_id, self.folder = oracle, trial.trial_id, folder
        self.paused_at = trial.hyperparameters.values.get(PAUSED_AT, 0)
        self.strategy = strategy
        self._others: list[Any] = []
        self.fits, self.epochs, self.stopped = 0, 0, False
        self._planned = self._planned_before = 0
        self._logs: list[dict] = []
        self._last_model: Any = lambda: None

    def __deepcopy__(self, memo: Any) -> Reporter:
        return self  # a copy would report to a copy of the oracle

    def set_model(self, model: keras.Model) -> None:
        """Moves to the end of the callbacks, so that a pause has all that they did in its epoch."""
        super().set_model(model)
        callbacks = (
            keras_private.caller(keras.callbacks.CallbackList) or keras.callbacks.CallbackList()
        )
        self._others = [each for each in callbacks.callbacks if each is not self]
        callbacks.callbacks = [*self._others, self]
        for each in self._others:
            if self.paused_at and not self.fits and isinstance(each, keras.callbacks.CSVLogger):
                each.append = True

    def last_result(self) -> dict[str, Any]:
        logs, objective = self._logs[-1]["logs"], self.oracle.objective
        numbers = {name: value for name, value in logs.items() if isinstance(value, float)}
        return {
            **numbers,
            objective.name: objective.get_value(logs) if objective.has_value(logs) else math.nan,
        }

    def _tell(self, news: dict[str, Any]) -> str:
        news = {supervisor.PLANNED_EPOCHS: self._planned, **news}
        numbers = {key: float(value) for key, value in news.items()}
        return self.oracle.update_trial(self.trial_id, numbers).status

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        model = self.model
        self.fits += 1
        self._pausable = self.fits == 1 and pausing.can_pause(model)
        self._begun = False
        if self.fits == 1 and self.paused_at:
            with kt.engine.tuner.maybe_distribute(self.strategy):
                folder = pause_folder(self.folder, self.paused_at)
                self._logs = pausing.restore(folder, model, self._others)
            self.epochs = len(self._logs)
            if self._logs:
                keras_private.start_at(model, self._logs[-1]["epoch"] + 1)
        elif self.fits > 1:
            self._planned_before = self._planned
            new_model = self._last_model() is not model
            # At most: its `initial_epoch` is not known unless it trains.
            self._planned += self.params["epochs"] if new_model or self.stopped else 0
            self.stopped |= self._tell({supervisor.NEW_MODEL: new_model}) != TrialStatus.RUNNING
            if self.stopped:
                keras_private.start_at(model, self.params["epochs"])
            else:
                self._logs = []
        self._last_model = weakref.ref(model)

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if not self._begun:
            self._planned = self._planned_before + len(self._logs) + self.params["epochs"] - epoch
            self._take_up()

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        if not self._begun:
            self._take_up()

    def _take_up(self) -> None:
        """Puts the epochs that this call did not train into the history that it returns."""
        self._begun = True
        keras_private.start_at(self.model, None)
        for earlier in self._logs:
            self.model.history.on_epoch_end(earlier["epoch"], earlier["logs"])

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        logs, objective = logs or {}, self.oracle.objective
        self.epochs += 1
        self._logs.append({"epoch": epoch, "logs": dict(logs)})
        news = {
            supervisor.EPOCH: self.epochs,
            supervisor.PAUSABLE: self._pausable,
            supervisor.ENDING: self.model.stop_training or epoch + 1 == self.params["epochs"],
        }
        if objective.has_value(logs):
            news[supervisor.OBJECTIVE] = one_number(objective.name, objective.get_value(logs))
        if "loss" in logs:
            news[supervisor.TRAINING_LOSS] = logs["loss"]
        status = self._tell(news)
        if status == supervisor.PAUSE:
            folder = pause_folder(self.folder, self.epochs)
            pausing.save(folder, self.model, self._others, self._logs)
        if status != TrialStatus.RUNNING:
            self.stopped = self.model.stop_training = True
