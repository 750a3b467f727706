"""Zooming that takes its scale and noise from the results, and chooses which arm to activate."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .arms import (
    Arm,
    Domain,
    Point,
    Pull,
    group_arms,
    points_of,
    pull_at,
    rank_arms,
    replays_repeat,
)
from .heights import CEILING, final_heights
from .paper import confidence_radii
from .surface import Evidence, Surface

# Rates that are too low say more about where the best lies than rates that are too high, so the
# first arm leaves more room below it.
START = 0.6
LEAN = 0.25  # from the middle, on an axis that has a leaning
CANDIDATES = 160
# The surface is fitted to this many arms at most, so that its cost does not grow with the search.
MODELLED_ARMS = 40
# A ball's width is the noise over this slope, in heights for each unit of distance.
SLOPE = 1.0
WIDEST_BALL = 0.06
# After the opening trials, one trial in so many goes to the widest gap, while it is wide.
OPENING = 6
EXPLORE_EVERY = 4
WIDE_GAP = 0.07
# How far a run in progress keeps the other workers away.
ELBOW_ROOM = 0.1
# A replay is not worth a trial if it is expected to improve the answer by less than this.
LEAST_GAIN = 2e-4
# Nor is a paused run worth finishing, once no other can be started, for less than this.
WORTH_FINISHING = 5e-3
# Scouts are compared with each other, so most of the doubt about their final heights cancels.
SCOUTS_DOUBT = 0.2
# What the epochs saved by going on are worth, against the gain expected from as many new ones.
PRICE = 0.3


@dataclass(frozen=True)
class AdaptiveZooming:
    """Each round, activates the most promising uncovered point, unless replaying the active arm
    with the best optimistic index promises more.
    """

    radius_scale: float = 1.0

    def radii(self, pulls: Sequence[Pull], domain: Domain) -> np.ndarray:
        arms = group_arms(pulls)
        if not _any_result(pulls):
            return np.zeros(len(arms))
        return self._radii(arms, _noise_in_heights(pulls, domain))

    def _radii(self, arms: Sequence[Arm], noise: float) -> np.ndarray:
        # An arm whose runs were all cut short rules nothing out, not even itself.
        played = np.array([arm.plays > 0 for arm in arms])
        return self.radius_scale * min(noise / SLOPE, WIDEST_BALL) * confidence_radii(arms) * played

    def ask(
        self,
        pulls: Sequence[Pull],
        domain: Domain,
        rng: np.random.Generator,
        scouting: bool = False,
        may_start: bool = True,
        trained: Mapping[Point, float] | None = None,
    ) -> Pull | None:
        """Returns the run that is expected to gain the most.

        Args:
            scouting: Whether it will be cut short. Such a run competes with the others that were,
                whereas the first whole run has nothing to beat and goes to the safest point.
            may_start: With `False`, it must be one of `trained`.
            trained: The runs that can go on, each with the share of it that is already paid for.
        """
        trained = trained or {}
        if not pulls:
            return pull_at(_start(domain))
        arms = group_arms(pulls)
        if may_start and (safe := _retreat(pulls, domain, rng)):
            return safe
        if not _any_result(pulls):
            return _blind_choice(arms, domain, rng)

        evidence, heights = evidence_of(pulls, domain, SCOUTS_DOUBT if scouting else 1.0)
        surface = Surface(evidence, domain, rng)
        candidates = _candidates(evidence, arms, domain, rng)
        candidates = np.array([*trained, *candidates[: None if may_start else 0]])
        distances = domain.distances(candidates, points_of(arms))
        ranked, gap = rank_arms(arms), _gap_to_explore(len(pulls), arms, distances, domain)
        # Among several axes, a gap is not worth a whole run while paused ones are waiting.
        explores = scouting or not trained or domain.dimensions == 1
        if gap is not None and ranked and may_start and explores:
            return pull_at(candidates[gap])

        played = np.array([arm.plays > 0 or scouting for arm in arms])
        untried = ((distances > 0) | ~played).all(1)
        uncovered = untried & (distances >= self._radii(arms, surface.noise)).all(1)
        uncovered[: len(trained)] = True
        rivals = surface.points[:1] if scouting else points_of(ranked[:3])
        promise = _promise(surface, candidates, rivals)
        # Epochs that are saved are worth what a whole run is expected to gain.
        price = promise if len(rivals) else _promise(surface, candidates, surface.points[:1])
        promise[: len(trained)] += PRICE * price.max() * np.array(list(trained.values()))
        pending = distances[:, [arm.pending > 0 for arm in arms]]
        promise *= np.prod(-np.expm1(-((pending / ELBOW_ROOM) ** 2)), axis=1)

        replay, gain = _replay(ranked, heights, surface.noise)
        best = promise[uncovered].max(initial=0)
        if replay and may_start and not scouting and gain > max(LEAST_GAIN, best):
            return pull_at(replay.point)
        if not may_start and best < WORTH_FINISHING:
            return None
        # With everything covered and no replay of use, the balls were too wide.
        allowed = np.flatnonzero(uncovered if uncovered[len(trained) :].any() else untried)
        return pull_at(candidates[allowed[promise[allowed].argmax()]]) if len(allowed) else None


def _start(domain: Domain) -> np.ndarray:
    point = np.full(domain.dimensions, START)
    for axis, leaning in enumerate(domain.leanings):
        if leaning:
            point[axis] = 0.5 + LEAN * leaning
    for axis in domain.unordered:
        point[axis] = domain.defaults[axis] if domain.defaults else 0
    return domain.snap(point[None])[0]


def _retreat(pulls: Sequence[Pull], domain: Domain, rng: np.random.Generator) -> Pull | None:
    """After exceptions, a model that is known to build, so that they do not end the search.

    They come from a shape or a size, so another rate would not help.
    """
    sound = [pull for pull in pulls if pull.has_result]
    if not all(pull.failed for pull in pulls[-2 if sound else -1 :]):
        return None
    if not sound and not domain.defaults:
        return None
    known = np.array(min(sound, key=lambda pull: pull.score).point if sound else domain.defaults)
    if (axis := domain.rate_axis) is not None:
        known[axis] = np.clip(rng.normal(known[axis] if sound else START, 0.05), 0, 1)
    safe = pull_at(domain.snap(known[None])[0])
    return None if any(pull.failed and pull.point == safe.point for pull in pulls) else safe


def _noise_in_heights(pulls: Sequence[Pull], domain: Domain) -> float:
    evidence, _ = evidence_of(pulls, domain)
    return Surface(evidence, domain, np.random.default_rng(0)).noise


def _any_result(pulls: Sequence[Pull]) -> bool:
    return any(pull.has_result for pull in pulls)


def _blind_choice(arms: Sequence[Arm], domain: Domain, rng: np.random.Generator) -> Pull | None:
    """With no finite result yet: a much lower rate after divergence, or else the widest gap."""
    points = points_of(arms)
    if domain.rate_axis is not None and len(arms) < 4 and not any(arm.pending for arm in arms):
        lower = points[[points[:, domain.rate_axis].argmin()]]
        lower[:, domain.rate_axis] /= 3 if domain.decades else 10
        lower = domain.snap(lower)
        if domain.distances(lower, points).min() > 0:
            return pull_at(lower[0])
    candidates = domain.sample(rng, CANDIDATES)
    room = domain.distances(candidates, points).min(1)
    # The very edge is seldom the answer, so it counts as half an arm.
    appeal = np.minimum(room, 2 * np.minimum(candidates, 1 - candidates).mean(1) + 1e-3)
    return pull_at(candidates[appeal.argmax()]) if room.any() else None


def evidence_of(
    pulls: Sequence[Pull], domain: Domain, doubt: float = 1.0
) -> tuple[Evidence, dict[Point, float]]:
    """Returns the rows to model, and the mean height of every arm that has one."""
    ended = [position for position, pull in enumerate(pulls) if pull.loss is not None]
    heights, doubts = final_heights([pulls[position] for position in ended])
    results = dict(zip(ended, zip(heights.tolist(), doubts.tolist(), strict=True), strict=True))
    rows = {}
    for arm in group_arms(pulls):
        runs = [results[position] for position in arm.pulls if position in results]
        # A finished run makes a forecast for the same arm obsolete.
        runs = [run for run in runs if not run[1]] or runs[-1:]
        if runs:
            mean = sum(height for height, _ in runs) / len(runs)
            scatter = sum((height - mean) ** 2 for height, _ in runs)
            rows[arm.point] = mean, len(runs), doubt * runs[0][1], scatter
    points, table = np.array(list(rows)), np.array(list(rows.values()))
    kept = _thin(points, table[:, 0], domain)
    return Evidence(points[kept], *table[kept].T), {point: row[0] for point, row in rows.items()}


def _thin(points: np.ndarray, heights: np.ndarray, domain: Domain) -> list[int]:
    """Chooses the arms to model: the lowest, then those farthest from the ones chosen."""
    order = np.argsort(heights, kind="stable").tolist()
    if len(order) <= MODELLED_ARMS:
        return order
    kept = order[: MODELLED_ARMS // 2]
    room = domain.distances(points[kept], points).min(0)
    while len(kept) < MODELLED_ARMS:
        kept.append(int(room.argmax()))
        room = np.minimum(room, domain.distances(points[kept[-1:]], points)[0])
    return kept


def _candidates(
    evidence: Evidence, arms: Sequence[Arm], domain: Domain, rng: np.random.Generator
) -> np.ndarray:
    """Points all over the domain, and, since those are sparse in many axes, near the best arms."""
    everywhere = domain.sample(rng, CANDIDATES)
    if domain.dimensions == 1:
        return everywhere
    shape = 2 * CANDIDATES, domain.dimensions
    near = rng.choice(evidence.points[:3], shape[0])
    moved = near + rng.standard_normal(shape) * rng.choice([0.05, 0.15, 0.3], (shape[0], 1))
    moved[:, domain.unordered] = rng.random((shape[0], len(domain.unordered)))
    near = np.where(rng.random(shape) < 0.7, moved, near)
    return np.concatenate([everywhere, domain.snap(np.clip(near, 0, 1))])


def _gap_to_explore(
    trials: int, arms: Sequence[Arm], distances: np.ndarray, domain: Domain
) -> int | None:
    """The covering rule: whatever the surface believes, every wide gap gets an arm in the end."""
    since = trials - OPENING * domain.dimensions
    if since < 0 or since % EXPLORE_EVERY != EXPLORE_EVERY - 1:
        return None
    diverged = np.array([math.inf in arm.losses for arm in arms])
    room = distances.min(1) * np.where(diverged[distances.argmin(1)], 0.5, 1)
    return int(room.argmax()) if room.max() > WIDE_GAP else None


def _expected_gain(lead: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """E[max(0, X)] for X with the given mean and deviation; logistic, as NumPy has no erf."""
    softness = 0.575 * deviation
    return softness * np.logaddexp(0, lead / softness)


def _promise(surface: Surface, candidates: np.ndarray, leaders: np.ndarray) -> np.ndarray:
    """How much each candidate is expected to improve on the best arm."""
    means, deviations = surface.predict(np.array([*candidates, *leaders]))
    count = len(candidates)
    to_beat = means[:, count:].min(1, keepdims=True, initial=CEILING)
    return _expected_gain(to_beat - means[:, :count], deviations[:, :count]).mean(0)


def _replay(
    ranked: Sequence[Arm], heights: dict[Point, float], noise: float
) -> tuple[Arm | None, float]:
    """Returns the arm to replay, and how much that is expected to improve the answer."""
    if len(ranked) < 2 or replays_repeat(ranked):
        return None, 0.0
    leader = ranked[0]
    rival = min(ranked[1:], key=lambda arm: heights[arm.point] - 2 * noise / math.sqrt(arm.plays))
    arm = min(leader, rival, key=lambda arm: arm.plays)
    shift = noise / math.sqrt(arm.plays * (arm.plays + 1))  # of its mean, by one more run
    lead = -abs(heights[rival.point] - heights[leader.point])
    return arm, float(_expected_gain(np.array(lead), np.array(shift)))
