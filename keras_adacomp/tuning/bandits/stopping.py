"""When to give up on a run, from learning curves alone. Lower is better throughout."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .arms import Pull
from .heights import Scale, best_by

EXPLOSION = 10.0
RELAPSE = 0.5
MARGIN = 0.05
CATCH_UP = 1.5
GOOD = 0.1


def exploded(curve: Sequence[float]) -> bool:
    """Whether a run is past saving: not finite, or twice in a row far above where it began."""
    if not all(map(math.isfinite, curve)):
        return True
    return len(curve) > 2 and curve[0] > 0 and min(curve[-2:]) > EXPLOSION * curve[0]


def blew_up(training_losses: Sequence[float]) -> bool:
    """Whether a finished run gave back most of its progress.

    It reads the training loss, which overfitting does not raise.
    """
    if len(training_losses) < 2:
        return False
    first, best, last = training_losses[0], min(training_losses), training_losses[-1]
    return last - best > RELAPSE * max(first - best, abs(best))


def hopeless(curve: Sequence[float], pulls: Sequence[Pull]) -> bool:
    """Whether a run would end behind the best finished run even if the rest went very well.

    A slow starter is allowed to go on at its latest pace, and a run whose rate has yet to decay
    to gain what any good finished run gained from this epoch on.
    """
    finished = [p.curve for p in pulls if p.curve and not p.stopped and p.has_result]
    if not finished or len(curve) < 2:
        return False
    epoch, leader = len(curve), min(finished, key=min)
    scale = Scale.fit([min(leader)])
    height = float(scale(min(curve)))
    pace = float(scale(best_by(curve, epoch - 1))) - height
    good = [other for other in finished if scale(min(other)) < GOOD]
    seen = max(float(scale(best_by(other, epoch)) - scale(min(other))) for other in good)
    gain = max(CATCH_UP * seen, pace * (len(leader) - epoch))
    return height - gain > MARGIN
