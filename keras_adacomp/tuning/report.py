"""The answer of a search: its arms, the best one, the range as good as it, and what to doubt."""

from __future__ import annotations

import csv
import math
import os
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .bandits.adaptive import run_noise
from .bandits.arms import Arm, Bandit, Pull, group_arms, points_of, rank_arms, replays_repeat
from .bandits.heights import Scale
from .project import Run
from .space import RangeAxis, SearchSpace, is_rate

EDGE = 0.04
CLIFF_REACH = 3.2  # a factor in the rate: half a decade
CLIFF_HEIGHT = math.log(2)
MANY_DECADES = 2
COUNTS = ("runs", "diverged", "stopped", "failed")


class SearchWarning(UserWarning):
    """A reason to doubt the answer of a search."""


@dataclass(frozen=True)
class TrialRow:
    trial_id: str
    values: dict[str, Any]
    score: float | None  # None unless it finished or was stopped
    outcome: str
    epochs: int
    seconds: float
    best_so_far: float | None  # the mean of the best arm once this trial is counted


@dataclass(frozen=True)
class ArmRow:
    values: dict[str, Any]
    mean: float | None  # over its finished runs
    spread: float | None  # their standard deviation
    runs: int
    diverged: int
    stopped: int
    failed: int
    good: bool  # as good as the best, within noise
    ball: tuple[Any, Any] | None  # the rates that its confidence ball covers


@dataclass(frozen=True)
class SearchReport:
    """The answer of a search. Print it for a table.

    Attributes:
        arms: One row for each configuration, best first.
        trials: One row for each trial, in the order in which they started.
        rate_name: The hyperparameter taken for the learning rate.
        noise: The standard deviation of one run near the best, or `None` if it is not known.
        warnings: Reasons to doubt the answer, each with its remedy.
    """

    objective: str
    direction: str
    rate_name: str | None
    log_scale: bool
    arms: list[ArmRow]
    trials: list[TrialRow]
    noise: float | None
    warnings: list[str]

    @property
    def best(self) -> ArmRow | None:
        return self.arms[0] if self.arms and self.arms[0].good else None

    @property
    def good_range(self) -> tuple[float, float] | None:
        """The lowest and highest rate among the arms that are as good as the best."""
        name = self.rate_name
        rates = [arm.values[name] for arm in self.arms if arm.good and name and name in arm.values]
        return (min(rates), max(rates)) if rates else None

    def _table(self, arms: Sequence[ArmRow]) -> list[list[Any]]:
        names = list(dict.fromkeys(name for arm in self.arms for name in arm.values))
        columns = ["mean", "spread", *COUNTS, "good"]
        rows = [[*map(arm.values.get, names), *(getattr(arm, c) for c in columns)] for arm in arms]
        return [names + columns, *rows]

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Writes one row for each arm."""
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(map(_as_text, row) for row in self._table(self.arms))

    def summary(self, num_arms: int | None = None) -> str:
        cells = [list(map(_format, row)) for row in self._table(self.arms[:num_arms])]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [f"{self.objective} ({self.direction}), {len(self.trials)} trials"]
        lines += ["  ".join(map(str.rjust, row, widths)) for row in cells]
        if self.best:
            values = ", ".join(f"{name}={_format(v)}" for name, v in self.best.values.items())
            lines.append(f"Best: {values}")
        if self.good_range and self.noise is not None:
            low, high = map(_format, self.good_range)
            lines.append(
                f"As good within noise ({self.noise:.2g} a run): {self.rate_name} {low} to {high}"
            )
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])

    def __str__(self) -> str:
        return self.summary()


def _format(value: Any) -> str:
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _as_text(cell: Any) -> Any:
    """Keeps a spreadsheet from running a name or a choice as a formula."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{cell}" if risky else cell


def build_report(
    objective: Any,
    space: SearchSpace,
    bandit: Bandit,
    pulls: Sequence[Pull],
    runs: Mapping[str, Run],
) -> SearchReport:
    sign = 1 if objective.direction == "min" else -1
    arms, history = group_arms(pulls), list(runs.values())
    ranked = rank_arms(arms)
    noise = run_noise(pulls, space.domain) if len(ranked) > 1 else None
    radii = bandit.radii(pulls, space.domain) if arms and space.axes else np.zeros(len(arms))
    rows = {}
    for arm, radius in zip(arms, radii, strict=True):
        outcomes = [history[position].outcome for position in arm.pulls]
        losses = [loss for loss in arm.losses if loss < math.inf]
        values = history[arm.pulls[0]].values
        rows[id(arm)] = ArmRow(
            values=values if arm.budget is None else {**values, "tuner/epochs": arm.budget},
            mean=sign * statistics.fmean(losses) if losses else None,
            spread=statistics.stdev(losses) if len(losses) > 1 else None,
            runs=len(outcomes),
            diverged=outcomes.count("diverged"),
            stopped=outcomes.count("stopped"),
            failed=outcomes.count("failed"),
            good=bool(ranked) and _as_good(arm, ranked[0], noise or 0.0),
            ball=_ball(arm, radius, space),
        )
    return SearchReport(
        objective=objective.name,
        direction=objective.direction,
        rate_name=space.rate.hp.name if space.rate else None,
        log_scale=space.domain.decades is not None,
        arms=[rows.pop(id(arm)) for arm in ranked] + list(rows.values()),
        trials=_trial_rows(pulls, runs, sign),
        noise=noise,
        warnings=range_warnings(space) + _result_warnings(space, arms, history),
    )


