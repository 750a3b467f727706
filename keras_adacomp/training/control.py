"""Pure rules for one batch: what is done always, and what only now and then.

`advance` runs for each applied batch and is kept short. `review` holds everything rare, and
runs only when `triage` says so.
"""

from dataclasses import dataclass
from typing import NamedTuple

from keras_adacomp.training import calibration, equation, faults, scalars
from keras_adacomp.training.scalars import Tensor
from keras_adacomp.training.state import CLIMBING, PROBING, SETTLED, Moves, State

NEVER = 2**31 - 1
WINDOWS_PER_RUN = 20
# The γ that Equation 9 sees at the calibrated rate: near it, rises and falls about cancel.
FIRST_GAMMA = 0.4
# With no decay planned, a window must gain this many standard errors to count as a fall.
UNPLANNED_HURDLE = 1.0


@dataclass(frozen=True)
class Settings:
    """What is fixed when a step is traced."""

    beta: float
    min_delta: float
    calibrate: bool
    hint: float | None
    share_of_knee: float
    batches: int  # in one update
    schedule: str | None
    given_rate: float | None  # that the successor was made from


class Clock(NamedTuple):
    """Counts of batches since the optimizer was built, as integers."""

    now: Tensor = 0
    origin: Tensor = 0  # where the planned run began
    switch: Tensor = NEVER  # T1
    end: Tensor = NEVER  # T


def triage(
    state: State, clock: Clock, loss: Tensor, rate: Tensor, settings: Settings
) -> tuple[Tensor, Tensor, Clock]:
    """Whether this batch can do without `review`, whether it is a probe, and the next clock."""
    routine = (rate == state.rate) & (state.accept > state.strikes + state.paused)
    if settings.schedule:
        routine = routine & (clock.now != clock.switch) & (clock.now != clock.end)
    if settings.calibrate:
        routine = routine & (loss <= state.alarm) & (state.count < state.length)
    else:
        routine = routine & (loss == loss)
    return routine, state.stage == PROBING, clock._replace(now=clock.now + 1)


def review(
    state: State, clock: Clock, loss: Tensor, rate: Tensor, move: Tensor, settings: Settings
) -> tuple[State, Tensor, Moves | None]:
    """Handle a rate that the user set, a change of phase, a fault and a full window.

    The second result is whether to apply the batch.
    """
    state = _follow_user(state._replace(accept=scalars.like(1, loss)), rate, settings)
    moves, settled = None, state.stage == SETTLED
    if settings.calibrate:
        state, moves = _supervise(state, clock, loss, move, settings)
    state = state.where(scalars.isnan(loss), accept=0)
    skip = state.accept == 0
    state = state.where(~skip, streak=0).count_up("streak", skip)
    # Calibration's own overshoot is no fault of the run's.
    state = state.count_up("skipped", skip & (settled | scalars.isnan(loss)))
    if settings.schedule:
        second = (clock.switch <= clock.now) & (clock.now < clock.end) & (state.stage == SETTLED)
        state = state.where(~second & (state.phase == 2), age=0)
        state = state.where(state.phase == 1, switch_scale=state.scale)
        state = state._replace(phase=1 + scalars.like(second, loss))
    return state, ~skip, moves


def advance(
    state: State, clock: Clock, loss: Tensor, own_rate: Tensor | None, settings: Settings
) -> tuple[State, Tensor]:
    """Count an accepted batch, and give the rate for it. `own_rate` is the successor's."""
    if settings.batches == 1:
        state = _update(state, loss, settings)
    else:
        count, total = state.pending_count + 1, state.pending_total + loss
        state = state._replace(pending_count=count, pending_total=total)
        updated = _update(state, total / settings.batches, settings)._asdict()
        updated.update(pending_count=0, pending_total=0)
        state = state.where(count >= settings.batches, **updated)
    rate = _rate(state, clock, own_rate, settings)
    return state._replace(rate=rate), rate


def _rate(state: State, clock: Clock, own_rate: Tensor | None, settings: Settings) -> Tensor:
    rate = state.unit * state.relative
    if settings.schedule:
        if own_rate is None:
            start = state.mean_rate
        elif settings.given_rate:
            start = own_rate * (state.mean_rate / settings.given_rate)
        else:
            start = own_rate * (1 / state.switch_scale)
        done, length = (scalars.like(step - clock.switch, rate) for step in (clock.now, clock.end))
        decayed = start * equation.SCHEDULES[settings.schedule](done / length)
        rate = scalars.where(state.phase == 2, decayed, rate)
    if settings.calibrate:
        rate = rate * _warmth(state)
    return equation.bounded(rate * state.scale)


def _warmth(state: State) -> Tensor:
    # Half as long as calibration took, so that a short run gets a short warm-up.
    steps = state.calibration_steps / 2 + 1
    return scalars.minimum(state.age + 1, steps) / steps


def _update(state: State, loss: Tensor, settings: Settings) -> State:
    if settings.calibrate:
        state = state._replace(
            unit=state.unit * state.growth,
            age=state.age + 1,
            total=state.total + (loss - state.level),
            jitter=state.jitter + abs(loss - state.last_loss),
        )
    else:
        rate = equation.next_rate(
            state.relative, state.last_loss - loss, settings.beta, settings.min_delta
        )
        state = _add_to_mean(
            state.where((state.count > 0) & (state.phase == 1), relative=rate), 2 - state.phase
        )
    return state._replace(last_loss=loss, count=state.count + 1)


