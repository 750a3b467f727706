"""Algorithm 1 of "Learning Rate Optimization for Deep Neural Networks Using Lipschitz Bandits"."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .arms import Arm, Domain, Pull, group_arms, points_of, pull_at

CANDIDATES = 1024


def confidence_radii(arms: Sequence[Arm]) -> np.ndarray:
    """Equation 2. A run in progress counts as a play, so that workers spread out."""
    return np.sqrt(2 / (np.array([arm.plays for arm in arms]) + 1))


@dataclass(frozen=True)
class PaperZooming:
    """The published algorithm, with the negative loss as the reward."""

    radius_scale: float = 1.0

    def radii(self, pulls: Sequence[Pull], domain: Domain) -> np.ndarray:
        return self.radius_scale * confidence_radii(group_arms(pulls))

    def ask(self, pulls: Sequence[Pull], domain: Domain, rng: np.random.Generator) -> Pull:
        arms, radii = group_arms(pulls), self.radii(pulls, domain)
        uncovered = domain.sample(rng, CANDIDATES)
        if arms:  # Equation 3: the balls are closed.
            uncovered = uncovered[(domain.distances(uncovered, points_of(arms)) > radii).all(1)]
        if len(uncovered):
            # The paper gives an unplayed arm no mean. We take its index to be the largest.
            return pull_at(uncovered[0])
        rewards = np.array([-arm.mean for arm in arms])
        index = rewards + 2 * radii  # Equation 4
        # Ties, as among arms that have all diverged, go to the least played.
        return pull_at(arms[np.lexsort((-radii, -index))[0]].point)
