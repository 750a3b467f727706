"""Builds the report of a search from what is stored."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import doubts
from .bandits import adaptive, blie, effects, noise, paper
from .bandits.arms import Arm, Pull, group_arms, rank_arms, rank_tried
from .report import ArmRow, Effect, SearchReport, TrialRow
from .space import SearchSpace
from .store import Store


def build_report(store: Store, space: SearchSpace) -> SearchReport:
    pulls, history, sign = store.pulls(space), list(store.runs.values()), store.sign
    arms = group_arms(pulls)
    ranked = rank_arms(arms)
    belief = noise.estimate(ranked) if ranked else None
    good = [arm for arm in ranked if belief and _as_good(arm, ranked[0], belief.deviation)]
    rows = {}
    for arm, radius in zip(arms, _radii(store.settings, pulls, space), strict=True):
        outcomes = [history[position].outcome for position in arm.pulls]
        losses = [loss for loss in arm.losses if loss < math.inf]
        values = history[arm.pulls[-1]].used_values
        rows[id(arm)] = ArmRow(
            values=values if arm.budget is None else {**values, "tuner/epochs": arm.budget},
            mean=sign * statistics.fmean(losses) if losses else None,
            spread=statistics.stdev(losses) if len(losses) > 1 else None,
            runs=len(outcomes),
            diverged=outcomes.count("diverged"),
            stopped=outcomes.count("stopped"),
            failed=outcomes.count("failed"),
            good=arm in good,
            ball=_ball(arm, radius, space),
        )
    found = _effects(pulls, space, belief.height) if belief and space.axes else {}
    warnings = doubts.range_warnings(space)
    warnings += doubts.result_warnings(space, arms, good, found, history)
    if any(trial.trial_id in store.misjudged for trial in store.best_trials(space)[:1]):
        warnings.append(doubts.MISJUDGED)
    return SearchReport(
        objective=store.objective.name,
        direction=store.objective.direction,
        rate_name=space.rate.hp.name if space.rate else None,
        log_scale=space.domain.decades is not None,
        arms=[rows.pop(id(arm)) for arm in rank_tried(arms, pulls)] + list(rows.values()),
        trials=_trial_rows(pulls, store),
        noise=belief.deviation if belief else None,
        replays=belief.replays if belief else 0,
        interval=(sign * belief.interval[::sign][0], sign * belief.interval[::sign][1])
        if belief
        else None,
        effects=found,
        warnings=warnings,
    )


def _radii(settings: Mapping[str, Any], pulls: Sequence[Pull], space: SearchSpace) -> np.ndarray:
    if not pulls or not space.axes:
        return np.zeros(len(group_arms(pulls)))
    if settings["variant"] == "blie":
        return blie.radii(pulls, settings["beta"])
    kind = paper.PaperZooming if settings["variant"] == "paper" else adaptive.AdaptiveZooming
    return kind(settings["radius_scale"]).radii(pulls, space.domain)


def _effects(pulls: Sequence[Pull], space: SearchSpace, noise: float) -> dict[str, Effect]:
    found = {}
    for axis, (importance, good) in zip(
        space.axes, effects.measure(pulls, space.domain, noise), strict=True
    ):
        ends = (good.min(), good.max()) if axis.ordered else good
        values = tuple(axis.value(end) for end in ends)
        found[axis.hp.name] = Effect(importance, values, axis.ordered, axis.logarithmic)
    return dict(sorted(found.items(), key=lambda item: -item[1].importance))


def _as_good(arm: Arm, best: Arm, noise: float) -> bool:
    if arm.budget != best.budget:
        return False
    return arm.mean - best.mean <= 2 * noise * math.sqrt(1 / len(arm.losses) + 1 / len(best.losses))


def _ball(arm: Arm, radius: float, space: SearchSpace) -> tuple[Any, Any] | None:
    if space.rate is None or space.domain.rate_axis is None:
        return None
    centre = arm.point[space.domain.rate_axis]
    return space.rate.value(max(centre - radius, 0)), space.rate.value(min(centre + radius, 1))


def _trial_rows(pulls: Sequence[Pull], store: Store) -> list[TrialRow]:
    rows, sign = [], store.sign
    arms: dict[Any, Arm] = {}
    for (trial_id, run), pull in zip(store.runs.items(), pulls, strict=True):
        key = pull.point, pull.budget
        if pull.loss is not None and not pull.stopped:
            arms.setdefault(key, Arm(*key)).losses.append(pull.loss)
        leaders = rank_arms(arms.values())
        score = store.trials[trial_id].score if pull.has_result else None
        best = sign * leaders[0].mean if leaders else None
        epochs = run.epochs or run.budget or 0
        rows.append(
            TrialRow(trial_id, run.used_values, score, run.outcome, epochs, run.seconds, best)
        )
    return rows
