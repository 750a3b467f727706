"""The verdict on each batch. Only clear harm is acted on: rare classes and ordered data are not."""

from typing import NamedTuple

from keras_adacomp.training.rules import scalars
from keras_adacomp.training.rules.scalars import Tensor, changed

APPLY, SKIP, ROLL_BACK, REOPEN = 0, 1, 2, 3

WILD = 10  # times as far above the level as any recent loss, or the first, has been
WILD_SPREADS = 20
ABSURD = 30  # times that limit: no rare class explains this, so the user is told
TOP_HALF_LIFE = 2000  # updates
SKIPS_TO_ROLL_BACK = 8
SAFE_RAISE = 2  # a rate that was raised by more is on trial
TRIAL = 20  # batches


class Guard(NamedTuple):
    verdict: Tensor = float(APPLY)  # on the latest batch
    top: Tensor = 0.0  # a fading record of the highest loss
    safe_scale: Tensor = 1.0  # the user's factor on the rate that the average was made with
    tried: Tensor = 0.0  # good batches in the present trial
    streak: Tensor = 0.0  # skipped batches in a row
    skipped: Tensor = 0.0
    bad: Tensor = 0.0  # those of them that point to bad rows
    rollbacks: Tensor = 0.0


def is_on_trial(guard: Guard, scale: Tensor) -> Tensor:
    return scale > SAFE_RAISE * guard.safe_scale


def skip_invalid(guard: Guard, loss: Tensor) -> Guard:
    """All that `calibrate=False` does."""
    invalid = scalars.isnan(loss)
    return _count(guard._replace(verdict=scalars.like(invalid, loss) * SKIP), invalid, invalid)


def judge(
    guard: Guard, loss: Tensor, level: Tensor, spread: Tensor, harm: Tensor, news: Tensor
) -> Guard:
    """`harm` is a rise under a rate that is on trial, and `news` a sign of new data or weights."""
    # TensorFlow rewrites ~(a <= b) as a > b, so no comparison alone may stand for "not NaN".
    invalid = scalars.isnan(loss)
    reach = scalars.maximum(guard.top - level, WILD_SPREADS / WILD * spread)
    wild = (loss - level > WILD * reach) & (reach > 0)
    # What is still wild after a rollback is the data's doing.
    news = ~invalid & (news | wild & (guard.streak >= SKIPS_TO_ROLL_BACK))
    skip = invalid | (wild | harm) & ~news
    back = skip & (guard.streak == SKIPS_TO_ROLL_BACK - 1)
    verdict = scalars.select(news, REOPEN, scalars.like(skip, loss) * SKIP)
    # Outliers that keep coming are part of the data, so each one doubles the limit.
    top = scalars.where(skip, level + 2 * reach, scalars.maximum(guard.top, loss))
    guard = changed(guard, ~invalid & ~harm | news, top=top)
    guard = changed(guard, back, rollbacks=guard.rollbacks + 1)
    bad = (invalid | (loss - level > ABSURD * WILD * reach)) & (guard.streak == 0) & ~harm
    return _count(
        guard._replace(verdict=scalars.select(back, ROLL_BACK, verdict)), skip, skip & bad
    )


def next_scale(guard: Guard, scale: Tensor, loss: Tensor) -> tuple[Guard, Tensor]:
    """After a verdict: go on with or end a trial, and give the scale to roll back to."""
    trial, back = is_on_trial(guard, scale), guard.verdict == ROLL_BACK
    # A run of NaN is as likely the data's fault, so it does not cost half of the rate.
    lower = scalars.where(
        trial, guard.safe_scale, scalars.where(scalars.isnan(loss), scale, scale / 2)
    )
    tried = scalars.like(trial & ~back, scale) * (
        guard.tried + scalars.like(guard.streak == 0, scale)
    )
    guard = changed(
        guard._replace(tried=tried), ~trial | (tried >= TRIAL), safe_scale=scale, tried=0
    )
    return changed(guard, back, safe_scale=lower), lower


def fade(guard: Guard, flag: Tensor, level: Tensor, updates: Tensor) -> Guard:
    kept = scalars.exp(-0.693 * updates / TOP_HALF_LIFE)
    return changed(guard, flag, top=level + kept * (guard.top - level))


def begin(guard: Guard, flag: Tensor, loss: Tensor) -> Guard:
    return changed(guard, flag, top=loss)


def _count(guard: Guard, skip: Tensor, bad: Tensor) -> Guard:
    skips = scalars.like(skip, guard.streak)
    return guard._replace(
        streak=(guard.streak + 1) * skips,
        skipped=guard.skipped + skips,
        bad=guard.bad + scalars.like(bad, skips),
    )
