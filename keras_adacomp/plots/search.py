"""Pictures of a search."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import LogLocator

from ..tuning import SearchReport, search_report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from ..tuning.report import Effect

# Scores spread over more than this factor go on a log scale, and over the second off the scale.
LOG_SPREAD, MOST_SPREAD = 5, 100
COLUMNS = 3
MARKERS: dict[str, dict[str, Any]] = {
    "finished": {"label": "run", "marker": ".", "color": "0.25", "zorder": 4},
    "stopped": {"label": "stopped early", "marker": "x", "color": "0.55"},
    "beyond": {"label": "off the scale", "marker": "^", "color": "C1"},
    "diverged": {"label": "diverged", "marker": "X", "color": "C3"},
    "failed": {"label": "raised an error", "marker": "s", "color": "C4"},
}


def plot_search(search: Any, ax: Axes | None = None) -> Axes:
    """Draws score against rate: runs, arms with their confidence balls, and the good range.

    Runs with no score on the scale sit along the worse edge.

    Args:
        search: A tuner, an oracle, or the folder `directory/project_name` of a search.
        ax: Where to draw; a new figure by default.
    """
    report = search_report(search)
    name = report.rate_name or next((n for n, e in report.effects.items() if e.ordered), None)
    if name is None:
        raise ValueError(
            "plot_search needs a numeric hyperparameter to plot against, but the search has none. "
            "Use plot_hyperparameters or plot_search_progress."
        )
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.set(
        xlabel=name,
        xscale="log"
        if report.log_scale or (not report.rate_name and report.effects[name].log_scale)
        else "linear",
    )
    if report.good_range:
        ax.axvspan(*report.good_range, color="C2", alpha=0.2, label="as good as the best")
    # An arm's height is its mean, and the bar through it is the reach of its ball.
    arms = [
        (arm.values[name], arm.mean, arm.ball, arm.runs - arm.stopped)
        for arm in report.arms
        if name in arm.values and arm.ball and _on_scale(arm.mean, report)
    ]
    if arms:
        rates, means, balls, runs = map(np.array, zip(*arms, strict=True))
        ax.hlines(means, *balls.T, color="C0", alpha=0.4, linewidth=4, label="confidence ball")
        label = "arm's mean (larger: replayed)"
        ax.scatter(rates, means, 45 * runs, facecolors="none", edgecolors="C0", label=label)
    if report.best and name in report.best.values:
        best = [report.best.values[name]], np.array([report.best.mean])
        ax.scatter(*best, 200, marker="*", color="C2", zorder=3, label="best")
    _draw_runs(ax, report, [trial.values.get(name, math.nan) for trial in report.trials])
    ax.legend(fontsize="small")
    return ax


def plot_hyperparameters(search: Any) -> Figure:
    """Draws score against each hyperparameter, most important first, with its good values shaded.

    Args:
        search: A tuner, an oracle, or the folder `directory/project_name` of a search.
    """
    report = search_report(search)
    if not report.best or not report.effects:
        raise ValueError(
            "plot_hyperparameters needs a run that has finished. Search with a larger budget, or "
            "use plot_search_progress."
        )
    columns = min(len(report.effects), COLUMNS)
    rows = math.ceil(len(report.effects) / columns)
    figure = plt.figure(figsize=(1.5 + 3 * columns, 0.6 + 2.6 * rows), layout="constrained")
    legend: dict[str, Any] = {}
    for number, (name, effect) in enumerate(report.effects.items(), 1):
        ax = figure.add_subplot(rows, columns, number, sharey=next(iter(figure.axes), None))
        _draw_effect(ax, report, name, effect)
        ax.set_ylabel(report.objective if number % columns == 1 % columns else "")
        legend |= {label: each for each, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    place: Any = "outside lower center"
    figure.legend([*legend.values()], [*legend], loc=place, ncols=2 * columns)
    return figure


def _draw_effect(ax: Axes, report: SearchReport, name: str, effect: Effect) -> None:
    assert report.best
    values = [trial.values.get(name) for trial in report.trials]
    choices = sorted(value for value in {*values, *effect.good} if value is not None)

    def place(value: Any) -> float:
        return math.nan if value is None else value if effect.ordered else choices.index(value)

    spans = (
        [effect.good] if effect.ordered else [(place(v) - 0.4, place(v) + 0.4) for v in effect.good]
    )
    for span in spans:
        ax.axvspan(*span, color="C2", alpha=0.2, label="good values")
    best = [place(report.best.values.get(name))], np.array([report.best.mean])
    ax.scatter(*best, 200, marker="*", color="C2", zorder=3, label="best")
    ax.set_xscale("log" if effect.log_scale else "linear")
    if effect.log_scale:
        ax.xaxis.set_minor_formatter("")
        if choices[-1] < 30 * choices[0]:  # too narrow for a tick at each power of ten
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.xaxis.set_major_formatter("{x:g}")
    if not effect.ordered:
        ax.set_xticks(range(len(choices)), list(map(str, choices)), parse_math=False)
        ax.set_xlim(-0.5, len(choices) - 0.5)
    elif not effect.log_scale and isinstance(effect.good[0], int):
        ax.locator_params("x", integer=True)
    ax.set_xlabel(f"{name} (importance {effect.importance:.0%})", parse_math=False)
    _draw_runs(ax, report, list(map(place, values)))


def plot_search_progress(search: Any, ax: Axes | None = None, cost: str | None = None) -> Axes:
    """Draws the mean of the best arm so far, and each run, against the cost so far.

    Args:
        search: A tuner, an oracle, or the folder `directory/project_name` of a search.
        ax: Where to draw; a new figure by default.
        cost: `"trials"`, `"epochs"` or `"seconds"`. By default epochs if they were counted, as
            they are by `ZoomingTuner`, and otherwise trials.
    """
    report = search_report(search)
    counted = any(trial.epochs for trial in report.trials)
    cost = cost or ("epochs" if counted else "trials")
    choices = ["trials", "seconds", *(["epochs"] if counted else [])]
    if cost not in choices:
        raise ValueError(f"For this search `cost` must be one of {choices}, but is {cost!r}.")
    ax = ax or plt.subplots(layout="constrained")[1]
    costs = (1 if cost == "trials" else getattr(trial, cost) for trial in report.trials)
    spent = list(itertools.accumulate(costs))
    best = [t.best_so_far if _on_scale(t.best_so_far, report) else None for t in report.trials]
    ax.step(spent, np.array(best, dtype=float), where="post", color="C2", label="best arm so far")
    ax.set_xlabel(cost)
    ax.locator_params("x", integer=cost != "seconds")
    _draw_runs(ax, report, spent)
    ax.legend(fontsize="small")
    return ax


def _on_scale(score: float | None, report: SearchReport) -> bool:
    """A loss of 1e28 would flatten every other."""
    if score is None or report.best is None or not report.best.mean:
        return score is not None
    sign = 1 if report.direction == "min" else -1
    return sign * score <= MOST_SPREAD * abs(report.best.mean)


def _draw_runs(ax: Axes, report: SearchReport, positions: list[float]) -> None:
    groups: dict[str, list[tuple[float, float]]] = {kind: [] for kind in MARKERS}
    edge = 0.97 if report.direction == "min" else 0.03
    for position, trial in zip(positions, report.trials, strict=True):
        if trial.score is not None and _on_scale(trial.score, report):
            groups[trial.outcome].append((position, trial.score))
        elif trial.outcome != "running":
            groups["beyond" if trial.score is not None else trial.outcome].append((position, edge))
    for kind, points in groups.items():
        if points:
            scored = kind in ("finished", "stopped")
            transform = ax.transData if scored else ax.get_xaxis_transform()
            xs, ys = zip(*points, strict=True)
            ax.plot(xs, ys, linestyle="none", transform=transform, **MARKERS[kind])
    scores = [score for _, score in groups["finished"] + groups["stopped"]]
    if scores and report.direction == "min" and 0 < LOG_SPREAD * min(scores) < max(scores):
        ax.set_yscale("log")
    ax.margins(y=0.1)
    ax.set_ylabel(report.objective)
