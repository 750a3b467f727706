"""Composes the rules for one batch, and writes no field itself.

`advance` runs for each applied batch. `review` holds everything rare, and runs only when
`is_routine` says no.
"""

from dataclasses import dataclass
from typing import NamedTuple

from keras_adacomp.training.rules import average, climb, gauge, guard, pace, scalars, tail, window
from keras_adacomp.training.rules.pace import Clock
from keras_adacomp.training.rules.scalars import Tensor
from keras_adacomp.training.rules.state import State

# Shares of all progress that a loss must give back, to count as new data or as harm.
LOST_TO_NEWS, LOST_TO_HARM = 0.1, 0.5
# What each verdict does: update the weights, restore them from their average, or forget momentum.
EFFECTS = {
    guard.APPLY: {"update"},
    guard.SKIP: set(),
    guard.ROLL_BACK: {"restore", "forget"},
    guard.REOPEN: {"update", "forget"},
}


@dataclass(frozen=True)
class Settings:
    """What is fixed when a step is traced."""

    beta: float = 5.0
    min_delta: float = 1e-5
    calibrate: bool = True
    batches: int = 1  # in one update
    gain: float | None = None  # the shares that the base bears; None if its rate is a share
    steps: str = "adaptive"  # see `gauge.rate`
    climbs: bool = False  # whether any weights came trained
    schedule: str | None = None
    given_rate: float | None = None  # that the successor was made from


class Signals(NamedTuple):
    """What a step has measured before its update."""

    loss: Tensor  # NaN if it or a gradient is not finite
    rate: Tensor  # as `learning_rate` holds it
    replaced: Tensor = 0.0  # flag: these are not the weights that the last step left
    size: Tensor = 0.0
    gradient: Tensor = 0.0
    moved: Tensor = -1.0  # by the last update; negative if that was not measured
    slope: Tensor = 0.0
    pull: Tensor = 0.0  # the gradient's squared norm
    own_rate: Tensor | None = None  # the successor's


class Moves(NamedTuple):
    """What is to be done with the weights and their spare copy, before any update."""

    resume: Tensor  # go back from the average to the newest weights
    keep: Tensor  # the present weights become the average
    restore: Tensor
    forget: Tensor


def does(verdict: Tensor, effect: str) -> Tensor:
    first, *others = (verdict == name for name, effects in EFFECTS.items() if effect in effects)
    return first | others[0] if others else first


def is_routine(state: State, seen: Signals, settings: Settings) -> Tensor:
    routine = (state.guard.verdict == guard.APPLY) & ~window.is_full(state.window)
    routine = routine & ~window.is_empty(state.window)
    if not settings.calibrate:
        return routine & (seen.loss == seen.loss)
    routine = routine & (seen.loss <= state.guard.top) & (state.average.this_fit > 0)
    untouched = seen.replaced + state.average.shown == 0
    return routine & untouched & ~guard.is_on_trial(state.guard, state.pace.scale)


def review(state: State, seen: Signals, settings: Settings) -> tuple[State, Moves | None]:
    """Give the verdict on a batch, and close a full window."""
    loss, losses = seen.loss, state.window
    first = window.is_empty(losses) & scalars.isfinite(loss)
    losses = window.begin(losses, first, loss)
    if not settings.calibrate:
        losses, _ = window.close(losses, window.is_full(losses))
        return state._replace(window=losses, guard=guard.skip_invalid(state.guard, loss)), None

    replaced, full = seen.replaced > 0, window.is_full(losses)
    trial = guard.is_on_trial(state.guard, state.pace.scale)
    # A new `fit` or new weights are judged by their first batch. A later rise may be the rate's
    # own doing, so it renews only the average.
    # Some layers and callbacks set weights at every step, which is no news.
    arrived = replaced & (state.average.count > 1) | (state.average.this_fit == 0) & ~trial & (
        state.guard.streak == 0
    )
    fresh = arrived & window.is_above(losses, loss, LOST_TO_NEWS)
    drift = full & ~trial & window.is_above(losses, window.mean(losses), LOST_TO_NEWS)
    harm = trial & (window.is_above(losses, loss, LOST_TO_HARM) | scalars.isnan(loss))
    spread = losses.spread * settings.batches**0.5
    judged = guard.begin(state.guard, first, loss)
    judged = guard.judge(judged, loss, losses.level, spread, harm, fresh)
    judged, lower = guard.next_scale(judged, state.pace.scale, loss)
    reopened, back = judged.verdict == guard.REOPEN, judged.verdict == guard.ROLL_BACK

    judged = guard.fade(judged, full, losses.level, losses.count)
    losses, decrease = window.close(losses, full)
    rates = pace.correct(state.pace, full, decrease, settings.beta)
    shown = state.average.shown > 0
    moves = Moves(
        resume=shown & ~replaced,
        keep=shown | replaced,
        restore=does(judged.verdict, "restore") & ~shown & ~replaced,
        forget=does(judged.verdict, "forget"),
    )
    return state._replace(
        pace=pace.reopen(pace.rescale(rates, back, lower), reopened),
        window=window.begin(losses, reopened, loss),
        guard=judged,
        average=average.restart(average.show(state.average, False), reopened | replaced | drift),
        gauge=gauge.reopen(state.gauge, reopened),
    ), moves


