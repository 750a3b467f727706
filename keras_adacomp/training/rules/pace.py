"""The rate and its phases: Algorithm 1, and the share of the weights' size that suits a run."""

from typing import NamedTuple

from keras_adacomp.training.rules import equation, scalars
from keras_adacomp.training.rules.scalars import Tensor, changed

NEVER = 2**31 - 1
# The shares that suit a run of `USUAL_RUN` updates. They fall as the root of its length.
USUAL_RUN = 1000
PLANNED_SHARE = 0.018  # the peak, before a decay
OPEN_SHARE = 0.0075  # where the length is not known, and the average stands in for a decay
SHORTEST_RUN = 10  # shorter ones get no larger share
HEAD_START = 100  # updates, so that an open run does not begin as if it were about to end
PLANNED_WARM_UP = 0.08  # of the run
# Updates. With `EarlyStopping` a plan is often far too long, and a slow start looks like a stall.
LONGEST_WARM_UP = 200
OPEN_WARM_UP = 10  # updates
GAUGED_WARM_UP = 80  # for a base that is not `relative`, whose first steps are all of one sign
# The γ that Equation 9 sees at the share itself: near it, rises and falls about cancel.
GAMMA = 0.4
HURDLE = 1.0  # standard errors that a window must gain to count as a fall
BAND = (0.7, 1.5)  # of the share. A wider one lets a fast start or a plateau do lasting harm.


class Clock(NamedTuple):
    """Counts of batches since the optimizer was built, as integers."""

    now: Tensor = 0
    origin: Tensor = 0  # where the planned run began
    switch: Tensor = NEVER  # T1
    end: Tensor = NEVER  # T


class Pace(NamedTuple):
    """The rate is `scale` times `relative` times what the run's length and the base call for."""

    rate: Tensor = 0.0  # as last written to `learning_rate`, to tell when someone else writes
    scale: Tensor = 1.0  # moved by users and by rollbacks
    relative: Tensor = 1.0  # moved by Equation 9; with `calibrate=False`, γ itself
    age: Tensor = 0.0  # updates on this data
    phase: Tensor = 1.0
    mean_rate: Tensor = 0.0  # over phase one, without `scale`
    mean_count: Tensor = 0.0
    switch_scale: Tensor = 1.0  # `scale` as phase one left it
    warm_rate: Tensor = 0.0  # the rate at which the first warm-up ended
    warm_steps: Tensor = 0.0


def is_planned(clock: Clock) -> Tensor:
    return (clock.now < clock.end) & (clock.end != NEVER)


def share(pace: Pace, clock: Clock, batches: int, relative: bool) -> tuple[Tensor, Tensor]:
    """The step as a share of the weights' size, before any decay, and whether it has warmed up."""
    done, left = (
        scalars.like(n, pace.age) for n in (clock.now - clock.origin, clock.end - clock.now)
    )
    planned = is_planned(clock)
    # Earlier fits count towards the length, so twenty short ones are not each taken for the whole.
    length = scalars.where(
        planned, scalars.maximum(pace.age + left / batches, SHORTEST_RUN), pace.age + HEAD_START
    )
    warm_up = PLANNED_WARM_UP * (done + left)
    warmth = scalars.where(
        planned,
        (done + 1) / (scalars.minimum(warm_up, LONGEST_WARM_UP * batches) if relative else warm_up),
        (pace.age + 1) / (OPEN_WARM_UP if relative else GAUGED_WARM_UP),
    )
    size = pace.relative * scalars.sqrt(USUAL_RUN / length) * scalars.minimum(warmth, 1)
    return scalars.where(planned, PLANNED_SHARE * size, OPEN_SHARE * size), warmth >= 1


def correct(pace: Pace, flag: Tensor, decrease: Tensor, beta: float) -> Pace:
    """Departure: Equation 9 gets γ in shares and Δ in standard errors, once a window."""
    relative = equation.next_rate(pace.relative * GAMMA, decrease - HURDLE, beta, None) / GAMMA
    return changed(pace, flag, relative=scalars.clip(relative, *BAND))


def as_published(pace: Pace, flag: Tensor, decrease: Tensor, beta: float, epsilon: float) -> Pace:
    """Equation 9, in phase one."""
    relative = equation.next_rate(pace.relative, decrease, beta, epsilon)
    return changed(pace, flag & (pace.phase == 1), relative=relative)


def is_assigned(pace: Pace, rate: Tensor) -> Tensor:
    return (rate != pace.rate) & (rate > 0) & scalars.isfinite(rate)


def take_as_gamma(pace: Pace, rate: Tensor) -> Pace:
    """With `calibrate=False`, an assigned rate is γ in phase one, and scales phase two."""
    assigned = is_assigned(pace, rate)
    pace = changed(pace, assigned & (pace.phase == 1), relative=rate, scale=1)
    return rescale(pace, assigned & (pace.phase == 2), pace.scale * rate / pace.rate)


def rescale(pace: Pace, flag: Tensor, scale: Tensor) -> Pace:
    return changed(pace, flag, scale=scale)


def enter_phase(pace: Pace, clock: Clock) -> Pace:
    second = (clock.switch <= clock.now) & (clock.now < clock.end)
    pace = changed(pace, pace.phase == 1, switch_scale=pace.scale)
    return pace._replace(phase=1 + scalars.like(second, pace.phase))


def decayed(pace: Pace, clock: Clock, schedule: str, first: Tensor, second: Tensor) -> Tensor:
    """The rate `first` in phase one, and `second` under the schedule in phase two."""
    done, length = (scalars.like(n - clock.switch, first) for n in (clock.now, clock.end))
    return scalars.where(
        pace.phase == 2, second * equation.SCHEDULES[schedule](done / length), first
    )


def count(pace: Pace, updates: Tensor, rate: Tensor) -> Pace:
    """Take in one update or none, at this unscaled rate."""
    weight = updates * (2 - pace.phase)
    total = pace.mean_count + weight
    mean_rate = pace.mean_rate + (rate - pace.mean_rate) * weight / scalars.maximum(total, 1)
    return pace._replace(age=pace.age + updates, mean_count=total, mean_rate=mean_rate)


def settle(pace: Pace, rate: Tensor) -> Pace:
    """Set this batch's rate from the unscaled one."""
    return pace._replace(rate=equation.bounded(rate * pace.scale))


def note_warmth(pace: Pace, warm: Tensor) -> Pace:
    return changed(pace, warm & (pace.warm_rate == 0), warm_rate=pace.rate, warm_steps=pace.age)


def reopen(pace: Pace, flag: Tensor) -> Pace:
    return changed(pace, flag, age=0, relative=1)


def restart_mean(pace: Pace) -> Pace:
    return pace._replace(mean_count=0)
