"""The adapter through which KerasTuner drives any of our bandits."""

from __future__ import annotations

import json
import math
import os
import warnings
from time import monotonic
from typing import Any

import keras_tuner as kt
import numpy as np
from keras_tuner.engine.trial import Trial, TrialStatus

from .arguments import nothing_to_search
from .bandits.arms import Bandit, Point, group_arms, rank_arms
from .doubts import range_warnings
from .progress import Progress
from .project import Run
from .report import SearchWarning, listed, shown
from .space import SearchSpace, describe
from .stored_oracle import StoredOracle

# These travel among a trial's values, the only way to and from a parallel worker.
SEED, PAUSED_AT, UNUSED = "tuner/seed", "tuner/paused_at", "tuner/unused"


class BanditOracle(StoredOracle):
    """Turns trials into pulls and the bandit's choice into values.

    Nothing here raises while KerasTuner's lock is held, since that lock would never be released.
    The private `_save_trial` is overridden, as the only way to write a trial atomically.
    """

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
        super().__init__(settings, objective, max_trials, seed, **kwargs)
        self.bandit = bandit
        self.progress = Progress()
        kt.Oracle.verbose.fset(self, 0)
        self._failure_limit = max_consecutive_failed_trials
        self._failures = 0
        self.error: Exception | None = None
        self._unchecked: list[Any] | None = None
        self._started: dict[str, float] = {}
        self._clock = monotonic()
        self._warned: set[str] = set()

    @property
    def verbose(self) -> int:
        return self.progress.verbose

    @verbose.setter
    def verbose(self, value: Any) -> None:
        self.progress.verbose = 1 if value == "auto" else value

    def create_trial(self, tuner_id: str) -> Trial:
        if self._unchecked is None:
            self._settle_space()
        self._check_owner()
        trial = self._start_trial(tuner_id)
        if trial.status == TrialStatus.STOPPED:
            self._conclude()
        return trial

    def _settle_space(self) -> None:
        """Joins the declared space to the stored one, of which some may only be seen in a trial."""
        declared = self.hyperparameters.space
        self.open().check_ranges(declared)
        self.store.check_names(declared)
        self._unchecked = self.store.undeclared(declared)
        self.hyperparameters.merge(self._unchecked)
        self.save()  # before any trial, which is of no use without it
        self._clock = monotonic()
        self._warn(range_warnings(self.space))

    def _check_owner(self) -> None:
        try:
            if self._project:
                self._project.check_owner()
        except RuntimeError as error:
            self.error = error

    @kt.synchronized
    def _start_trial(self, tuner_id: str) -> Trial:
        self.tick()
        if self.error:
            self.tuner_ids.discard(tuner_id)
            return Trial(self.get_space(), "stopped", TrialStatus.STOPPED)
        if tuner_id not in self.ongoing_trials:
            self.prepare()
        trial = super().create_trial(tuner_id)
        if trial.status == TrialStatus.RUNNING:
            # A rerun starts clean: a tuner reports nothing for a trial that has its objective.
            trial.metrics.metrics.clear()
            run = self.runs[trial.trial_id]
            run.outcome = "running"
            run.rewind(run.paused_at)
            if not run.paused_at:
                run.planned_epochs = run.first_fit = 0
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
            orders = {"tuner/epochs": run.budget, SEED: run.seed, PAUSED_AT: run.paused_at or None}
            orders = {name: value for name, value in orders.items() if value is not None}
            trial.hyperparameters.values = {**values, **orders}
        return trial

    def prepare(self) -> None:
        """A chance to queue an old trial before a new one is asked for."""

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
        choice = self.bandit.ask(pulls, space.domain, self.random())
        return Run(self.values_at(choice.point), choice.budget) if choice else None

    def random(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(self.runs)])

    def values_at(self, point: Point) -> dict[str, Any]:
        """A replay gets the very same values."""
        pairs = zip(self.runs.values(), self.pulls(), strict=True)
        earlier = next((run.values for run, pull in pairs if pull.point == point), {})
        return self.space.decode(point) | earlier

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
            self.check_trial(trial)
        except (ValueError, RuntimeError) as error:
            self.error = error
            self._abandon(trial)
        else:
            self._record(trial)
            self.show_progress(trial.trial_id)
        self._raise_error()

    def check_trial(self, trial: Trial) -> None:
        """Raises if a trial shows that this is not the search that is stored."""
        if self._project:
            self._project.check_owner()
        SearchSpace(trial.hyperparameters.space)
        self.store.check_ranges(trial.hyperparameters.space)
        if not self.allow_new_entries:
            self.update_space(trial.hyperparameters)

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
        values.pop(SEED, None), values.pop(PAUSED_AT, None)
        run.unused = json.loads(values.pop(UNUSED, "[]"))
        run.values = {name: value for name, value in values.items() if name != "tuner/epochs"}
        run.seconds += monotonic() - self._started[trial.trial_id]
        declared = {describe(hp)[0] for hp in trial.hyperparameters.space}
        self._unchecked = [hp for hp in self._unchecked or [] if describe(hp)[0] not in declared]
        self.tick()
        self.update_space(trial.hyperparameters)
        self.save()  # a late hyperparameter is stored before the trial that has it
        super().end_trial(trial)
        self.after_trial(run)

    def after_trial(self, run: Run) -> None:
        """Called with the lock held, once a trial's end is stored."""

    def _save_trial(self, trial: Trial) -> None:
        run, values = self.runs[trial.trial_id], trial.hyperparameters.values
        if run.order is None and self.end_order[-1:] == [trial.trial_id]:
            self._close(trial, run)
        # KerasTuner has just dropped or redrawn any value whose name is used in two scopes.
        values.update(run.values)
        if run.outcome == "finished":
            trial.hyperparameters.values = {k: v for k, v in values.items() if k not in run.unused}
        if run.order is not None or not run.epochs:  # a restart needs it as it began
            self.store.save_trial(trial.trial_id)

    def _close(self, trial: Trial, run: Run) -> None:
        """Ends the run of a trial that has just ended, so that one write stores both."""
        run.order = 1 + max(
            (r.order for r in self.runs.values() if r.order is not None), default=-1
        )
        if trial.status != TrialStatus.COMPLETED:
            run.outcome = "failed"
        if run.outcome != "stopped":
            run.paused_at = 0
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
        self.progress.close()
        if not self.error and self.runs and all(r.outcome == "failed" for r in self.runs.values()):
            self.error = self._failure("Every trial")
        self._raise_error()
        report = self.report()
        if self.verbose and report.best:
            best = report.best
            print(f"Best {report.objective}: {shown(best.mean)}, at {listed(best.values)}")
        self._warn([str(self.error)] if self.error else report.warnings)

    def _raise_error(self) -> None:
        # On a chief, raising would kill one worker and leave the rest waiting. They are stopped.
        if self.error and "KERASTUNER_ORACLE_IP" not in os.environ:
            self.progress.close()
            error, self.error, self._failures = self.error, None, 0
            raise error

    def _warn(self, messages: list[str]) -> None:
        for message in messages:
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, SearchWarning, stacklevel=2)

    def tick(self) -> None:
        """Brings the time searched, by this and earlier processes, up to date."""
        now = monotonic()
        self.store.seconds += now - self._clock
        self._clock = now

    def spending(self) -> tuple[float, str, float | None]:
        """The share of the budget that is spent, the same in words, and the seconds left."""
        ended, most = len(self.end_order), self.max_trials or math.inf
        left = (most - ended) * self.store.seconds / ended if ended else None
        return ended / most, f"{ended}/{most} trials", left

    def show_progress(self, trial_id: str) -> None:
        if not self.verbose:
            return
        run, pulls = self.runs[trial_id], self.pulls()
        news = f"trial {int(trial_id) + 1} "
        if run.order is None:
            news += f"at epoch {run.epochs}/{run.planned_epochs}"
        else:
            news += "paused" if run.paused_at else run.outcome
            news += f" at epoch {run.epochs}" if run.outcome == "stopped" else ""
        best = [arm.mean for arm in rank_arms(group_arms(pulls))[:1]]
        early = [pull.score for pull in pulls if pull.has_result]
        if best or early:
            score = shown(self.sign * min(best or early)) + ("" if best else " (unfinished)")
            news = f"best {self.objective.name} {score} | {news}"
        self.progress.show(*self.spending(), news)
