"""How much each axis matters, and where it is good, read from the modelled surface."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from .adaptive import SCOUTS_DOUBT, evidence_of
from .arms import Domain, Pull
from .surface import Surface

GRID = 21
SETTINGS = 12  # the best arms, at which the other axes are held in turn
TOLERANCE = 0.05


def measure(pulls: Sequence[Pull], domain: Domain, noise: float) -> list[tuple[float, np.ndarray]]:
    """Returns each axis's share of the axes' standard deviations, and its good coordinates."""
    domain = dataclasses.replace(domain, leanings=())  # a report tells only what was seen
    evidence, _ = evidence_of(pulls, domain, SCOUTS_DOUBT)
    surface = Surface(evidence, domain, np.random.default_rng(0))
    spreads, good = [], []
    for axis, levels in enumerate(domain.levels):
        grid = np.linspace(0, 1, int(levels if axis in domain.unordered else min(levels, GRID)))
        moved = np.repeat(surface.points[:, None], len(grid), axis=1)
        moved[:, :, axis] = grid
        moved = domain.snap(moved.reshape(-1, domain.dimensions)).reshape(moved.shape)
        # An axis under a condition is judged where the condition holds.
        active = np.ptp(moved[:, :, axis], axis=1) > 0
        moved = moved[active if active.any() else slice(None)][:SETTINGS]
        heights = surface.predict(moved.reshape(-1, domain.dimensions))[0]
        heights = heights.reshape(-1, len(grid)).mean(0)
        spreads.append(heights.std())
        near = heights <= heights.min() + max(TOLERANCE, noise)
        good.append(np.union1d(grid[near], surface.points[:1, axis][active[:1]]))
    total = sum(spreads) or 1.0
    return [(float(each / total), where) for each, where in zip(spreads, good, strict=True)]
