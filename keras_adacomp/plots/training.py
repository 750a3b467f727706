"""Pictures of a training run, and of `find_learning_rate`."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from keras_adacomp.training.find_learning_rate import RateSearch

# The first rates of a warm-up, and the last of a decay, would take up most of a log axis.
RATE_DECADES = 4


def plot_run(run: Any, ax: Axes | None = None) -> Axes:
    """Draws the rate and the loss over a run, with the warm-up, rollbacks and T1 marked.

    Args:
        run: A `RunTrace`, for a point a step, or the `History` of a `fit` that had `TwoPhase`
            or `LossFeed`, for a point an epoch. The `history` of either will do too.
        ax: Where to draw the rate; a new figure by default. The loss goes on its twin.
    """
    logs = {name: np.asarray(values) for name, values in getattr(run, "history", run).items()}
    if "calibrating" not in logs:
        raise ValueError(
            f"plot_run needs Adacomp's logs, but the run has only {sorted(logs)}. Pass "
            "`callbacks=[TwoPhase()]`, `[LossFeed()]` or `[RunTrace()]` to `fit`."
        )
    ax = ax or plt.subplots(layout="constrained")[1]
    rates, by_step = logs["learning_rate"], "step" in logs
    time = logs["step"] if by_step else np.arange(1, len(rates) + 1)
    marker = "" if by_step else "."
    ax.plot(time, rates, marker=marker, color="C0", label="rate")
    ax.set(xlabel="step" if by_step else "epoch", ylabel="learning rate", yscale="log")
    ax.set_ylim(max(rates.min() / 2, rates.max() / 10**RATE_DECADES), rates.max() * 2)
    ax.set_xlim(left=0)
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]

    # A change is drawn between the last point before it and the first point after it.
    edges = (time + np.r_[0, time[:-1]]) / 2
    end = edges[np.argmin(logs["calibrating"])] if not logs["calibrating"].all() else time[-1]
    if logs["calibrating"].any():
        ax.axvspan(0, end, color="C2", alpha=0.15, label="warm-up")
    for name, changes, style in (
        ("T1", np.diff(logs["phase"], prepend=1) > 0, {"color": "0.2", "linestyle": "--"}),
        ("rollback", np.diff(logs["rollbacks"], prepend=0) > 0, {"color": "C3", "linestyle": ":"}),
    ):
        for index, edge in enumerate(edges[changes]):
            ax.axvline(edge, label="" if index else name, **style)  # type: ignore[arg-type]

    twin = ax.twinx()
    _draw_losses(twin, time, logs["loss"], marker=marker)
    handles = ax.get_legend_handles_labels()[0] + twin.get_legend_handles_labels()[0]
    twin.legend(handles=handles, loc="upper right")
    return ax


def plot_rate_search(result: RateSearch, ax: Axes | None = None) -> Axes:
    """Draws the loss against the climbing rate, and the rate that `find_learning_rate` chose."""
    ax = ax or plt.subplots(layout="constrained")[1]
    _draw_losses(ax, result.rates, result.losses)
    kind = "chosen" if result.found_progress else "no progress at"
    ax.axvline(result.learning_rate, color="C0", label=f"{kind} rate {result.learning_rate:.2g}")
    ax.set(xlabel="learning rate", xscale="log")
    ax.legend()
    return ax


def _draw_losses(ax: Axes, x: np.ndarray, losses: np.ndarray, marker: str = "") -> None:
    ax.plot(x, losses, marker=marker, color="C1", alpha=0.6, linewidth=1, label="loss")
    wide = len(losses) and 0 < 10 * losses.min() < losses.max()
    ax.set(ylabel="loss", yscale="log" if wide else "linear")
