"""How much one run differs from the next, and so what the winner will score if trained again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from .arms import Arm
from .heights import Scale

# Before any replay: the noise as a share of the best loss, and the spread of its logarithm.
TYPICAL, SPREAD = 0.04, 1.1
LEADERS = 5
CONFIDENCE = 0.9
NORMAL = np.array([NormalDist().inv_cdf((i + 0.5) / 200) for i in range(200)])


class Noise(NamedTuple):
    deviation: float  # of one run near the best, in the units of the loss
    height: float  # the same, as a height
    replays: int
    interval: tuple[float, float]  # for another run of the best arm


def estimate(ranked: Sequence[Arm]) -> Noise:
    """Only replays show the noise, since the first runs of all arms may share a seed.

    A few replays say little, so they update a prior and the interval allows for what is left open.
    """
    scale = Scale.fit([arm.mean for arm in ranked])
    scatter = [scale(arm.losses) - scale(arm.losses).mean() for arm in ranked[:LEADERS]]
    replays = sum(len(runs) - 1 for runs in scatter)
    squares = sum(runs @ runs for runs in scatter)
    grid = np.geomspace(1e-6, 1, 400)
    log_weights = -0.5 * (np.log(grid / TYPICAL) / SPREAD) ** 2
    log_weights -= replays * np.log(grid) + squares / (2 * grid**2)
    weights = np.cumsum(np.exp(log_weights - log_weights.max()))
    noises = grid[np.searchsorted(weights, (np.arange(50) + 0.5) / 50 * weights[-1])][:, None]

    # The winner's first run was the luckiest among those that noise could have put ahead.
    runs = len(ranked[0].losses)
    rivals = (scale([arm.mean for arm in ranked]) < 2 * noises).sum(1, keepdims=True)
    luck = np.sqrt(np.log(rivals)) / runs
    heights = noises * (luck + math.sqrt(1 + 1 / runs) * NORMAL)
    low, high = np.expm1(np.quantile(heights, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]))
    height = float(noises.mean())
    interval = float(scale.best + low * scale.unit), float(scale.best + high * scale.unit)
    return Noise(height * scale.unit, height, replays, interval)
