"""The budget of a `ZoomingTuner`, in trials, epochs and minutes, and what is left of it."""

from __future__ import annotations

import math
import numbers
import statistics
from dataclasses import dataclass, field
from datetime import timedelta

from .arguments import check_positive
from .bandits.planner import Budget
from .project import Run
from .store import Store


@dataclass
class Allowance:
    store: Store
    max_trials: int | None
    max_total_epochs: int | None
    max_minutes: float | None
    expected_epochs: int = 1  # of a trial, until one has been heard
    _last_epochs: dict[str, float] = field(default_factory=dict)  # when each run's ended
    _timed: list[float] = field(default_factory=list)  # epochs that did not include a start

    def __post_init__(self) -> None:
        limits = {
            "max_trials": numbers.Integral,
            "max_total_epochs": numbers.Integral,
            "max_minutes": numbers.Real,
        }
        given = [name for name in limits if getattr(self, name) is not None]
        if not given:
            raise ValueError(
                "A search needs a budget. Pass `max_trials`, `max_total_epochs` or `max_minutes`."
            )
        for name in given:
            check_positive(name, getattr(self, name), limits[name])

    def expect(self, epochs: int) -> None:
        if self.max_total_epochs and epochs > self.max_total_epochs:
            raise ValueError(
                f"`max_total_epochs` is the budget of the whole search, but {self.max_total_epochs}"
                f" is less than one trial's {epochs} epochs. Raise it to several times that."
            )
        self.expected_epochs = epochs

    @property
    def _runs(self) -> list[Run]:
        return list(self.store.runs.values())

    def _length(self) -> int:
        """A run that was stopped may have overstated the calls of `fit` that it skipped."""
        known = self._has_answer()
        runs = [run for run in self._runs if run.outcome != "stopped" or not known]
        return max((run.planned_epochs for run in runs), default=0) or self.expected_epochs

    def first_fit(self, run: Run) -> int:
        """The epochs that a run's first model will train for, which `EarlyStopping` may cut."""
        whole = [min(r.folds or [r.epochs]) for r in self._runs if r.outcome == "finished"]
        return min(max(whole, default=run.first_fit), run.first_fit)

    def _spent(self) -> int:
        return sum(run.epochs for run in self._runs)

    def time_epoch(self, trial_id: str, first: bool) -> None:
        """Notes that an epoch has ended, maybe the first since its run started or went on."""
        if not first:
            self._timed.append(self.store.seconds - self._last_epochs[trial_id])
        self._last_epochs[trial_id] = self.store.seconds

    def _costs(self) -> tuple[float, float]:
        """The seconds that an epoch takes, and that starting a run does, compiling included."""
        spent, seconds = self._spent(), self.store.seconds
        if not spent:
            return math.inf, 0.0
        epoch = min(statistics.fmean(self._timed or [math.inf]), seconds / spent) or 1e-9
        return epoch, (seconds - epoch * spent) / len(self._runs)

    def _seconds_left(self) -> float:
        return 60 * (self.max_minutes or math.inf) - self.store.seconds

    def _has_answer(self) -> bool:
        return any(run.outcome == "finished" for run in self._runs)

    def left(self) -> Budget:
        """Counts each run in progress at its full length, so that workers cannot overspend."""
        length, spent = self._length(), self._spent()
        promised = sum(length - run.epochs for run in self._runs if run.outcome == "running")
        epochs = (self.max_total_epochs or math.inf) - spent - promised
        starts = (self.max_trials or math.inf) - len(self._runs)
        seconds = self._seconds_left()
        if self.max_minutes and (spent or seconds <= 0):
            epoch, start = self._costs()
            in_time = (seconds - 2 * start) / epoch  # for the next run, and for finishing the best
            last_chance = seconds > 0 or not self._has_answer()
            starts = 0 if seconds <= 0 and self._runs else starts
            epochs = min(epochs, max(in_time, length if last_chance else 0))
        runs = min(self.max_trials or math.inf, (spent + promised + epochs) / length)
        return Budget(length, epochs, starts, runs)

    def is_spent(self) -> bool:
        others = sum(run.outcome == "running" for run in self._runs) - 1
        out_of_time = self._seconds_left() <= 0 and self._has_answer()
        return out_of_time or self._spent() + others >= (self.max_total_epochs or math.inf)

    def spending(self) -> tuple[float, str, float | None]:
        """The share spent of the budget that is nearest its end, in words, and the seconds left."""
        runs, spent, seconds = self._runs, self._spent(), self.store.seconds
        pace = seconds / spent if spent else math.inf
        epoch, start = self._costs()
        found = []
        if self.max_trials:
            whole = [run.seconds for run in runs if run.outcome == "finished"]
            each = statistics.fmean(whole) if whole else start + epoch * self._length()
            ended = sum(run.order is not None for run in runs)
            left = each * (self.max_trials - ended)
            found.append((ended / self.max_trials, f"{len(runs)}/{self.max_trials} trials", left))
        if most := self.max_total_epochs:
            found.append((spent / most, f"{spent}/{most} epochs", pace * (most - spent)))
        if minutes := self.max_minutes:
            words = f"{timedelta(seconds=round(seconds))} of {minutes:g} min"
            found.append((seconds / (60 * minutes), words, self._seconds_left()))
        share, words, _ = max(found)
        return share, words, min((left for *_, left in found if math.isfinite(left)), default=None)
