"""The oracle behind `ZoomingTuner`: it hears every epoch, pauses runs, and keeps the budget.

Workers reach an oracle only through KerasTuner's fixed calls, so an epoch arrives as an
`update_trial` with the keys below, and the order to stop or pause goes back as the trial's status.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import keras_tuner as kt
import numpy as np
from keras_tuner.engine.trial import Trial, TrialStatus

from .allowance import Allowance
from .arguments import check_positive
from .bandit_oracle import BanditOracle
from .bandits import planner, stopping
from .bandits.adaptive import AdaptiveZooming
from .bandits.arms import Pull
from .oracles import zooming
from .project import BEST_WEIGHTS, Run

PLANNED_EPOCHS = "tuner/planned_epochs"  # in all of the trial's calls of `fit` so far
EPOCH = "tuner/epoch"  # counted through those calls; absent as a call begins
OBJECTIVE = "tuner/objective"
TRAINING_LOSS = "tuner/training_loss"
NEW_MODEL = "tuner/new_model"
PAUSABLE = "tuner/pausable"
ENDING = "tuner/ending"  # this call of `fit` ends anyway
STOP, PAUSE = TrialStatus.STOPPED, TrialStatus.IDLE


class Supervisor(BanditOracle):
    def __init__(
        self,
        objective: Any,
        max_trials: int | None = None,
        max_total_epochs: int | None = None,
        max_minutes: float | None = None,
        stop_early: bool = True,
        keep_stopped: int = 16,
        variant: str = "adaptive",
        radius_scale: float | None = None,
        **kwargs: Any,
    ) -> None:
        check_positive("keep_stopped", keep_stopped)
        super().__init__(*zooming(variant, radius_scale), objective, max_trials, **kwargs)
        self.allowance = Allowance(self.store, max_trials, max_total_epochs, max_minutes)
        # The published algorithm has no use for half a run.
        self.stop_early, self.keep_stopped = stop_early and variant == "adaptive", keep_stopped
        self._order: planner.Order | None = None
        self._on_disk: dict[str, tuple[bool, int]] = {}  # the weights that each trial was left with
        self._earlier: list[Run] | None = None  # the whole runs of earlier processes

    def _plan(self, pulls: list[Pull]) -> planner.Order | None:
        assert isinstance(self.bandit, AdaptiveZooming)
        budget = self.allowance.left()
        return planner.plan(self.bandit, pulls, self.space.domain, budget, self.random())

    def prepare(self) -> None:
        runs = list(self.runs.values())
        if self._earlier is None:
            self._earlier = [run for run in runs if run.outcome == "finished"]
        waiting = sum(run.order is None for run in runs) > len(self.ongoing_trials)
        planned = self.stop_early and self.space.axes and not waiting
        self._order = self._plan(self.pulls()) if planned else None
        if self._order and self._order.resumes is not None:
            trial_id = list(self.runs)[self._order.resumes]
            self.runs[trial_id].order, self.runs[trial_id].outcome = None, "running"
            self.store.save_trial(trial_id)
            self.requeue()

    def plan_run(self) -> Run | None:
        if self.stop_early and self.space.axes:
            run = self._order and Run(self.values_at(self._order.point), scout=self._order.scout)
        else:
            run = super().plan_run() if self.allowance.left().allows_a_run else None
        if run:
            # The n-th runs of all arms share a seed, so that luck favours none of them.
            replays = sum(
                r.values == run.values and r.outcome != "stopped" for r in self.runs.values()
            )
            run.seed = int(np.random.default_rng([self.seed, replays]).integers(2**31 - 1))
        return run

    def update_trial(self, trial_id: str, metrics: Any, step: int = 0) -> Trial:
        if PLANNED_EPOCHS not in metrics:
            self._check_owner()
            return (
                self.trials[trial_id]
                if self.error
                else super().update_trial(trial_id, metrics, step)
            )
        return Trial(kt.HyperParameters(), trial_id, self._hear(trial_id, metrics))

    @kt.synchronized
    def _hear(self, trial_id: str, metrics: Any) -> str:
        self.tick()
        run = self.runs[trial_id]
        run.planned_epochs = max(run.planned_epochs, int(metrics[PLANNED_EPOCHS]))
        if run.outcome != "running":
            return STOP
        if EPOCH not in metrics:
            if (
                self.allowance.is_spent()
                or metrics.get(NEW_MODEL)
                and self._behind_after_folds(run)
            ):
                run.outcome, run.paused_at = "stopped", 0
                return STOP
            run.folds += [len(run.curve)] if metrics.get(NEW_MODEL) else []
            return TrialStatus.RUNNING
        self._note_epoch(run, metrics)
        self.allowance.time_epoch(trial_id, first=run.epochs in (1, run.paused_at + 1))
        if self.progress.live:
            self.show_progress(trial_id)
        if stopping.exploded(run.fold_curves(self.sign)[-1] or run.training_losses[-run.epochs :]):
            run.outcome = "diverged"
            return STOP
        if run.epochs >= metrics[PLANNED_EPOCHS] or metrics.get(ENDING):
            return TrialStatus.RUNNING
        pausable = bool(metrics.get(PAUSABLE) and self.stop_early and OBJECTIVE in metrics)
        judged = self.stop_early and OBJECTIVE in metrics and not run.folds
        if not (self.allowance.is_spent() or (judged and self._seen_enough(trial_id, pausable))):
            return TrialStatus.RUNNING
        run.outcome, run.paused_at = "stopped", run.epochs if pausable else 0
        return PAUSE if pausable else STOP

    def _note_epoch(self, run: Run, metrics: Any) -> None:
        epoch = int(metrics[EPOCH])
        if epoch <= run.epochs:  # it could not go on from its pause, and has started over
            run.rewind(epoch - 1)
        run.epochs, run.first_fit = epoch, run.first_fit or int(metrics[PLANNED_EPOCHS])
        if epoch > run.first_fit:  # a call that trains is known better than one that was skipped
            run.planned_epochs = int(metrics[PLANNED_EPOCHS])
        for key, curve in (OBJECTIVE, run.curve), (TRAINING_LOSS, run.training_losses):
            if key in metrics:  # an epoch that was not validated takes the next result
                curve += [float(metrics[key])] * (epoch - len(curve))

    def _is_replay(self, run: Run) -> bool:
        """Cutting an arm's second run short would bias its mean, or stop it for the same reason."""
        others = (r for r in self.runs.values() if r is not run and r.values == run.values)
        return any(other.given_up or other.outcome != "stopped" for other in others)

    def _seen_enough(self, trial_id: str, pausable: bool) -> bool:
        run, position = self.runs[trial_id], list(self.runs).index(trial_id)
        length = self.allowance.first_fit(run)
        if run.scout and not run.paused_at:
            return run.epochs >= planner.scout_epochs(length)
        if run.given_up or self._is_replay(run):
            return False
        pulls, now = self.pulls(), self.store.pull(trial_id, self.space)
        steady = [p for p, r in zip(pulls, self.runs.values(), strict=True) if not _relapsed(r)]
        if stopping.hopeless(now.curve, steady):
            run.given_up = True
            return True
        if not (pausable and planner.is_rung(run.epochs, length, self.space.domain)):
            return False
        # Would we choose this run, if it were paused now?
        run.outcome, run.paused_at, before = "stopped", run.epochs, run.paused_at
        pulls[position] = self.store.pull(trial_id, self.space)
        order = self._plan(pulls)
        run.outcome, run.paused_at = "running", before
        return order is not None and order.resumes not in (None, position)

    def _fold_means(self, run: Run) -> list[float]:
        """The mean score over the first fold, the first two, and so on."""
        totals = itertools.accumulate(min(c) for c in run.fold_curves(self.sign) if c)
        return [total / count for count, total in enumerate(totals, 1)]

    def _behind_after_folds(self, run: Run) -> bool:
        if not self.stop_early or run.given_up or self._is_replay(run):
            return False
        whole = [
            self._fold_means(r) for r in self.runs.values() if r.outcome == "finished" and r.folds
        ]
        run.given_up = stopping.behind(self._fold_means(run), [means for means in whole if means])
        return run.given_up

    def check_trial(self, trial: Trial) -> None:
        """Also sees a change in epochs that `HyperModel.fit` sets, unless they are searched."""
        super().check_trial(trial)
        run, earlier = self.runs[trial.trial_id], self._earlier or []
        lengths = {other.first_fit for other in earlier}
        points = np.array([self.space.encode(other.values) for other in earlier])
        constant = len(earlier) > 2 and len(lengths) == 1 and all(np.ptp(points, axis=0))
        if constant and min(lengths) and run.first_fit not in (0, *lengths):
            raise self.store.changed(f"epochs were {min(lengths)} and are now {run.first_fit}")

    def score_trial(self, trial: Trial) -> None:
        """A stopped trial's own result may include calls of `fit` that were skipped."""
        run = self.runs[trial.trial_id]
        if run.outcome != "stopped" or not run.curve:
            return super().score_trial(trial)
        trial.score = self.sign * self._fold_means(run)[-1]
        trial.best_step = int(np.argmin(run.fold_curves(self.sign)[0] or [0]))

    def after_trial(self, run: Run) -> None:
        if run.outcome == "finished":
            self._drop_blown_up()
        self._drop_weights()

    def _drop_blown_up(self) -> None:
        """Judges earlier runs again, since it takes a run that ended well to show them up."""
        endings = {
            name: self.sign * (run.curve or run.training_losses)[-1]
            for name, run in self.runs.items()
            if run.outcome == "finished" and run.training_losses
        }
        for name, ending in endings.items():
            run = self.runs[name]
            if _relapsed(run) and stopping.far_behind(ending, min(endings.values())):
                run.outcome, self.trials[name].score = "diverged", self.sign * math.inf
                self.store.save_trial(name)

    def _drop_weights(self) -> None:
        """Keeps the best run of each finished arm, and the stopped runs most likely to win."""
        ended = {name: run for name, run in self.runs.items() if run.order is not None}
        best = [trial.trial_id for trial in self.get_best_trials(len(self.runs))]
        names = list(self.runs)
        likely = [names[i] for i in planner.most_likely(self.pulls()) if names[i] in best]
        kept = {name for name in best if ended[name].outcome == "finished"}
        kept.update([name for name in likely if self._has_weights(name)][: self.keep_stopped])
        for name, run in ended.items():
            if run.paused_at and name not in kept:
                run.paused_at = 0
                self.store.save_trial(name)
            state = name in kept, run.paused_at
            if self.store.project and self._on_disk.get(name) != state:
                self.store.project.prune(name, *state)
                self._on_disk[name] = state

    def _has_weights(self, trial_id: str) -> bool:
        project = self.store.project
        saved = project and (project.trial_folder(trial_id) / BEST_WEIGHTS).exists()
        return bool(saved or self.runs[trial_id].paused_at)

    def spending(self) -> tuple[float, str, float | None]:
        return self.allowance.spending()


def _relapsed(run: Run) -> bool:
    return stopping.relapsed(run.training_losses[max(run.folds, default=0) :])
