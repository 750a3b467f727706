"""All that is known of a search. It is read from a project once, and refuses another search."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import keras_tuner as kt
import numpy as np
from keras_tuner.engine.trial import Trial, TrialStatus

from . import objectives
from .bandits.arms import Pull, best_pull, group_arms, rank_tried
from .project import START_AFRESH, Project, Run
from .space import SearchSpace, describe


class Store:
    """Holds each trial with its `Run`, in the order in which they started, and the header."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings, self._parts = settings, settings["objective"]
        # KerasTuner minimizes the signed sum of several objectives.
        several = len(self._parts) > 1
        self.objective = kt.Objective(*(["multi_objective", "min"] if several else self._parts[0]))
        self.sign = 1 if self.objective.direction == "min" else -1
        self.project: Project | None = None
        self.trials: dict[str, Trial] = {}
        self.runs: dict[str, Run] = {}
        self.seed: int | None = None
        self.seconds = 0.0
        self.misjudged: list[str] = []  # trials that ended under the wrong direction
        self.descriptions: dict[str, Any] = {}  # of the model and the arguments of `fit`
        self.is_open = False
        self._stored_space: list[Any] = []
        self._first_space: list[str] | None = None  # what was declared before the first trial
        self._space = SearchSpace([])
        self._pulls: dict[tuple[str, int | None, str, int], Pull] = {}

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Store:
        project = Project(folder)
        header = project.read_header()
        if header is None:
            raise FileNotFoundError(
                f"{project.folder} holds no search. Pass the folder `directory/project_name`, the "
                "one with oracle.json."
            )
        store = cls({**header["settings"], "objective": _meant(header)})
        store.open(project)
        return store

    def open(self, project: Project) -> None:
        header = project.read_header()
        trials = project.read_trials() if header else []
        self.project = project
        if header:
            if header["settings"]["objective"] != self.settings["objective"] == _meant(header):
                header["settings"] = {**header["settings"], "objective": _meant(header)}
                header["misjudged"] = [t["trial_id"] for t, run in trials if run.order is not None]
            for name, stored in header["settings"].items():
                if stored != self.settings.get(name):
                    raise self.changed(f"{name} was {stored} and is now {self.settings.get(name)}")
            if trials:
                self._restore(header, trials)
        self.is_open = True

    def _restore(self, header: dict[str, Any], trials: list[tuple[dict[str, Any], Run]]) -> None:
        self._stored_space = kt.HyperParameters.from_config(header["hyperparameters"]).space
        self._first_space, self.seconds = header["first_space"], header["seconds"]
        self.seed, self.misjudged = header["seed"], header.get("misjudged", [])
        self.descriptions = header.get("descriptions", {})
        for state, run in trials:
            trial = self.trials[state["trial_id"]] = Trial.from_state(state)
            self.runs[trial.trial_id] = run
            if run.order is None:
                trial.status = TrialStatus.RUNNING
            elif trial.trial_id in self.misjudged and run.outcome in ("finished", "stopped"):
                self._rescore(trial, run)

    def _rescore(self, trial: Trial, run: Run) -> None:
        """Done at each opening, so that no stored trial has to be rewritten."""
        if len(self._parts) == 1:
            trial.score = max(run.curve, default=trial.score)
            return
        trial.score = sum(
            float(np.mean(trial.metrics.get_last_value(name))) * (1 if way == "min" else -1)
            for name, way in self._parts
        )
        run.curve = []  # sums with a wrong sign

    def save_header(self, declared: Sequence[Any]) -> None:
        if self.project:
            space = kt.HyperParameters()
            space.merge([*declared, *self.undeclared(declared)])
            self.project.write_header(
                {
                    "settings": self.settings,
                    "misjudged": self.misjudged,
                    "seed": self.seed,
                    "seconds": self.seconds,
                    "first_space": self._first_space,
                    "hyperparameters": space.get_config(),
                    "descriptions": self.descriptions,
                }
            )

    def save_trial(self, trial_id: str) -> None:
        if self.project:
            self.project.write_trial(self.trials[trial_id].get_state(), self.runs[trial_id])

    def space(self, declared: Sequence[Any] = ()) -> SearchSpace:
        """The hyperparameters that are declared now, and the other stored ones."""
        entries = [*declared, *self.undeclared(declared)]
        if len(entries) != len(self._space.entries):
            self._space, self._pulls = SearchSpace(entries), {}
        return self._space

    def undeclared(self, declared: Iterable[Any]) -> list[Any]:
        names = {describe(hp)[0] for hp in declared}
        return [hp for hp in self._stored_space if describe(hp)[0] not in names]

    def check_ranges(self, declared: Iterable[Any]) -> None:
        stored = dict(map(describe, self._stored_space))
        for name, now in map(describe, declared):
            if stored.get(name, now) != now:
                raise self.changed(f"{name} was {stored[name]} and is now {now}")

    def check_names(self, declared: Iterable[Any]) -> None:
        """Takes what is declared before any trial. Other hyperparameters may come later."""
        names = sorted(describe(hp)[0] for hp in declared)
        if self._first_space is None:
            self._first_space = names
        known = {describe(hp)[0] for hp in self._stored_space} or set(names)
        if not set(self._first_space) <= set(names) <= known:
            raise self.changed(f"hyperparameters were {self._first_space} and are now {names}")

    def changed(self, how: str) -> ValueError:
        folder = self.project.folder if self.project else "the project"
        return ValueError(f"{folder} holds a different search: its {how}. {START_AFRESH}")

    def pulls(self, space: SearchSpace) -> list[Pull]:
        """Returns one pull for each trial."""
        pulls = []
        for trial_id, run in self.runs.items():
            if run.order is None:
                pulls.append(Pull(space.encode(run.values), budget=run.budget, scout=run.scout))
                continue
            key = trial_id, run.order, run.outcome, run.paused_at
            if key not in self._pulls:
                self._pulls[key] = self.pull(trial_id, space)
            pulls.append(self._pulls[key])
        return pulls

    def pull(self, trial_id: str, space: SearchSpace) -> Pull:
        """Its curve is that of its first model, where all runs can be compared epoch by epoch."""
        run = self.runs[trial_id]
        curve = tuple(itertools.accumulate(run.fold_curves(self.sign)[0], min))
        stopped = run.outcome in ("stopped", "running")
        if stopped and curve:
            loss = curve[-1]
        else:
            sound = run.outcome in ("finished", "stopped")
            loss = self.sign * self.trials[trial_id].score if sound else math.inf
        point = space.encode(run.values)
        failed = run.outcome == "failed"
        return Pull(point, loss, run.budget, stopped, curve, run.scout, run.paused_at > 0, failed)

    def best_trials(self, space: SearchSpace) -> list[Trial]:
        """Returns the best run of each arm that has a score and never diverged, best first."""
        pulls, trials = self.pulls(space), list(self.trials.values())
        return [trials[best_pull(arm, pulls)] for arm in rank_tried(group_arms(pulls), pulls)]


def _meant(header: dict[str, Any]) -> list[list[str]]:
    """The names and directions of a project's objective, with any wrong guess put right."""
    stored = header["settings"]["objective"]
    return stored if "misjudged" in header else objectives.corrected(stored)
