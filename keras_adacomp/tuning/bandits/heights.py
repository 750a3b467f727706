"""Puts losses of any unit and size on one scale: the height above the best, as a log ratio."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .arms import Pull

# Beyond this, a result says only "far too high", however large it is.
CEILING = 2.5
# A search whose results differ by less than this has a large constant in its objective.
LEAST_SPREAD = 0.15
# The share of an early lead or deficit that is left at the end of training, and its doubt.
GAP_KEPT = 0.7
GAP_DOUBT = 0.4
LEAST_DOUBT = 0.03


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
            unit = min(unit, gaps[-1] / LEAST_SPREAD)
        return cls(float(best), float(max(unit, typical_gap / 10) or 1.0))

    def __call__(self, losses: Sequence[float] | np.ndarray | float) -> np.ndarray:
        with np.errstate(over="ignore"):
            excess = (np.asarray(losses, dtype=float) - self.best) / self.unit
        return np.log1p(np.maximum(excess, -0.9))


def best_by(curve: Sequence[float], epochs: int) -> float:
    return min(curve[:epochs], default=math.inf)


def final_heights(pulls: Sequence[Pull]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the height of each ended pull, and the doubt in it.

    A run that was cut short is compared with the best finished run at the same epoch.
    """
    losses = np.array([pull.loss for pull in pulls], dtype=float)
    stopped = np.array([pull.stopped for pull in pulls])
    finished = np.isfinite(losses) & ~stopped
    scale = Scale.fit(losses[finished] if finished.any() else losses)
    heights, doubts = scale(losses), np.zeros(len(pulls))
    if finished.any() and stopped.any():
        leader = pulls[int(np.argmin(np.where(finished, losses, np.inf)))]
        then = [best_by(leader.curve or [scale.best], len(pull.curve) or 1) for pull in pulls]
        gaps = np.minimum(heights - scale(then), CEILING)[stopped]
        heights[stopped] = GAP_KEPT * gaps
        doubts[stopped] = LEAST_DOUBT + GAP_DOUBT * GAP_KEPT * np.abs(gaps)
    return np.minimum(heights, CEILING), doubts
