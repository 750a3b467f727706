"""When to give up on a run, from learning curves alone. Lower is better throughout."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .arms import Pull
from .heights import Scale

# An annealed penalty can raise a loss tenfold or more by design, but hardly this much.
EXPLOSION = 1e4
RELAPSE = 0.5
FAR_BEHIND = math.log(2)
MARGIN = 0.05
FOLD_MARGIN = 0.25  # after one fold; a mean over more is trusted more
CATCH_UP = 1.5
GOOD = 0.1


def exploded(curve: Sequence[float]) -> bool:
    """Whether a run is past saving: not finite, or twice in a row far above where it began."""
    if not all(map(math.isfinite, curve)):
        return True
    return len(curve) > 2 and curve[0] > 0 and min(curve[-2:]) > EXPLOSION * curve[0]


def relapsed(training_losses: Sequence[float]) -> bool:
    """Whether a run gave back most of its progress, which overfitting does not make it do."""
    if len(training_losses) < 2:
        return False
    first, best, last = training_losses[0], min(training_losses), training_losses[-1]
    return last - best > RELAPSE * max(first - best, abs(best))


def far_behind(ending: float, best_ending: float) -> bool:
    """What tells a blow-up from a loss that rises by design, as that does in every run."""
    return bool(Scale.fit([best_ending])(ending) > FAR_BEHIND)


def hopeless(curve: Sequence[float], pulls: Sequence[Pull]) -> bool:
    """Whether a run would end behind the best finished run even if the rest went very well.

    A slow starter is allowed to go on at its latest pace, and a run whose rate has yet to decay
    to gain more than any good finished run gained from this epoch on.
    """
    finished = [pull for pull in pulls if pull.curve and not pull.stopped and pull.has_result]
    if not finished or len(curve) < 2:
        return False
    epoch, leader = len(curve), min(finished, key=lambda pull: pull.score).curve
    scale = Scale.fit([leader[-1]])
    before, height = scale(curve[-2:])
    good = [other for other in finished if scale(other.curve[-1]) < GOOD]
    seen = max(scale(other.after(epoch)) - scale(other.curve[-1]) for other in good)
    gain = max(CATCH_UP * seen, (before - height) * (len(leader) - epoch))
    return bool(height - gain > MARGIN)


def behind(means: Sequence[float], finished: Sequence[Sequence[float]]) -> bool:
    """Whether to give up between folds, from each run's mean over its first fold, two folds, ..."""
    if not means or not finished:
        return False
    leader = min(finished, key=lambda other: other[-1])[: len(means)][-1]
    return bool(Scale.fit([leader])(means[-1]) > FOLD_MARGIN / math.sqrt(len(means)))