def advance(state: State, clock: Clock, seen: Signals, settings: Settings) -> tuple[State, Tensor]:
    """Count an applied batch and set its rate. Also returns its weight in the average."""
    batches, complete, loss = state.batches, seen.loss == seen.loss, seen.loss
    losses, rates = window.add(state.window, loss), state.pace
    if settings.batches > 1:
        batches, complete, loss = window.gather(batches, loss, settings.batches)
        losses = scalars.changed(state.window, complete, **window.add(state.window, loss)._asdict())
    updates = scalars.like(complete, loss)

    if not settings.calibrate:
        rates = pace.take_as_gamma(rates, seen.rate)
    if settings.schedule:
        rates = pace.enter_phase(rates, clock)
    if settings.calibrate:
        share, warm = pace.share(rates, clock, settings.batches, settings.gain is None)
        state, rate = _as_rate(state, clock, share, seen, updates, settings)
    else:
        later, decrease = complete & ~window.is_empty(state.window), state.window.last - loss
        rates = pace.as_published(rates, later, decrease, settings.beta, settings.min_delta)
        rate = rates.relative
    rates = pace.count(rates, updates, rate)
    if settings.schedule:
        rate = pace.decayed(
            rates, clock, settings.schedule, rate, _second(rates, rate, seen, settings)
        )
    state = state._replace(window=losses, batches=batches)
    if not settings.calibrate:
        return state._replace(pace=pace.settle(rates, rate)), updates

    assigned = pace.is_assigned(rates, seen.rate) & (clock.now > 0)
    rates = pace.rescale(rates, assigned, seen.rate / rate)
    rates = pace.note_warmth(pace.settle(rates, rate), warm)
    # Weights from a rate that is on trial stay out of the average, which is the way back.
    trusted = scalars.select(guard.is_on_trial(state.guard, rates.scale), 0, updates)
    folded, weight = average.fold(state.average, trusted)
    return state._replace(pace=rates, average=folded), weight


def _as_rate(
    state: State, clock: Clock, share: Tensor, seen: Signals, updates: Tensor, settings: Settings
) -> tuple[State, Tensor]:
    """The base's rate for this share of the weights' size."""
    if settings.climbs:
        state = state._replace(climb=climb.follow(state.climb, updates, seen.slope, settings.beta))
    if settings.gain is None:
        return state, share
    sizes = seen.size, seen.gradient, settings.steps
    measured = gauge.measure(state.gauge, seen.moved / state.pace.rate, *sizes)
    rate = gauge.rate(measured, share * settings.gain, *sizes)
    if settings.steps == "plain":
        calm = gauge.within_promise(rate, seen.loss, seen.pull, state.pace.age)
        rate = scalars.where(pace.is_planned(clock), rate, calm)
    elif settings.steps == "turned":
        state = state._replace(tail=tail.follow(state.tail, seen.gradient**2, state.pace.age + 1))
    # Such a base has one rate, so it must be the one that the trained weights bear.
    return state._replace(gauge=measured), rate * state.climb.part if settings.climbs else rate


def _second(rates: pace.Pace, rate: Tensor, seen: Signals, settings: Settings) -> Tensor:
    """The rate that phase two decays from."""
    if seen.own_rate is None:
        # Departure: a base that goes on keeps its share, as the mean is mostly of the warm-up.
        return rate if settings.calibrate else rates.mean_rate
    if settings.given_rate:
        return seen.own_rate * (rates.mean_rate / settings.given_rate)
    return seen.own_rate * (1 / rates.switch_scale)
