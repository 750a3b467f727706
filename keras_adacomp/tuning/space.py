"""Maps KerasTuner's hyperparameters to the unit cube that the bandits search, and back."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from keras_tuner.engine.hyperparameters import Boolean, Choice, Fixed, Int

from .bandits.arms import Domain, Point

RATE_NAME = re.compile(r"learn(ing)?[_ -]?rate|(^|[/_])(lr|eta)($|_)", re.IGNORECASE)
# A dropout rate or a window's step goes by these names too, but not on a log scale.
LOG_RATE_NAME = re.compile(r"(^|/)(rate|step[_ -]?size)$", re.IGNORECASE)
# In so many epochs, a larger model usually does better, as do more steps and less regularization.
LEANINGS = {
    r"froz|freez": 0,
    r"drop(out|[_ -]?rate)|weight[_ -]?decay|batch[_ -]?size": -1,
    r"(units|neurons|filters|channels|(?<!band)width|depth|layers|blocks)(_l)?[_\d]*$": 1,
    r"(^|[/_])l[12]$": -1,
}


class ListedAxis:
    """A Choice, Boolean or Fixed. KerasTuner leaves ordered choices unsorted; we sort them."""

    def __init__(self, hp: Any) -> None:
        self.hp = hp
        self.ordered = isinstance(hp, Choice) and hp.ordered
        values = [hp.value] if isinstance(hp, Fixed) else list(dict.fromkeys(hp.values))
        self.values = sorted(values) if self.ordered or isinstance(hp, Boolean) else values
        self.levels: float = len(values)
        self.low, self.high = self.values[0], self.values[-1]
        self.logarithmic = self.ordered and 0 < 10 * self.low <= self.high

    def coordinate(self, value: Any) -> float:
        return self.values.index(value) / max(self.levels - 1, 1) if value in self.values else -1.0

    def value(self, coordinate: float) -> Any:
        return self.values[round(np.clip(coordinate, 0, 1) * (self.levels - 1))]

    def snap(self, coordinates: np.ndarray) -> np.ndarray:
        return np.round(coordinates * (self.levels - 1)) / (self.levels - 1)


class RangeAxis:
    """A Float or Int. KerasTuner's own mapping overshoots, drops the last step and does not
    round-trip, so we keep our own."""

    ordered = True

    def __init__(self, hp: Any) -> None:
        self.hp, self.low, self.high = hp, hp.min_value, hp.max_value
        if not math.isfinite(self.high - self.low) or (hp.step is not None and hp.step <= 0):
            raise ValueError(
                f"Hyperparameter {hp.name!r} needs finite bounds and a positive step, but has "
                f"{self.low} to {self.high} with step={hp.step}. Give it a finite range, such as "
                f'hp.Float({hp.name!r}, 1e-5, 1, sampling="log").'
            )
        self.logarithmic = hp.sampling == "log"
        self.span = float(self._warp(self.high))
        self.levels = math.inf if self.span else 1
        self.steps = 0
        if hp.step is not None:
            stride = hp.step if hp.sampling == "linear" else math.log(hp.step)
            self.steps = math.floor(self.span / stride + 1e-9)
            self.span, self.levels = self.steps * stride, self.steps + 1
        elif isinstance(hp, Int):  # log-spaced: the narrowest gap is over 1 / high
            self.levels = math.ceil(self.span * self.high) + 1

    def _warp(self, value: Any) -> Any:
        if self.hp.sampling == "linear":
            return value - self.low
        if self.logarithmic:
            return np.log(np.maximum(value, 1e-300) / self.low)
        return np.log(self.high / np.maximum(self.high + self.low - value, 1e-300))

    def _unwarp(self, distance: Any) -> Any:
        if self.hp.sampling == "linear":
            return self.low + distance
        if self.logarithmic:
            return self.low * np.exp(distance)
        return self.high + self.low - self.high * np.exp(-distance)

    def coordinate(self, value: Any) -> float:
        return float(np.round(self._warp(value) / self.span, 9)) if self.span else 0.0

    def value(self, coordinate: float) -> Any:
        if self.steps:
            coordinate = round(coordinate * self.steps) / self.steps
        value = np.clip(self._unwarp(coordinate * self.span), self.low, self.high)
        return round(value) if isinstance(self.hp, Int) else float(f"{value:.14g}")

    def snap(self, coordinates: np.ndarray) -> np.ndarray:
        if self.steps:
            coordinates = np.round(coordinates * self.steps) / self.steps
        if isinstance(self.hp, Int):
            coordinates = self._warp(np.round(self._unwarp(coordinates * self.span))) / self.span
        return np.round(coordinates, 9)


Axis = ListedAxis | RangeAxis


class SearchSpace:
    """The hyperparameters known so far. One that a trial lacks sits at its default."""

    def __init__(self, hyperparameters: Iterable[Any]) -> None:
        self.entries: list[Axis] = [
            ListedAxis(hp) if isinstance(hp, Choice | Boolean | Fixed) else RangeAxis(hp)
            for hp in hyperparameters
        ]
        self.axes = [entry for entry in self.entries if entry.levels > 1]
        self.rate = self._find_rate()
        logarithmic = self.rate is not None and self.rate.logarithmic
        self.domain = Domain(
            levels=tuple(axis.levels for axis in self.axes),
            unordered=tuple(i for i, axis in enumerate(self.axes) if not axis.ordered),
            rate_axis=self.axes.index(self.rate) if self.rate else None,
            decades=math.log10(self.rate.high / self.rate.low)
            if self.rate and logarithmic
            else None,
            leanings=tuple(0 if axis is self.rate else _leaning(axis) for axis in self.axes),
            defaults=self.encode({}),
            snap=self._snap,
        )

    def _find_rate(self) -> Axis | None:
        """The widest axis that is named like a learning rate, or a lone one that looks like it."""
        rates = [
            axis
            for axis in self.axes
            if axis.ordered
            and (is_rate(axis) or (len(self.axes) == 1 and axis.logarithmic and axis.low < 1))
        ]
        rate = max(rates, key=lambda a: a.high / a.low if a.logarithmic else 0, default=None)
        if rate and rate.low < 0 and rate.high > 0:
            raise ValueError(
                f"A learning rate cannot be negative, but {rate.hp.name!r} runs from {rate.low} to "
                f'{rate.high}. Use hp.Float({rate.hp.name!r}, 1e-5, 1, sampling="log"), or rename '
                "it if it is not a learning rate."
            )
        return rate

    def encode(self, values: Mapping[str, Any]) -> Point:
        def value_of(hp: Any) -> Any:
            active = all(condition.is_active(values) for condition in hp.conditions)
            return values.get(hp.name, hp.default) if active else hp.default

        return tuple(axis.coordinate(value_of(axis.hp)) for axis in self.axes)

    def decode(self, point: Point) -> dict[str, Any]:
        """Returns a plain Python value for every active hyperparameter."""
        coordinates = dict(zip(self.axes, point, strict=True))
        return {
            entry.hp.name: entry.value(coordinates.get(entry, 0.0))
            for entry in self.entries
            if self._is_active(entry, np.array([point]))[0]
        }

    def _snap(self, points: np.ndarray) -> np.ndarray:
        points = np.stack([axis.snap(points[:, i]) for i, axis in enumerate(self.axes)], axis=1)
        for i, axis in enumerate(self.axes):
            if axis.hp.conditions:
                points[~self._is_active(axis, points), i] = axis.coordinate(axis.hp.default)
        return points

    def _is_active(self, entry: Axis, points: np.ndarray) -> np.ndarray:
        active = np.ones(len(points), dtype=bool)
        for condition in entry.hp.conditions:
            met = np.zeros(len(points), dtype=bool)
            for parent in self.entries:
                if parent.hp.name == condition.name:
                    wanted = [parent.coordinate(value) for value in condition.values]
                    has = points[:, self.axes.index(parent)] if parent in self.axes else 0.0
                    met |= np.isin(has, wanted) & self._is_active(parent, points)
            active &= met
        return active


def is_rate(axis: Axis) -> bool:
    name = axis.hp.name
    return bool(RATE_NAME.search(name) or (axis.logarithmic and LOG_RATE_NAME.search(name)))


def _leaning(axis: Axis) -> int:
    named = (sign for names, sign in LEANINGS.items() if re.search(names, axis.hp.name.lower()))
    return next(named, 0) if axis.ordered else 0


def describe(hp: Any) -> tuple[str, str]:
    """Returns what identifies a hyperparameter, and its range, both as text."""
    conditions = "".join(f" if {c.name} in {c.values}" for c in hp.conditions)
    if isinstance(hp, Choice | Boolean | Fixed):
        return hp.name + conditions, f"one of {sorted(ListedAxis(hp).values)}"
    step = "" if hp.step is None else f", step {float(hp.step)}"
    kind = type(hp).__name__
    return hp.name + conditions, f"{kind} {hp.min_value} to {hp.max_value}, {hp.sampling}{step}"
