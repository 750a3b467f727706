"""Pure rules that find a rate from the loss, whatever the units of either.

Probe for the rate that barely moves the weights, climb while the loss falls, go back to good
weights, and settle on a rate below the best one.
"""

import math

from keras import ops

from keras_adacomp.training import equation
from keras_adacomp.training.state import CLIMBING, PROBING, SETTLED, Moves, State, Tensor

PROBE_RATE = 1e-10
FIRST_MOVE = 1e-4  # of the weights' norm, in the climb's first update
GROWTH = 1.05
WINDOW = 10
USUAL_STEPS = 200
CLEAR = 6  # standard errors
PATIENCE = 2
WIDEST_CLIMB = 1e9


def probe(state: State, move: Tensor, budget: Tensor) -> tuple[State, Moves]:
    """Start the climb once `move`, the weights' relative change, is small but measurable.

    `budget` is the number of updates that calibration may take.
    """
    probing = state.stage == PROBING
    measured = probing & (state.count > 0)
    too_far = measured & ~(move < 1e-2)
    found = measured & ~too_far & (move > 1e-6)
    factor = ops.where(ops.isfinite(move), FIRST_MOVE / (move + FIRST_MOVE * 1e-4), 1e-6)
    rate = equation.bounded(state.unit * factor)
    # A short run climbs as far as a usual one, in fewer and larger steps.
    haste = ops.clip(USUAL_STEPS / budget, 1, 10)
    state = state.where(measured, unit=rate, count=0).where(
        found,
        stage=CLIMBING,
        start_rate=rate,
        best_rate=rate,
        growth=ops.exp(haste * math.log(GROWTH)),
        length=ops.maximum(ops.ceil(WINDOW / haste), 3),
    )
    return state, Moves(probing & ~measured, too_far, too_far)


def climb(state: State, flag: Tensor, mean: Tensor, error: Tensor) -> tuple[State, Tensor, Tensor]:
    """If `flag` holds, take in a window with this mean and standard error.

    Also returns whether the weights are worth keeping, and whether the climb is over.
    """
    state = state.where(flag & (state.stale > 0), first_loss=mean, best_loss=mean)
    gain = state.best_loss - mean
    state = state.count_up("misses", flag)
    state = state.where(flag & (gain >= 0), best_loss=mean, best_rate=state.unit, misses=0)
    state = state.where(flag & (state.first_loss - mean > CLEAR * error), progress=1)
    over = (
        (state.progress > 0) & (state.misses >= PATIENCE)
        | (gain < -CLEAR * error)
        | (state.unit > WIDEST_CLIMB * state.start_rate)
    )
    return state, flag & (state.progress > 0) & (gain > 2 * error), flag & over


def settle(state: State, flag: Tensor, hint: float | None) -> State:
    """If `flag` holds, end calibration, and choose the unit of the rate."""
    cautious = ops.minimum(state.unit / 40, state.start_rate * 100)
    if hint is not None:
        cautious = ops.clip(hint + 0 * cautious, cautious / 2, cautious * 2)
    unit = ops.where(state.progress > 0, state.best_rate / 2, cautious)
    return state.where(
        flag, stage=SETTLED, unit=unit, chosen_rate=unit, mean_rate=unit, top=state.level, age=0
    )


def interrupt(state: State) -> tuple[State, Tensor]:
    """Whether a climb that stops here has only done harm; if so, it resumes from lower down."""
    count = state.count + state.length
    recent = state.level + state.total / ops.maximum(count, 1)
    worse = recent - state.first_loss > 3 * state.spread / ops.sqrt(count)
    harmed = (state.stage == CLIMBING) & (state.stale == 0) & (state.progress == 0) & worse
    return state.where(harmed, unit=state.unit / 4), harmed
