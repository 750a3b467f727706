"""Losses in windows: where the loss stands, how noisy it is, and whether it has moved."""

from typing import NamedTuple

from keras_adacomp.training.rules import scalars
from keras_adacomp.training.rules.scalars import Tensor, changed

SHORTEST = 10  # updates
WINDOWS_PER_RUN = 20  # a window is a twentieth of the run so far, so noise falls as gains do
JITTER_TO_SPREAD = 0.886  # for normal noise, sqrt(pi) / 2 of the mean successive difference
RESOLUTION = 1e-6  # of the loss: smaller differences are float32's rounding
CLEAR_SPREADS = 5
SWING_KEPT = 0.8  # by each window, so that it spans the last quarter of the run
SWING_MARGIN = 1.5
OPENING = 50  # updates


class Window(NamedTuple):
    """The open window, and what the closed ones showed."""

    last: Tensor = 0.0  # the latest update's loss
    count: Tensor = 0.0
    total: Tensor = 0.0  # of loss - level, which loses fewer digits than the loss itself
    jitter: Tensor = 0.0  # total of |loss - last|
    highest: Tensor = 0.0  # of loss - level
    updates: Tensor = 0.0  # in closed windows
    level: Tensor = 0.0  # the last closed window's mean
    spread: Tensor = 0.0  # the standard deviation of one update's loss
    swing: Tensor = 0.0  # how far single losses have lately been above the level
    first: Tensor = 0.0  # the loss at the start on this data
    best: Tensor = 0.0  # the lowest level since


class Batches(NamedTuple):
    """The batches of one update, under gradient accumulation."""

    count: Tensor = 0.0
    total: Tensor = 0.0


def gather(batches: Batches, loss: Tensor, size: int) -> tuple[Batches, Tensor, Tensor]:
    """Also returns whether this batch completes an update, and that update's loss."""
    batches = Batches(batches.count + 1, batches.total + loss)
    complete = batches.count >= size
    return changed(batches, complete, count=0, total=0), complete, batches.total / size


def is_empty(window: Window) -> Tensor:
    return window.updates + window.count == 0


def is_full(window: Window) -> Tensor:
    return (window.count >= SHORTEST) & (window.count * WINDOWS_PER_RUN >= window.updates)


def add(window: Window, loss: Tensor) -> Window:
    return window._replace(
        last=loss,
        count=window.count + 1,
        total=window.total + (loss - window.level),
        jitter=window.jitter + abs(loss - window.last),
        highest=scalars.maximum(window.highest, loss - window.level),
    )


def begin(window: Window, flag: Tensor, loss: Tensor) -> Window:
    """If `flag` holds, drop what is known of the loss, and guess it from this one."""
    window = changed(window, flag, last=loss, level=loss, first=loss, best=loss, updates=0)
    return changed(_emptied(window, flag), flag, spread=abs(loss) / 4, swing=0)


def mean(window: Window) -> Tensor:
    return window.level + window.total / scalars.maximum(window.count, 1)


def latest(window: Window) -> Tensor:
    """The open window's mean once it is half full or the only one, and else the last one's."""
    enough = is_full(window._replace(count=2 * window.count)) | (window.updates == 0)
    return scalars.where(enough, mean(window), window.level)


def close(window: Window, flag: Tensor) -> tuple[Window, Tensor]:
    """If `flag` holds, start a new window. Also returns the fall in standard errors."""
    count, level = scalars.maximum(window.count, 1), mean(window)
    spread = JITTER_TO_SPREAD * window.jitter / count + RESOLUTION * abs(level) + 1e-35
    decrease = (window.level - level) * scalars.sqrt(count) / spread
    swing = scalars.maximum(window.swing * SWING_KEPT, window.highest + (window.level - level))
    best = scalars.minimum(window.best, level)
    # With small batches the very first loss may be low by luck.
    early = flag & (window.updates < OPENING) & (level > window.first)
    window = changed(window, early, first=level)
    window = changed(window, flag, level=level, spread=spread, swing=swing, best=best)
    return _emptied(changed(window, flag, updates=window.updates + count), flag), decrease


def is_above(window: Window, loss: Tensor, lost: float) -> Tensor:
    """Whether a loss is beyond noise and recent swings, and gives back `lost` of all progress."""
    usual = scalars.maximum(CLEAR_SPREADS * window.spread, SWING_MARGIN * window.swing)
    return loss - window.level > scalars.maximum(usual, lost * (window.first - window.level))


def _emptied(window: Window, flag: Tensor) -> Window:
    return changed(window, flag, count=0, total=0, jitter=0, highest=0)
