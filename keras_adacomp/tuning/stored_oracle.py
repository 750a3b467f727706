"""A KerasTuner oracle whose project survives a crash and refuses a search that has changed."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import keras_tuner as kt
import numpy as np
from keras_tuner.engine.trial import Trial, TrialStatus

from . import objectives
from .project import START_AFRESH, Project, Run
from .space import describe

MISJUDGED = (
    "A leading run is from a search that minimized a score that should be maximized. It is now "
    "ranked rightly, but its best weights were not saved. Train a model with "
    "`get_best_hyperparameters()`."
)


class StoredOracle(kt.Oracle):
    """Keeps a `Run` beside each trial, and derives all other state from the trials on disk.

    It overrides two private methods, for want of public ones: `_set_project_dir` is the only way
    to learn the folder, and `_save_trial` the only way to write a trial atomically.
    """

    def __init__(self, settings: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.runs: dict[str, Run] = {}
        self.project: Project | None = None
        self.seconds = 0.0
        self.misjudged: list[str] = []  # trials that ended under the wrong direction
        self._parts = getattr(self.objective, "objectives", [self.objective])
        self.settings = {
            "objective": sorted([each.name, each.direction] for each in self._parts),
            **settings,
        }
        self._is_open = False
        self._stored_space: list[Any] = []
        self._first_space: list[str] | None = None  # what was declared before the first trial

    def _set_project_dir(self, directory: Any, project_name: str) -> None:
        super()._set_project_dir(directory, project_name)
        self.project = Project(os.path.join(directory, project_name))
        self.project.forget_tuner()

    def _save_trial(self, trial: Trial) -> None:
        self.before_saving(trial)
        run = self.runs[trial.trial_id]
        # KerasTuner has just dropped or redrawn any value whose name is used in two scopes.
        trial.hyperparameters.values.update(run.values)
        if self.project:
            self.project.write_trial(trial.get_state(), run)

    def before_saving(self, trial: Trial) -> None:
        raise NotImplementedError

    def save(self) -> None:
        if self.project:
            self.open()
            space = kt.HyperParameters()
            space.merge([*self.hyperparameters.space, *self._undeclared()])
            self.project.write_header(
                {
                    "settings": self.settings,
                    "misjudged": self.misjudged,
                    "seed": self.seed,
                    "seconds": self.seconds,
                    "first_space": self._first_space,
                    "hyperparameters": space.get_config(),
                }
            )

    def reload(self) -> None:
        self.open()
        self.hyperparameters.merge(self._undeclared())

    def open(self) -> None:
        """Reads the stored trials, once. It is not done sooner since `overwrite` comes later."""
        if self._is_open or not self.project:
            return
        if header := self.project.read_header():
            trials = self.project.read_trials()
            if header["settings"]["objective"] != self.settings["objective"] == meant(header):
                header["settings"]["objective"] = meant(header)
                header["misjudged"] = [t["trial_id"] for t, run in trials if run.order is not None]
            for name, stored in header["settings"].items():
                if stored != self.settings.get(name):
                    raise self._changed(f"{name} was {stored} and is now {self.settings.get(name)}")
            self._restore(header, trials)
            self.project.restore_tuner()
        self._is_open = True

    def _restore(self, header: dict[str, Any], trials: list[tuple[dict[str, Any], Run]]) -> None:
        if not trials:
            return
        self._stored_space = kt.HyperParameters.from_config(header["hyperparameters"]).space
        self._first_space, self.seconds = header["first_space"], header["seconds"]
        self.trials = {state["trial_id"]: Trial.from_state(state) for state, _ in trials}
        self.runs = {state["trial_id"]: run for state, run in trials}
        ended = {name: run.order for name, run in self.runs.items() if run.order is not None}
        self.set_state(
            {
                **self.get_state(),
                "seed": header["seed"],
                "start_order": list(self.trials),
                "end_order": sorted(ended, key=ended.__getitem__),
                "retry_queue": [name for name in reversed(self.trials) if name not in ended],
            }
        )
        for name in self.trials.keys() - ended.keys():
            self.trials[name].status = TrialStatus.RUNNING
        self.misjudged = header.get("misjudged", [])
        for name in self.misjudged:
            if self.runs[name].outcome in ("finished", "stopped"):
                self._rescore(self.trials[name], self.runs[name])

    def _rescore(self, trial: Trial, run: Run) -> None:
        """Done at each opening, so that no stored trial has to be rewritten."""
        if len(self._parts) == 1:
            trial.score = max(run.curve, default=trial.score)
            return
        logs = {p.name: np.mean(trial.metrics.get_last_value(p.name)) for p in self._parts}
        trial.score = float(self.objective.get_value(logs))
        run.curve = []  # sums with a wrong sign

    def update_space(self, hyperparameters: kt.HyperParameters) -> None:
        self.open()
        self.check_ranges(hyperparameters.space)
        super().update_space(hyperparameters)

    def check_ranges(self, declared: Iterable[Any]) -> None:
        stored = dict(map(describe, self._stored_space))
        for name, now in map(describe, declared):
            if stored.get(name, now) != now:
                raise self._changed(f"{name} was {stored[name]} and is now {now}")

    def settle_space(self) -> list[Any]:
        """Joins the declared space to the stored one. Returns the hyperparameters that only a
        trial declares, whose ranges therefore have yet to be checked."""
        self.open()
        self.check_ranges(self.hyperparameters.space)
        declared = sorted(describe(hp)[0] for hp in self.hyperparameters.space)
        if self._first_space is None:
            self._first_space = declared
        known = {describe(hp)[0] for hp in self._stored_space} or set(declared)
        if not set(self._first_space) <= set(declared) <= known:
            raise self._changed(f"hyperparameters were {self._first_space} and are now {declared}")
        late = self._undeclared()
        self.hyperparameters.merge(late)
        self.save()  # before any trial, which is of no use without it
        return late

    def _undeclared(self) -> list[Any]:
        declared = {describe(hp)[0] for hp in self.hyperparameters.space}
        return [hp for hp in self._stored_space if describe(hp)[0] not in declared]

    def _changed(self, how: str) -> ValueError:
        folder = self.project.folder if self.project else "the project"
        return ValueError(f"{folder} holds a different search: its {how}. {START_AFRESH}")


def meant(header: dict[str, Any]) -> list[list[str]]:
    """The names and directions of a project's objective, with any wrong guess put right."""
    stored = header["settings"]["objective"]
    return stored if "misjudged" in header else objectives.corrected(stored)
