"""The answer of a search: its arms, the best one, the range as good as it, and what to doubt."""

from __future__ import annotations

import csv
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

COUNTS = ("runs", "diverged", "stopped", "failed")
ARMS_FOR_AN_EFFECT = 3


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
class Effect:
    """What one hyperparameter does to the score, by the search's model of it."""

    importance: float  # its share of the variation that the hyperparameters cause one by one
    good: tuple[Any, ...]  # the lowest and highest good value, or for choices each good one
    ordered: bool
    log_scale: bool

    def __str__(self) -> str:
        good = (" to " if self.ordered else ", ").join(dict.fromkeys(map(shown, self.good)))
        return f"{self.importance:4.0%}  good: {good}"


@dataclass(frozen=True)
class SearchReport:
    """The answer of a search. Print it for a table.

    Attributes:
        arms: One row for each configuration, best first.
        trials: One row for each trial, in the order in which they started.
        rate_name: The hyperparameter taken for the learning rate.
        noise: The standard deviation of one run near the best, or `None` if there is no best.
        replays: How many repeated runs that is measured on. With none, it is a typical figure.
        interval: Where the best arm's score should fall, nine times in ten, if trained again.
        effects: How much each hyperparameter matters, most important first, and where it is good.
        warnings: Reasons to doubt the answer, each with its remedy.
    """

    objective: str
    direction: str
    rate_name: str | None
    log_scale: bool
    arms: list[ArmRow]
    trials: list[TrialRow]
    noise: float | None
    replays: int
    interval: tuple[float, float] | None
    effects: dict[str, Effect]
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
        cells = [list(map(shown, row)) for row in self._table(self.arms[:num_arms])]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [f"{self.objective} ({self.direction}), {len(self.trials)} trials"]
        lines += ["  ".join(map(str.rjust, row, widths)) for row in cells]
        if self.best and self.interval:
            low, high = map(shown, self.interval)
            source = (
                f"from {self.replays} replay(s)"
                if self.replays
                else "assumed, for want of a replay"
            )
            lines.append(f"Best: {listed(self.best.values)}")
            lines.append(f"Trained again, it should score {low} to {high}.")
            lines.append(f"The noise of one run is {self.noise:.2g} ({source}).")
        if len(self.effects) > 1:
            width = max(map(len, self.effects))
            few = len(self.arms) < ARMS_FOR_AN_EFFECT * len(self.effects)
            caution = ", which is too few to rely on" if few else ""
            lines.append(
                f"What matters, as modelled from {len(self.arms)} configurations{caution}:"
            )
            lines += [f"  {name:{width}} {effect}" for name, effect in self.effects.items()]
        elif self.good_range:
            low, high = map(shown, self.good_range)
            lines.append(f"As good within noise: {self.rate_name} {low} to {high}")
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])

    def __str__(self) -> str:
        return self.summary()


def shown(value: Any) -> str:
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in values.items())


def _as_text(cell: Any) -> Any:
    """Keeps a spreadsheet from running a name or a choice as a formula."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{cell}" if risky else cell
