"""Reasons to doubt the answer of a search, each with its remedy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from .bandits.arms import Arm, points_of, rank_arms, replays_repeat
from .bandits.heights import Scale
from .project import Run
from .report import Effect, shown
from .space import RangeAxis, SearchSpace, is_rate

EDGE = 0.04
INSIDE = 0.15  # an arm that is as good this far from an edge shows that the score has levelled off
CLIFF_REACH = 3.2  # a factor in the rate: half a decade
CLIFF_HEIGHT = math.log(2)
MANY_DECADES = 2
MISJUDGED = (
    "A leading run is from a search that minimized a score that should be maximized. It is now "
    "ranked rightly, but its best weights were not saved. Train a model with "
    "`get_best_hyperparameters()`."
)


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


def result_warnings(
    space: SearchSpace,
    arms: Sequence[Arm],
    good: Sequence[Arm],
    effects: Mapping[str, Effect],
    runs: Sequence[Run],
) -> list[str]:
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
    values = runs[best.pulls[0]].used_values
    for i, (axis, coordinate) in enumerate(zip(space.axes, best.point, strict=True)):
        name = axis.hp.name
        # Zero is a natural bound, and with few values every other one is at an edge.
        at_edge = coordinate > 1 - EDGE or (coordinate < EDGE and axis.ordered and axis.low != 0)
        if not (at_edge and name in values and axis.ordered and axis.levels > 3 - is_rate(axis)):
            continue
        level = [arm.point[i] for arm in good]
        if len(effects) > 1:  # among several, one that hardly matters may lie anywhere
            level += map(axis.coordinate, effects[name].good)
        if np.ptp(level) < INSIDE:
            side = "upper" if coordinate > 0.5 else "lower"
            found.append(
                f"The best {name!r}, {shown(values[name])}, lies at the {side} edge of its "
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
    if axis is None or rate is None:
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
