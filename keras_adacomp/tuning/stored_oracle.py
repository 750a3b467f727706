"""The part of an oracle that keeps KerasTuner's own state in step with our store."""

from __future__ import annotations

import numbers
import os
from typing import Any

import keras_tuner as kt
from keras_tuner.engine.trial import Trial

from . import objectives
from .bandits.arms import Pull
from .project import Project
from .report import SearchReport
from .reporting import build_report
from .space import SearchSpace
from .store import Store


class StoredOracle(kt.Oracle):
    """Opens and saves a project, and answers from it.

    The private `_set_project_dir` is overridden, as the only way to learn the folder.
    """

    seed: int

    def __init__(
        self,
        settings: dict[str, Any],
        objective: Any,
        max_trials: int | None,
        seed: int | None,
        **kwargs: Any,
    ) -> None:
        if seed is not None and (not isinstance(seed, numbers.Integral) or seed < 0):
            raise ValueError(f"`seed` must be None or a whole number from 0 up, but is {seed!r}.")
        super().__init__(
            objective=objectives.resolve(objective),
            max_trials=max_trials,
            max_consecutive_failed_trials=None,
            **kwargs,
        )
        if self.objective.direction not in ("min", "max"):
            raise ValueError(
                f'The objective\'s direction must be "min" or "max", but is '
                f"{self.objective.direction!r}."
            )
        self._seed_is_given = seed is not None
        if seed is not None:
            self.seed = int(seed)  # KerasTuner takes 0 for no seed
        parts = getattr(self.objective, "objectives", [self.objective])
        directions = sorted([each.name, each.direction] for each in parts)
        self.store = Store({"objective": directions, **settings})
        self.trials, self.runs, self.sign = self.store.trials, self.store.runs, self.store.sign
        self._project: Project | None = None

    def _set_project_dir(self, directory: Any, project_name: str) -> None:
        super()._set_project_dir(directory, project_name)
        self._project = Project(os.path.join(directory, project_name))
        self._project.forget_tuner()

    def open(self) -> Store:
        """Reads the stored trials, once. It is not done sooner since `overwrite` comes later."""
        store = self.store
        if self._project and not store.is_open:
            store.open(self._project)
            if store.seed is not None and not self._seed_is_given:
                self.seed = store.seed
            self.requeue()
            if self._project.folder.exists():
                self._project.restore_tuner()
        return store

    def requeue(self) -> None:
        """Gives KerasTuner the order of the trials, and those that are waiting to be run."""
        ended = {name: run.order for name, run in self.runs.items() if run.order is not None}
        taken = ended.keys() | {trial.trial_id for trial in self.ongoing_trials.values()}
        state = {
            "run_times": {},  # or a pause would use up a retry
            "start_order": list(self.trials),
            "end_order": sorted(ended, key=ended.__getitem__),
            "retry_queue": [name for name in reversed(self.trials) if name not in taken],
        }
        self.set_state(self.get_state() | state)

    def save(self) -> None:
        self.open().seed = self.seed
        self.store.save_header(self.hyperparameters.space)

    def reload(self) -> None:
        store = self.open()
        self.hyperparameters.merge(store.undeclared(self.hyperparameters.space))

    @property
    def space(self) -> SearchSpace:
        return self.open().space(self.hyperparameters.space)

    def pulls(self) -> list[Pull]:
        return self.store.pulls(self.space)

    def update_space(self, hyperparameters: kt.HyperParameters) -> None:
        SearchSpace(hyperparameters.space)  # raises on a bad range
        self.open().check_ranges(hyperparameters.space)
        super().update_space(hyperparameters)

    def get_best_trials(self, num_trials: int = 1) -> list[Trial]:
        """Returns the best run of each of the best arms. An arm that ever diverged is left out."""
        return self.store.best_trials(self.space)[:num_trials]

    def report(self) -> SearchReport:
        """Returns the answer so far: one row for each arm, the good range, and any warnings."""
        return build_report(self.store, self.space)
