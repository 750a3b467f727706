"""A reconstruction of Batched Lipschitz Exploration (Feng, Luo, Huang and Wang)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .arms import Arm, Domain, Point, Pull, group_arms, pull_at, rank_arms


@dataclass(frozen=True)
class BLiE:
    """Round m trains the centre of each cell of edge r = 2^-m for r^-beta epochs, drops the cells
    more than alpha * r worse than the best, and splits the rest."""

    max_trials: int
    max_total_epochs: int
    alpha: float
    beta: float

    def ask(self, pulls: Sequence[Pull], domain: Domain, rng: np.random.Generator) -> Pull | None:
        arms = {(arm.point, arm.budget): arm for arm in group_arms(pulls)}
        trials_left = self.max_trials - len(pulls)
        epochs_left = self.max_total_epochs - sum(pull.budget or 0 for pull in pulls)
        survivors: list[Arm] = []
        parents, budget = _roots(domain), 0
        for depth in itertools.count(1):
            edge = 2.0**-depth
            # Rounds are told apart by their budgets, so each must be longer than the last.
            budget = max(budget + 1, math.ceil(edge**-self.beta))
            cells = _split(parents, edge, domain)
            unplayed = [cell for cell in cells if (cell, budget) not in arms]
            too_dear = len(unplayed) > trials_left or len(unplayed) * budget > epochs_left
            if survivors and too_dear:
                break
            if unplayed and budget <= epochs_left:
                return pull_at(unplayed[rng.integers(len(unplayed))], budget)
            if unplayed:
                return None
            played = [arms[cell, budget] for cell in cells]
            if not all(arm.losses for arm in played):
                # Rather than wait for the round to close, a free worker sharpens one of its cells.
                cell = min(played, key=lambda arm: (arm.plays, arm.mean)).point
                return pull_at(cell, budget) if budget <= epochs_left else None
            best = min(arm.mean for arm in played)
            survivors = [arm for arm in played if arm.mean <= best + self.alpha * edge]
            parents = [arm.point for arm in survivors]
        return _share_the_rest(rank_arms(survivors), pulls, trials_left, epochs_left)


def radii(pulls: Sequence[Pull], beta: float) -> np.ndarray:
    """Half of the edge of each arm's cell."""
    return np.array([(arm.budget or 1) ** (-1 / beta) / 2 for arm in group_arms(pulls)])


def _roots(domain: Domain) -> list[Point]:
    """Unordered values have no cells to halve, so each starts with the whole of the other axes."""
    axes = [
        np.linspace(0, 1, int(levels)) if axis in domain.unordered else [0.5]
        for axis, levels in enumerate(domain.levels)
    ]
    return list(itertools.product(*axes))


def _split(parents: Sequence[Point], edge: float, domain: Domain) -> list[Point]:
    """Returns the centres of the cells of the given edge in the cells that hold the parents."""
    centres: list[Point] = []
    for parent in parents:
        corner = np.clip(np.array(parent) // (2 * edge) * 2 * edge, 0, 1 - 2 * edge)
        axes = [
            [parent[axis]] if axis in domain.unordered else [low + edge / 2, low + 3 * edge / 2]
            for axis, low in enumerate(corner)
        ]
        centres.extend(itertools.product(*axes))
    return list(dict.fromkeys(pull_at(row).point for row in domain.snap(np.array(centres))))


def _share_the_rest(
    survivors: Sequence[Arm], pulls: Sequence[Pull], trials_left: int, epochs_left: int
) -> Pull | None:
    """The last round, for as many survivors as can train for longer than they already have."""
    had = max((arm.budget or 0 for arm in survivors), default=0)
    done = {pull.point for pull in pulls if (pull.budget or 0) > had}
    waiting = [arm for arm in survivors if arm.point not in done]
    count = min(len(waiting), trials_left, epochs_left // (had + 1))
    if not count:
        return None
    # Equal budgets keep the finalists comparable.
    share = next((pull.budget for pull in pulls if (pull.budget or 0) > had), None)
    share = share or epochs_left // count
    return pull_at(waiting[0].point, share) if share <= epochs_left else None
