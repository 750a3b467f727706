"""The callback through which a `ZoomingTuner`'s oracle watches and steers a trial."""

from __future__ import annotations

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
        self.others: list[Any] = []  # the callbacks beside this one
        self.fits, self.epochs, self.stopped = 0, 0, False
        self._planned = self._planned_before = 0
        self._logs: list[dict] = []
        self._last_model: Any = lambda: None

    def __deepcopy__(self, memo: Any) -> Reporter:
        return self  # a copy would report to a copy of the oracle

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
                self._logs = pausing.restore(folder, model, self._others())
            self.epochs = len(self._logs)
            if self._logs:
                keras_private.start_at(model, self._logs[-1]["epoch"] + 1)
        elif self.fits > 1:
            self._planned_before = self._planned
            new_model = self._last_model() is not model
            self._planned += self.params["epochs"] if new_model else 0
            self.stopped |= self._tell({supervisor.NEW_MODEL: new_model}) != TrialStatus.RUNNING
            if self.stopped:
                keras_private.start_at(model, self.params["epochs"])
            else:
                self._logs = []
        self._last_model = weakref.ref(model)

    def _others(self) -> list[Any]:
        return [each for each in self.others if each is not self]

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
            pausing.save(folder, self.model, self._others(), self._logs)
        if status != TrialStatus.RUNNING:
            self.stopped = self.model.stop_training = True
