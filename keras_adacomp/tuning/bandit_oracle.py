"""The adapter through which KerasTuner drives any of our bandits."""

from __future__ import annotations

import math
import numbers
import os
import warnings
from time import monotonic
from typing import Any

import keras_tuner as kt
import numpy as np
from keras_tuner.engine.trial import Trial, TrialStatus

from . import objectives
from .bandits.arms import Bandit, Pull, group_arms, rank_arms
from .project import Run
from .report import SearchReport, SearchWarning, build_report, range_warnings
from .space import SearchSpace, describe
from .stored_oracle import MISJUDGED, StoredOracle


def check_positive(name: str, value: Any, kind: type = numbers.Integral) -> None:
    if isinstance(value, bool) or not isinstance(value, kind) or not 0 < value < math.inf:  # type: ignore[operator]
        noun = "whole number" if kind is numbers.Integral else "finite number"
        raise ValueError(f"`{name}` must be a {noun} above 0, but is {value!r}. Pass one.")


class BanditOracle(StoredOracle):
    """Turns trials into pulls and the bandit's choice into values.

    Nothing here raises while KerasTuner's lock is held, since that lock would never be released.
    """

    seed: int

    def __init__(
        self,
        bandit: Bandit,
        settings: dict[str, Any],
        objective: Any,
        max_trials: int | None,
        seed: int | None = None,
        max_consecutive_failed_trials: int | None = 3,
        **kwargs: Any,
    ) -> None:
        if seed is not None and (not isinstance(seed, numbers.Integral) or seed < 0):
            raise ValueError(f"`seed` must be None or a whole number from 0 up, but is {seed!r}.")
        super().__init__(
            settings,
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
        if seed is not None:
            self.seed = int(seed)  # KerasTuner takes 0 for no seed
        self.bandit = bandit
        self.sign = 1 if self.objective.direction == "min" else -1
        self._failure_limit = max_consecutive_failed_trials
        self._failures = 0
        self.error: Exception | None = None
        self._unchecked: list[Any] | None = None
        self._started: dict[str, float] = {}
        self._clock = monotonic()
        self._warned: set[str] = set()
        self._ended_pulls: dict[str, Pull] = {}
        self._space = SearchSpace(self.hyperparameters.space)

    @property
    def space(self) -> SearchSpace:
        entries = [*self.hyperparameters.space, *self._undeclared()]
        if len(entries) != len(self._space.entries):
            self._space, self._ended_pulls = SearchSpace(entries), {}
        return self._space

    def pulls(self) -> list[Pull]:
        """Returns one pull for each trial, in the order in which they started."""
        self.open()
        space = self.space
        return [self._ended_pulls.get(name) or self._pull(name, space) for name in self.start_order]

    def _pull(self, trial_id: str, space: SearchSpace) -> Pull:
        run = self.runs[trial_id]
        point = space.encode(run.values)
        if run.order is None:
            return Pull(point, budget=run.budget)
        sound = run.outcome in ("finished", "stopped")
        loss = self.sign * self.trials[trial_id].score if sound else math.inf
        curve = tuple(self.sign * value for value in run.curve)
        self._ended_pulls[trial_id] = Pull(point, loss, run.budget, run.outcome == "stopped", curve)
        return self._ended_pulls[trial_id]

    def update_space(self, hyperparameters: kt.HyperParameters) -> None:
        SearchSpace(hyperparameters.space)  # raises on a bad range
        super().update_space(hyperparameters)

    def create_trial(self, tuner_id: str) -> Trial:
        if self._unchecked is None:
            self._unchecked = self.settle_space()
            self._clock = monotonic()
            self._warn(range_warnings(self.space))
        trial = self._start_trial(tuner_id)
        if trial.status == TrialStatus.STOPPED:
            self._conclude()
        return trial

    @kt.synchronized
    def _start_trial(self, tuner_id: str) -> Trial:
        self.tick()
        if self.error:
            self.tuner_ids.discard(tuner_id)
            return Trial(self.get_space(), "stopped", TrialStatus.STOPPED)
        trial = super().create_trial(tuner_id)
        if trial.status == TrialStatus.RUNNING:
            # A rerun starts clean: a tuner reports nothing for a trial that has its objective.
            trial.metrics.metrics.clear()
            old = self.runs[trial.trial_id]
            run = self.runs[trial.trial_id] = Run(old.values, old.budget, old.seed, old.scout)
            self._started[trial.trial_id] = monotonic()
            values = {**trial.hyperparameters.values, **run.values}
            # Left out, an unchecked hyperparameter is declared anew, with today's range.
            unchecked = {describe(hp)[0] for hp in self._unchecked or []}
            if unchecked:
                known = [
                    hp for hp in trial.hyperparameters.space if describe(hp)[0] not in unchecked
                ]
                trial.hyperparameters = kt.HyperParameters()
                trial.hyperparameters.merge(known)
            orders = {"tuner/epochs": run.budget, "tuner/seed": run.seed}
            orders = {name: value for name, value in orders.items() if value is not None}
            trial.hyperparameters.values = {**values, **orders}
        return trial

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        run = self.plan_run()
        if run is None:
            return {"status": TrialStatus.STOPPED}
        self.runs[trial_id] = run
        return {"status": TrialStatus.RUNNING, "values": dict(run.values)}

    def plan_run(self) -> Run | None:
        space, pulls = self.space, self.pulls()
        if not space.axes:
            # Hyperparameters that `HyperModel.fit` declares are known only after a trial.
            if not any(run.outcome not in ("running", "failed") for run in self.runs.values()):
                return Run(space.decode(()))
            self.error = nothing_to_search()
            return None
        choice = self.bandit.ask(
            pulls, space.domain, np.random.default_rng([self.seed, len(pulls)])
        )
        if choice is None:
            return None
        values = space.decode(choice.point)
        for trial_id, pull in zip(self.start_order, pulls, strict=True):
            if pull.point == choice.point:  # a replay gets the very same values
                values.update(self.runs[trial_id].values)
                break
        return Run(values, choice.budget)

    def score_trial(self, trial: Trial) -> None:
        """Gives a diverged trial the worst score, where KerasTuner would count a failure."""
        run = self.runs[trial.trial_id]
        history = trial.metrics.get_history(self.objective.name)
        if all(math.isfinite(each.mean()) for each in history) and run.outcome != "diverged":
            super().score_trial(trial)
            trial.score = float(trial.score)
            run.outcome = "stopped" if run.outcome == "stopped" else "finished"
        else:
            trial.score, trial.best_step, run.outcome = self.sign * math.inf, 0, "diverged"

    def end_trial(self, trial: Trial) -> None:
        try:
            SearchSpace(trial.hyperparameters.space)
            self.check_ranges(trial.hyperparameters.space)
            if not self.allow_new_entries:
                self.update_space(trial.hyperparameters)
        except (ValueError, RuntimeError) as error:
            self.error = error
            self._abandon(trial)
        else:
            self._record(trial)
        self._raise_error()

    @kt.synchronized
    def _abandon(self, trial: Trial) -> None:
        """Leaves the trial unfinished on disk, to be run again once the cause is put right."""
        for tuner_id, ongoing in list(self.ongoing_trials.items()):
            if ongoing.trial_id == trial.trial_id:
                del self.ongoing_trials[tuner_id]

    @kt.synchronized
    def _record(self, trial: Trial) -> None:
        run, values = self.runs[trial.trial_id], trial.hyperparameters.values
        if run.order is not None:
            return
        values.pop("tuner/seed", None)
        run.values = {name: value for name, value in values.items() if name != "tuner/epochs"}
        run.seconds = monotonic() - self._started[trial.trial_id]
        declared = {describe(hp)[0] for hp in trial.hyperparameters.space}
        self._unchecked = [hp for hp in self._unchecked or [] if describe(hp)[0] not in declared]
        self.tick()
        self.update_space(trial.hyperparameters)
        self.save()  # a late hyperparameter is stored before the trial that has it
        super().end_trial(trial)

    def before_saving(self, trial: Trial) -> None:
        """Closes the run of a trial that has just ended, so that one write stores both."""
        run = self.runs[trial.trial_id]
        if run.order is not None or self.end_order[-1:] != [trial.trial_id]:
            return
        run.order = len(self.end_order) - 1
        if trial.status != TrialStatus.COMPLETED:
            run.outcome = "failed"
        self._failures = self._failures + 1 if run.outcome == "failed" else 0
        if self._failures == self._failure_limit:
            self.error = self._failure(f"{self._failures} trials in a row")

    def _failure(self, which: str) -> RuntimeError:
        message = self.trials[self.end_order[-1]].message or "See the workers' output."
        return RuntimeError(
            f"{which} raised an exception. Fix it, and check that training logs the objective, "
            f"{self.objective.name!r}. The last one was:\n{message}"
        )

    def _conclude(self) -> None:
        if self.ongoing_trials:
            return
        if not self.error and self.runs and all(r.outcome == "failed" for r in self.runs.values()):
            self.error = self._failure("Every trial")
        self._raise_error()
        self._warn([str(self.error)] if self.error else self.report().warnings)

    def _raise_error(self) -> None:
        # On a chief, raising would kill one worker and leave the rest waiting. They are stopped.
        if self.error and "KERASTUNER_ORACLE_IP" not in os.environ:
            error, self.error, self._failures = self.error, None, 0
            raise error

    def _warn(self, messages: list[str]) -> None:
        for message in messages:
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, SearchWarning, stacklevel=2)

    def tick(self) -> None:
        """Brings `seconds`, the time searched by this and earlier processes, up to date."""
        now = monotonic()
        self.seconds += now - self._clock
        self._clock = now

    def get_best_trials(self, num_trials: int = 1) -> list[Trial]:
        """Returns the best run of each of the best arms by mean.

        An arm that ever diverged, or that never ran to the end, is left out.
        """
        pulls = self.pulls()
        best = []
        for arm in rank_arms(group_arms(pulls))[:num_trials]:
            position = next(
                i for i in arm.pulls if pulls[i].loss == min(arm.losses) and not pulls[i].stopped
            )
            best.append(self.trials[self.start_order[position]])
        return best

    def report(self) -> SearchReport:
        """Returns the answer so far: one row for each arm, the good range, and any warnings."""
        pulls = self.pulls()
        runs = {trial_id: self.runs[trial_id] for trial_id in self.start_order}
        report = build_report(self.objective, self.space, self.bandit, pulls, runs)
        if any(trial.trial_id in self.misjudged for trial in self.get_best_trials()):
            report.warnings.append(MISJUDGED)
        return report


def nothing_to_search() -> ValueError:
    return ValueError(
        "The search space has no hyperparameter with more than one value. Declare one in `build`, "
        'such as hp.Float("learning_rate", 1e-5, 1, sampling="log").'
    )