def _add_to_mean(state: State, updates: Tensor) -> State:
    count = state.mean_count + updates
    change = (state.unit * state.relative - state.mean_rate) * updates / scalars.maximum(count, 1)
    return state._replace(mean_count=count, mean_rate=state.mean_rate + change)


def _follow_user(state: State, rate: Tensor, settings: Settings) -> State:
    """A rate that was assigned from outside is kept, and later changes are relative to it."""
    assigned = (rate != state.rate) & (rate > 0) & scalars.isfinite(rate)
    if settings.calibrate:
        scaled = assigned & (state.stage != PROBING)
    else:
        scaled = assigned & (state.phase == 2)
        state = state.where(assigned & ~scaled, relative=rate, scale=1)
    return state.where(scaled, scale=state.scale * rate / state.rate).where(assigned, rate=rate)


def _supervise(
    state: State, clock: Clock, loss: Tensor, move: Tensor, settings: Settings
) -> tuple[State, Moves]:
    probing, climbing = state.stage == PROBING, state.stage == CLIMBING
    third = (clock.end - clock.origin) // 3
    deadline = scalars.minimum(clock.switch, clock.origin + third)
    budget = scalars.like(deadline - clock.now, loss) / settings.batches

    state, probed = calibration.probe(state, move, scalars.maximum(budget, 1))
    state = state.where(probed.load, accept=0)
    state = faults.guess_level(state, probing & ~probed.load & (loss == loss), loss, abs(loss) / 4)

    state, judged, blown_up = faults.judge(state, loss, ~probing)
    state = faults.roll_back(state, blown_up & ~climbing, _warmth(state))

    calm = ~probing & (state.strikes == 0) & (state.accept > 0)
    full = calm & (state.count >= state.length)
    state, keep, over = _close_window(
        state, full, loss, (clock.end == NEVER) | (clock.now >= clock.end), settings
    )

    # A climb that has shown neither gain nor harm gets longer: its rate is still far too low.
    shown = (state.progress + state.misses > 0) | (clock.now - clock.origin >= 2 * third)
    late = climbing & calm & (budget <= 0) & shown & ~over
    # Out of time, the newest weights stay if the loss was still falling.
    back = over | late & ((state.misses >= 1) | (state.progress == 0))
    # Harm from a rate that was raised from outside says nothing of the climb's own.
    forced = (over | blown_up & climbing) & (state.scale > state.safe_scale)
    state = calibration.resume(state, forced)
    done = (over | late | blown_up & climbing) & ~forced
    state = calibration.settle(state, done, settings.share_of_knee, settings.hint).where(
        done,
        growth=1,
        length=calibration.WINDOW,
        calibration_steps=state.updates + state.count,
        stale=1,
        count=0,
        total=0,
        jitter=0,
    )
    state = state.where(back, accept=0)
    save = keep & ~back
    state = faults.set_alarm(faults.trust_scale(state, save), settings.batches)
    return state, Moves(
        probed.save | judged.save | save,
        probed.load | judged.load | back,
        # The knee was found with the base's state as it is: Adam afresh takes far larger steps.
        probed.forget | forced | (judged.forget | back) & ~(climbing & (state.progress > 0)),
    )


def _close_window(
    state: State, flag: Tensor, loss: Tensor, unplanned: Tensor, settings: Settings
) -> tuple[State, Tensor, Tensor]:
    """Also returns whether the weights are worth keeping, and whether the climb is over."""
    count = scalars.maximum(state.count, 1)
    mean = state.level + state.total / count
    # For normal noise, the mean of |successive differences| is 2 / sqrt(pi) deviations.
    spread = scalars.maximum(0.886 * state.jitter / count, 1e-6 * abs(mean) + 1e-35)
    known = state.stale == 0
    spread = scalars.where(known, (spread + state.spread) / 2, spread)
    error = spread / scalars.sqrt(count)
    decrease = (state.level - mean) / error

    settled = flag & (state.stage == SETTLED)
    adapting = settled & (state.phase == 1)
    state, keep, over = calibration.climb(state, flag & ~settled, mean, error)
    state = _add_to_mean(state, scalars.where(adapting, count, 0))
    # Departure: Equation 9 gets the rate in units and Δ in standard errors, once a window.
    delta = scalars.where(unplanned, decrease - UNPLANNED_HURDLE, decrease)
    relative = (
        equation.next_rate(state.relative * FIRST_GAMMA, delta, settings.beta, None) / FIRST_GAMMA
    )
    state = state.where(adapting & known & (_warmth(state) >= 1), relative=relative)

    keep = keep | settled & (decrease > -4) & (loss < mean + 3 * settings.batches**0.5 * spread)
    updates = state.updates + count
    state = faults.fade_peak(state, flag)
    state = state.where(flag & ~settled, top=mean)
    state = state.where(
        settled, length=scalars.maximum(calibration.WINDOW, updates / WINDOWS_PER_RUN)
    )
    state = state.where(
        flag, level=mean, spread=spread, stale=0, updates=updates, count=0, total=0, jitter=0
    )
    return state, keep, over


def pause(state: State) -> tuple[State, Moves]:
    """Leave the better weights in the model when a `fit` ends."""
    unsure = state.strikes >= faults.STRIKES_TO_COMPARE
    load = unsure & ((state.snapshot_strikes == 0) != (state.swapped > 0))
    state = state.where(unsure, strikes=0, snapshot_strikes=0, swapped=0)
    state, harmed = calibration.interrupt(state)
    return state._replace(paused=scalars.like(1, state.paused)), Moves(
        unsure & ~load, load | harmed, load | harmed
    )
