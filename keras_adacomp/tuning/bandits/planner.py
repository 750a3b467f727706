"""Spends a budget: a first look at several arms, then a race among the best, then replays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .adaptive import AdaptiveZooming
from .arms import Domain, Point, Pull, group_arms, rank_arms, replays_repeat
from .heights import final_heights

SCOUT_SHARE = 0.1  # of a run
LEAST_EPOCHS_TO_SCOUT = 4
# For each axis. More of them, later on, would only find the configuration that starts fastest.
SCOUTS = 4
RACE = 1.2  # whole runs that scouts leave, to finish the best of them
LEAST_SPARE = 1.5  # whole runs. Among several axes, fewer than this are better spent on scouts.
# The last runs of a budget measure the noise: one for so many, and at most so many.
RUNS_FOR_A_REPLAY, MOST_REPLAYS = 6, 3


@dataclass(frozen=True)
class Budget:
    length: int  # the epochs of a whole run
    epochs: float = math.inf  # that are left
    starts: float = math.inf  # likewise
    runs: float = math.inf  # the size of the whole budget, in whole runs

    @property
    def allows_a_run(self) -> bool:
        return self.starts > 0 and self.epochs >= self.length


class Order(NamedTuple):
    point: Point
    scout: bool = False
    resumes: int | None = None  # the position of the paused run that is to go on


def scout_epochs(length: int) -> int:
    return math.ceil(SCOUT_SHARE * length) if length >= LEAST_EPOCHS_TO_SCOUT else length


def is_rung(epoch: int, length: int, domain: Domain) -> bool:
    """Whether to compare a run with the paused ones now. To swap them costs a start, so seldom."""
    rungs = 2 * scout_epochs(length), 4 * scout_epochs(length)
    return domain.dimensions > 1 and epoch in rungs and epoch <= length / 2


def plan(
    bandit: AdaptiveZooming,
    pulls: Sequence[Pull],
    domain: Domain,
    budget: Budget,
    rng: np.random.Generator,
) -> Order | None:
    """Returns what to train next, or `None` if nothing that is worth it fits the budget."""
    length, may_start = budget.length, budget.allows_a_run
    if may_start and (leader := _leader_to_replay(pulls, budget)):
        return Order(leader)
    scouting = may_start and _wants_scout(pulls, domain, budget)
    if scouting and (scout := bandit.ask(pulls, domain, rng, scouting=True)):
        return Order(scout.point, scout=True)
    waiting = {pull.point: position for position, pull in enumerate(pulls) if pull.paused}
    paused = {
        point: i for point, i in waiting.items() if length - len(pulls[i].curve) <= budget.epochs
    }
    # With no answer yet, it is better to try than to trust the estimate of a run's length.
    if waiting and not paused and budget.epochs > 0 and not rank_arms(group_arms(pulls)):
        paused = dict([max(waiting.items(), key=lambda item: len(pulls[item[1]].curve))])
    if not may_start and not paused:
        return None
    trained = {point: len(pulls[i].curve) / length for point, i in paused.items()}
    choice = bandit.ask(pulls, domain, rng, may_start=may_start, trained=trained)
    return Order(choice.point, resumes=paused.get(choice.point)) if choice else None


def most_likely(pulls: Sequence[Pull]) -> list[int]:
    """Returns the positions of the runs that were cut short, the likeliest to win first."""
    ended = [i for i, pull in enumerate(pulls) if pull.has_result]
    if not ended:
        return []
    heights, doubts = final_heights([pulls[i] for i in ended])
    return [
        ended[i] for i in np.argsort(heights - doubts, kind="stable") if pulls[ended[i]].stopped
    ]


def _replays_due(pulls: Sequence[Pull], budget: Budget) -> int:
    ranked = rank_arms(group_arms(pulls))
    if replays_repeat(ranked):
        return 0
    done = sum(arm.plays - 1 for arm in ranked[:3])
    return max(int(min(budget.runs / RUNS_FOR_A_REPLAY, MOST_REPLAYS)) - done, 0)


def _leader_to_replay(pulls: Sequence[Pull], budget: Budget) -> Point | None:
    ranked = rank_arms(group_arms(pulls))
    runs_left = min(budget.starts, budget.epochs / budget.length)
    return ranked[0].point if ranked and runs_left < _replays_due(pulls, budget) + 1 else None


def _wants_scout(pulls: Sequence[Pull], domain: Domain, budget: Budget) -> bool:
    length, scouts = budget.length, sum(pull.scout for pull in pulls)
    quota = SCOUTS * domain.dimensions
    spare = budget.epochs - (RACE + _replays_due(pulls, budget)) * length
    if spare < LEAST_SPARE * length and not rank_arms(group_arms(pulls)):
        quota += SCOUTS * (domain.dimensions - 1)
    return (
        scouts < quota
        and spare >= scout_epochs(length)
        and 2 * (scouts + 1) <= len(pulls) + budget.starts
    )
