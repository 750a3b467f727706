"""The oracle behind `ZoomingTuner`: it hears every epoch, stops runs, and keeps the budget.

Workers reach an oracle only through KerasTuner's fixed calls, so an epoch arrives as an
`update_trial` with the keys below, and the order to stop goes back as the trial's status.
"""

from __future__ import annotations

import dataclasses
import numbers
from typing import Any

import keras_tuner as kt
import numpy as np
from keras_tuner.engine.trial import Trial, TrialStatus

from .bandit_oracle import BanditOracle, check_positive
from .bandits import stopping
from .bandits.adaptive import AdaptiveZooming
from .oracles import zooming
from .project import Run

PLANNED_EPOCHS = "tuner/planned_epochs"
OBJECTIVE = "tuner/objective"
TRAINING_LOSS = "tuner/training_loss"

SCOUTS = 4
SCOUT_SHARE = 0.1  # of a run
LEAST_EPOCHS_TO_SCOUT = 4


class Supervisor(BanditOracle):
    def __init__(
        self,
        objective: Any,
        max_trials: int | None = None,
        max_total_epochs: int | None = None,
        max_minutes: float | None = None,
        stop_early: bool = True,
        variant: str = "adaptive",
        radius_scale: float | None = None,
        **kwargs: Any,
    ) -> None:
        if max_trials is None and max_total_epochs is None and max_minutes is None:
            raise ValueError(
                "A search needs a budget. Pass `max_trials`, `max_total_epochs` or `max_minutes`."
            )
        for name, limit, kind in (
            ("max_trials", max_trials, numbers.Integral),
            ("max_total_epochs", max_total_epochs, numbers.Integral),
            ("max_minutes", max_minutes, numbers.Real),
        ):
            if limit is not None:
                check_positive(name, limit, kind)
        super().__init__(*zooming(variant, radius_scale), objective, max_trials, **kwargs)
        self.max_total_epochs, self.max_minutes = max_total_epochs, max_minutes
        # The published algorithm has no use for half a run.
        self.stop_early = stop_early and variant == "adaptive"
        self.epochs_per_trial = 1

    def expect_epochs(self, epochs: int) -> None:
        if self.max_total_epochs and epochs > self.max_total_epochs:
            raise ValueError(
                f"`max_total_epochs` is the budget of the whole search, but {self.max_total_epochs}"
                f" is less than one trial's {epochs} epochs. Raise it to several times that."
            )
        self.epochs_per_trial = epochs

    def _epochs_left(self) -> float:
        """Counts each run in progress at its full length, so that workers cannot overspend."""
        taken = sum(
            (run.planned_epochs or self.epochs_per_trial) if run.order is None else run.epochs
            for run in self.runs.values()
        )
        return (self.max_total_epochs or np.inf) - taken

    def _time_used(self) -> float:
        return self.seconds / (60 * self.max_minutes) if self.max_minutes else 0.0

    def _has_answer(self) -> bool:
        return any(run.outcome == "finished" for run in self.runs.values())

    def plan_run(self) -> Run | None:
        only_scouted = all(run.scout and run.outcome != "finished" for run in self.runs.values())
        if self._epochs_left() < self.epochs_per_trial:
            return None
        if self._time_used() >= 1 and not only_scouted:
            return None
        scouting = self.stop_early and only_scouted and self._can_scout()
        if isinstance(self.bandit, AdaptiveZooming):
            self.bandit = dataclasses.replace(self.bandit, scouting=scouting)
        run = super().plan_run()
        if run is None:
            return None
        earlier = [other for other in self.runs.values() if other.values == run.values]
        run.scout = scouting and not earlier
        # The n-th runs of all arms share a seed, so that luck favours none of them.
        replays = sum(other.outcome != "stopped" for other in earlier)
        run.seed = int(np.random.default_rng([self.seed, replays]).integers(2**31 - 1))
        return run

    def _can_scout(self) -> bool:
        """Scouts take at most half of the budget, and always leave enough for a whole run."""
        count = len(self.runs) + 1
        return (
            count <= SCOUTS * self.space.domain.dimensions
            and count <= (self.max_trials or np.inf) / 2
            and self._epochs_left() >= 2 * self.epochs_per_trial
            and self._time_used() < 0.25
        )

    def update_trial(self, trial_id: str, metrics: Any, step: int = 0) -> Trial:
        if PLANNED_EPOCHS not in metrics:
            return super().update_trial(trial_id, metrics, step)
        stop = self._hear_epoch(self.runs[trial_id], metrics)
        status = TrialStatus.STOPPED if stop else TrialStatus.RUNNING
        return Trial(kt.HyperParameters(), trial_id, status)

    @kt.synchronized
    def _hear_epoch(self, run: Run, metrics: Any) -> bool:
        self.tick()
        run.epochs += 1
        run.planned_epochs = self.epochs_per_trial = int(metrics[PLANNED_EPOCHS])
        for key, curve in (OBJECTIVE, run.curve), (TRAINING_LOSS, run.training_losses):
            if key in metrics:
                curve.append(float(metrics[key]))
        losses = [self.sign * value for value in run.curve]
        if not np.isfinite(losses).all() or stopping.exploded(run.training_losses or losses):
            run.outcome = "diverged"
        elif (run.outcome == "running" and run.epochs < run.planned_epochs) and (
            self._over_budget() or (OBJECTIVE in metrics and self._seen_enough(run, losses))
        ):
            run.outcome = "stopped"
        return run.outcome != "running"

    def _over_budget(self) -> bool:
        spent = sum(run.epochs for run in self.runs.values()) + len(self.ongoing_trials) - 1
        out_of_time = self._time_used() >= 1 and self._has_answer()
        return out_of_time or spent >= (self.max_total_epochs or np.inf)

    def _seen_enough(self, run: Run, losses: list[float]) -> bool:
        if run.scout and run.planned_epochs >= LEAST_EPOCHS_TO_SCOUT:
            return run.epochs >= SCOUT_SHARE * run.planned_epochs
        # Cutting an arm's second run short would bias its mean, or stop it for the same reason.
        tried = [r for r in self.runs.values() if r.values == run.values and not r.scout]
        return self.stop_early and len(tried) < 2 and stopping.hopeless(losses, self.pulls())

    def score_trial(self, trial: Trial) -> None:
        run = self.runs[trial.trial_id]
        if run.outcome == "running" and stopping.blew_up(run.training_losses):
            run.outcome = "diverged"
        super().score_trial(trial)

    def end_trial(self, trial: Trial) -> None:
        super().end_trial(trial)
        self._drop_checkpoints(self.runs[trial.trial_id].values)

    @kt.synchronized
    def _drop_checkpoints(self, values: dict[str, Any]) -> None:
        """Of one arm's checkpoints, keeps only the one that `get_best_models` may load."""
        needed = {trial.trial_id for trial in self.get_best_trials(len(self.trials))}
        for trial_id, run in self.runs.items():
            unneeded = run.values == values and run.order is not None and trial_id not in needed
            if self.project and unneeded:
                (self.project.trial_folder(trial_id) / "checkpoint.weights.h5").unlink(True)
