"""What every bandit works with: a domain, the pulls so far, and the arms they add up to."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

Point = tuple[float, ...]

MAX_LISTED_POINTS = 2048


@dataclass(frozen=True)
class Domain:
    """The unit cube, of which a discrete or conditional space uses only some points.

    Attributes:
        levels: For each axis, how many evenly spaced coordinates reach all of its values; `inf`
            if it is continuous.
        unordered: The axes whose values have no order.
        rate_axis: The axis that acts like a learning rate, if any.
        decades: How many powers of ten that axis spans, if it is on a log scale.
        leanings: For each axis, +1 if high values usually do better, -1 if low ones do, or 0.
        defaults: The point of the declared defaults, if there is one.
        snap: Moves each row to the nearest point that can be trained.
    """

    levels: tuple[float, ...] = (math.inf,)
    unordered: tuple[int, ...] = ()
    rate_axis: int | None = 0
    decades: float | None = None
    leanings: tuple[int, ...] = ()
    defaults: Point = ()
    snap: Callable[[np.ndarray], np.ndarray] = np.asarray

    @property
    def dimensions(self) -> int:
        return len(self.levels)

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Returns every point of a small domain, or `count` points spread over a large one."""
        if math.prod(self.levels) <= MAX_LISTED_POINTS:
            axes = [np.linspace(0, 1, int(levels)) for levels in self.levels]
            grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, self.dimensions)
            return rng.permutation(np.unique(self.snap(grid), axis=0))
        strata = np.stack([rng.permutation(count) for _ in self.levels], axis=1)
        return self.snap((strata + rng.random(strata.shape)) / count)

    def gaps(self, these: np.ndarray, those: np.ndarray, axis: int) -> np.ndarray:
        """Returns the distance along one axis from each of `these` to each of `those`."""
        gaps = np.subtract.outer(these[:, axis], np.ascontiguousarray(those[:, axis]))
        np.abs(gaps, out=gaps)
        return np.sign(gaps) if axis in self.unordered else gaps

    def distances(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        """The metric D: the largest gap along any axis."""
        distances = self.gaps(these, those, 0)
        for axis in range(1, self.dimensions):
            np.maximum(distances, self.gaps(these, those, axis), out=distances)
        return distances


@dataclass(frozen=True)
class Pull:
    """One run.

    Attributes:
        point: Where it was.
        loss: Its result, lower being better: `None` while it runs and `inf` if it diverged.
        budget: The epochs that it was given, where the bandit chooses them.
        stopped: Whether it was cut short, so that `loss` is not its final result.
        curve: The loss that it would have had if stopped after each epoch, where that is known.
        scout: Whether it was started only for a first look.
        paused: Whether it was cut short and can go on from there.
        failed: Whether it raised an exception. Its loss is then `inf` too.
    """

    point: Point
    loss: float | None = None
    budget: int | None = None
    stopped: bool = False
    curve: tuple[float, ...] = ()
    scout: bool = False
    paused: bool = False
    failed: bool = False

    def after(self, epochs: int) -> float:
        """Its loss after so many epochs. A run that ended sooner keeps its last."""
        return self.curve[:epochs][-1] if self.curve and epochs else self.score

    @property
    def score(self) -> float:
        return math.inf if self.loss is None else self.loss

    @property
    def has_result(self) -> bool:
        return self.score < math.inf


@dataclass
class Arm:
    """The pulls of one configuration."""

    point: Point
    budget: int | None
    pulls: list[int] = field(default_factory=list)  # positions in the history
    losses: list[float] = field(default_factory=list)  # of the runs that were not cut short
    curves: set[tuple[float, ...]] = field(default_factory=set)  # of the same runs
    pending: int = 0

    @property
    def mean(self) -> float:
        """The mean loss: `inf` if any run diverged, or none has finished."""
        return sum(self.losses) / len(self.losses) if self.losses else math.inf

    @property
    def plays(self) -> int:
        return len(self.losses) + self.pending


class Bandit(Protocol):
    def ask(self, pulls: Sequence[Pull], domain: Domain, rng: np.random.Generator) -> Pull | None:
        """Returns the run to start next, or `None` if there is nothing left to learn."""


def group_arms(pulls: Iterable[Pull]) -> list[Arm]:
    """Returns the active arms, in the order of their activation."""
    arms: dict[tuple[Point, int | None], Arm] = {}
    for position, pull in enumerate(pulls):
        key = pull.point, pull.budget
        arm = arms.get(key) or arms.setdefault(key, Arm(*key))
        arm.pulls.append(position)
        if pull.loss is None:
            arm.pending += 1
        elif not pull.stopped:
            arm.losses.append(pull.loss)
            arm.curves.add(pull.curve)
    return list(arms.values())


def rank_arms(arms: Iterable[Arm]) -> list[Arm]:
    """Returns the arms that can be the answer, best first: longest trained, then by mean."""
    sound = (arm for arm in arms if arm.mean < math.inf)
    return sorted(sound, key=lambda arm: (-(arm.budget or 0), arm.mean))


def rank_tried(arms: Sequence[Arm], pulls: Sequence[Pull]) -> list[Arm]:
    """Returns the answer, then every other arm that has a score, cut short or not, best first."""
    ranked = rank_arms(arms)
    cut = [arm for arm in arms if not arm.losses and pulls[best_pull(arm, pulls)].has_result]

    def standing(arm: Arm) -> tuple[int, float]:
        return -(arm.budget or 0), arm.mean if arm.losses else pulls[best_pull(arm, pulls)].score

    return ranked[:1] + sorted(ranked[1:] + cut, key=standing)


def best_pull(arm: Arm, pulls: Sequence[Pull]) -> int:
    """The position of its best run, which is a finished one if it has any."""
    return min(arm.pulls, key=lambda i: (not pulls[i].has_result, pulls[i].stopped, pulls[i].score))


def replays_repeat(arms: Iterable[Arm]) -> bool:
    """Whether there have been replays and each was the same run again, so that more are no use.

    An accuracy on a few hundred rows often ties by chance, but seldom at every epoch.
    """
    replayed = [arm for arm in arms if len(arm.losses) > 1]
    return bool(replayed) and all(len({*a.losses}) == 1 and len(a.curves) < 2 for a in replayed)


def points_of(arms: Iterable[Arm | Pull]) -> np.ndarray:
    return np.array([arm.point for arm in arms])


def pull_at(point: Iterable[float], budget: int | None = None) -> Pull:
    return Pull(tuple(map(float, point)), budget=budget)