def _as_good(arm: Arm, best: Arm, noise: float) -> bool:
    if arm.mean == math.inf or arm.budget != best.budget:
        return False
    return arm.mean - best.mean <= 2 * noise * math.sqrt(1 / len(arm.losses) + 1 / len(best.losses))


def _ball(arm: Arm, radius: float, space: SearchSpace) -> tuple[Any, Any] | None:
    if space.rate is None or space.domain.rate_axis is None:
        return None
    centre = arm.point[space.domain.rate_axis]
    return space.rate.value(max(centre - radius, 0)), space.rate.value(min(centre + radius, 1))


def _trial_rows(pulls: Sequence[Pull], runs: Mapping[str, Run], sign: int) -> list[TrialRow]:
    rows = []
    arms: dict[Any, Arm] = {}
    for (trial_id, run), pull in zip(runs.items(), pulls, strict=True):
        key = pull.point, pull.budget
        if pull.loss is not None and not pull.stopped:
            arms.setdefault(key, Arm(*key)).losses.append(pull.loss)
        leaders = rank_arms(arms.values())
        score = sign * pull.loss if pull.loss is not None and pull.loss < math.inf else None
        best = sign * leaders[0].mean if leaders else None
        epochs = run.epochs or run.budget or 0
        rows.append(TrialRow(trial_id, run.values, score, run.outcome, epochs, run.seconds, best))
    return rows


def range_warnings(space: SearchSpace) -> list[str]:
    return [
        f"{axis.hp.name!r} is searched on a linear scale from {axis.low:g} to {axis.high:g}, so "
        'its lower decades are hardly tried. Pass sampling="log", with a lower bound above 0.'
        for axis in space.axes
        if isinstance(axis, RangeAxis)
        and axis.hp.sampling == "linear"
        and (0 < axis.low * 10**MANY_DECADES <= axis.high or (axis.low == 0 and is_rate(axis)))
        and (is_rate(axis) or not axis.steps)
    ]


def _result_warnings(space: SearchSpace, arms: Sequence[Arm], runs: Sequence[Run]) -> list[str]:
    ranked, outcomes = rank_arms(arms), {run.outcome for run in runs}
    if not ranked:
        if "diverged" in outcomes and outcomes <= {"diverged", "failed"}:
            return [
                "Every trial diverged, so there is no best one. Lower the range of the learning "
                "rate, and check the data for NaN."
            ]
        if outcomes - {"running", "failed"}:
            return ["No configuration has trained to the end without diverging. Raise the budget."]
        return []
    best, found = ranked[0], []
    values = runs[best.pulls[0]].values
    for axis, coordinate in zip(space.axes, best.point, strict=True):
        name = axis.hp.name
        # Zero is a natural bound, and with few values every other one is at an edge.
        at_edge = coordinate > 1 - EDGE or (coordinate < EDGE and axis.ordered and axis.low != 0)
        if at_edge and name in values and axis.ordered and axis.levels > 3 - is_rate(axis):
            side = "upper" if coordinate > 0.5 else "lower"
            found.append(
                f"The best {name!r}, {_format(values[name])}, lies at the {side} edge of its "
                "range. Widen the range on that side, in a new project."
            )
    if cliff := _cliff_beside(best, arms, space):
        found.append(
            f"The best rate lies beside a cliff: at {cliff:.3g} training diverged or was over "
            "twice as bad. Prefer the lower end of the good range."
        )
    if replays_repeat(ranked):
        found.append(
            "Every replay repeated its score exactly, so the noise is unknown. If `build` sets a "
            "random seed, remove that call, or under ZoomingTuner pass it "
            'hp.values.get("tuner/seed", 0).'
        )
    return found


def _cliff_beside(best: Arm, arms: Sequence[Arm], space: SearchSpace) -> float | None:
    """Returns the nearest higher rate that did far worse with all else alike, if it is near."""
    axis, rate = space.domain.rate_axis, space.rate
    if axis is None or rate is None or not (is_rate(rate) or rate.logarithmic):
        return None
    others = np.delete(np.abs(points_of(arms) - best.point), axis, axis=1).max(1, initial=0)
    scale, limit = Scale.fit([best.mean]), CLIFF_REACH * rate.value(best.point[axis])
    cliffs = [
        rate.value(arm.point[axis])
        for arm, apart in zip(arms, others, strict=True)
        if arm.losses
        and arm.budget == best.budget
        and apart < 0.15
        and arm.point[axis] > best.point[axis]
        and scale(arm.mean) > CLIFF_HEIGHT
    ]
    return min(cliffs) if cliffs and min(cliffs) <= limit else None
