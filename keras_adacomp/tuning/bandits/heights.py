"""Puts losses of any unit and size on one scale: the height above the best, as a log ratio."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arms import Pull

# Beyond this, a result says only "far too high", however large it is.
CEILING = 2.5
# A search whose results differ by less than this has a large constant in its objective.
LEAST_SPREAD = 0.15
# The share of an early lead or deficit that is left at the end of training.
GAP_KEPT = 0.7
# The error of a forecast made at the very start, for a run that is level with the best.
DOUBT = 0.25
MISJUDGED = 2.0
REFERENCES = 5
# A run's first epochs are mostly about how it starts. From this one, its pace is counted too.
PACE_FROM = 3


@dataclass(frozen=True)
class Scale:
    """Maps a loss to log(1 + (loss - best) / unit)."""

    best: float
    unit: float

    @classmethod
    def fit(cls, losses: Sequence[float] | np.ndarray) -> Scale:
        """Takes the unit from the distance between the best finite loss and a perfect one."""
        finite = np.sort(np.asarray(losses)[np.isfinite(losses)])
        best = finite[0]
        gaps = finite[finite > best] - best
        typical_gap = gaps[(len(gaps) - 1) // 4] if len(gaps) else 0.0
        if best >= 0:
            unit = best
        elif best >= -1 and finite[-1] <= 0:  # a negated accuracy
            unit = 1 + best
        else:
            unit = min(-best, gaps[len(gaps) // 2]) if len(gaps) else -best
        if len(gaps) >= 3:
            unit = min(unit, float(gaps[-1]) / LEAST_SPREAD)
        return cls(float(best), float(max(unit, typical_gap / 10) or 1.0))

    def __call__(self, losses: Any) -> np.ndarray:
        with np.errstate(over="ignore"):
            excess = (np.asarray(losses, dtype=float) - self.best) / self.unit
        return np.log1p(np.maximum(excess, -0.9))


def final_heights(pulls: Sequence[Pull]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the height at which each ended pull would finish, and the doubt in it.

    A run that was cut short is compared, at the same epoch, with the best runs that went further.
    """
    losses = np.array([pull.loss for pull in pulls], dtype=float)
    lengths = np.array([len(pull.curve) if pull.stopped else math.inf for pull in pulls])
    lengths[~np.isfinite(losses)] = -1
    furthest = lengths == lengths.max()
    scale = Scale.fit(losses[furthest])
    heights, doubts = scale(losses), np.zeros(len(pulls))

    def outlook(pull: Pull, epoch: int) -> float:
        """Its height one epoch later, at its latest pace, which favours a slow starter."""
        before, now = scale([pull.after(epoch - (epoch >= PACE_FROM)), pull.after(epoch)])
        return float(2 * now - before)

    for i in map(int, np.flatnonzero(np.isfinite(lengths) & (lengths > 0))):
        heights[i] = outlook(pulls[i], len(pulls[i].curve))
    whole = max(len(pull.curve) for pull, far in zip(pulls, furthest, strict=True) if far)
    for epoch in np.unique(lengths[(lengths >= 0) & ~furthest])[::-1].astype(int):
        ahead = np.flatnonzero(lengths > epoch)
        ahead = ahead[np.argsort(heights[ahead], kind="stable")[:REFERENCES]]
        then = np.array([outlook(pulls[i], epoch) for i in map(int, ahead)])
        errors = heights[ahead] - GAP_KEPT * np.minimum(then - then[0], CEILING)
        rows = lengths == epoch
        gaps = GAP_KEPT * np.minimum(heights[rows] - then[0], CEILING)
        heights[rows] = gaps + np.median(errors)
        # A run that was stopped late is nearly known, and its neighbours need not be tried again.
        untrained = max(1 - epoch / max(whole, 1), 0.1)
        # Where this forecast would have misjudged the longer runs, it is trusted the less.
        doubts[rows] = DOUBT * (1 + np.abs(gaps)) * untrained**2 + MISJUDGED * errors.std()
    return np.minimum(heights, CEILING), doubts
