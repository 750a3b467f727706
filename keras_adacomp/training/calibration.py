"""Pure rules that find a rate from the loss, whatever the units of either.

Probe for the rate that barely moves the weights, climb while the loss falls, go back to good
weights, and settle on a rate below the best one.
"""

import math

import keras

from keras_adacomp.training import equation, scalars
from keras_adacomp.training.scalars import Tensor
from keras_adacomp.training.state import CLIMBING, PROBING, SETTLED, Moves, State

PROBE_RATE = 1e-10
FIRST_MOVE = 3e-4  # of the weights' norm, in the climb's first update
GROWTH = 1.05
WINDOW = 10
USUAL_STEPS = 170
CLEAR = 6  # standard errors
SURE_GAIN = 3  # standard errors
WIDEST_CLIMB = 1e9


def probe(state: State, move: Tensor, budget: Tensor) -> tuple[State, Moves]:
    """Start the climb once `move`, the weights' relative change, is small but measurable.

    `budget` is the number of updates that calibration may take.
    """
    probing = state.stage == PROBING
    measured = probing & (state.count > 0)
    too_far = measured & ((move >= 1e-2) | scalars.isnan(move))
    found = measured & ~too_far & (move > 1e-6)
    factor = scalars.where(scalars.isfinite(move), FIRST_MOVE / (move + FIRST_MOVE * 1e-4), 1e-6)
    rate = equation.bounded(state.unit * factor)
    # A short run climbs as far as a usual one, in fewer and larger steps.
    haste = scalars.clip(USUAL_STEPS / budget, 1, 10)
    state = state.where(measured, unit=rate, count=0).where(
        found,
        stage=CLIMBING,
        start_rate=rate,
        knee=rate,
        growth=scalars.exp(haste * math.log(GROWTH)),
        length=scalars.maximum(scalars.ceil(WINDOW / haste), 3),
    )
    return state, Moves(probing & ~measured, too_far, too_far)


def climb(state: State, flag: Tensor, mean: Tensor, error: Tensor) -> tuple[State, Tensor, Tensor]:
    """If `flag` holds, take in a window with this mean and standard error.

    Also returns whether the weights are worth keeping, and whether the climb is over.
    """
    state = state.where(flag & (state.stale > 0), first_loss=mean, best_loss=mean)
    fall, gain = (state.first_loss - mean) / error, (state.best_loss - mean) / error
    state = state.where(flag & (fall > CLEAR), progress=1)
    progress = state.progress > 0
    # One unlucky first window must not make every later one look like progress. Only the next
    # few refine it, or it would creep up with slow damage.
    level = flag & ~progress & (abs(fall) < CLEAR / 2) & (state.updates < 4 * state.length)
    state = state.where(level, first_loss=state.first_loss - fall * error / 4)

    # The lowest point of a flat valley is luck, so the knee follows gains by how sure they are.
    sure = scalars.clip(gain / SURE_GAIN, 0, 1)
    misses = scalars.where(
        progress,
        scalars.where(sure < 1, state.misses + 1 - sure, 0),
        scalars.where(fall < -4, state.misses + 1, 0),
    )
    knee = state.knee * (state.unit / state.knee) ** sure
    state = state.where(
        flag, misses=misses, knee=knee, best_loss=scalars.minimum(mean, state.best_loss)
    )
    # Where the whole descent is a few standard errors, a window without a gain says little.
    patience = 1.2 + 40 * error / scalars.maximum(state.first_loss - state.best_loss, error)
    over = scalars.where(progress, (misses >= patience) | (gain < -CLEAR), misses >= 2)
    over = over | (state.unit > WIDEST_CLIMB * state.start_rate)
    return state, flag & progress & (gain > 2), flag & over


def settle(state: State, flag: Tensor, share: float, hint: float | None) -> State:
    """If `flag` holds, end calibration with `share` of the knee as the unit of the rate."""
    cautious = scalars.minimum(state.unit / 20, state.start_rate * 30)
    if hint is not None:
        cautious = scalars.minimum(scalars.maximum(cautious / 2, hint), cautious * 2)
    unit = scalars.where(state.progress > 0, state.knee * share, cautious)
    return state.where(
        flag, stage=SETTLED, unit=unit, chosen_rate=unit, mean_rate=unit, top=state.level, age=0
    )


def resume(state: State, flag: Tensor) -> State:
    """If `flag` holds, go on climbing from the snapshot, at the scale that it was taken at."""
    level = scalars.where(state.stale > 0, state.level, state.best_loss)
    return state.count_up("rollbacks", flag).where(
        flag, scale=state.safe_scale, level=level, top=level, misses=0, count=0, total=0, jitter=0
    )


def share_of_knee(base: keras.Optimizer) -> float:
    """How much of the knee's rate a base can keep up for a whole run, as measured.

    Plain SGD shows an overshoot at once and then steadies itself. Momentum shows it late, and
    steps of a fixed size, as Muon's and Lion's, never shrink by themselves.
    """
    if isinstance(base, keras.optimizers.SGD) and not base.momentum:
        return 1.2
    return 0.3 if isinstance(base, keras.optimizers.Muon | keras.optimizers.Lion) else 0.6


def interrupt(state: State) -> tuple[State, Tensor]:
    """Whether a climb that stops here has only done harm; if so, it resumes from lower down."""
    count = state.count + state.length
    recent = state.level + state.total / scalars.maximum(count, 1)
    worse = recent - state.first_loss > 3 * state.spread / scalars.sqrt(count)
    harmed = (state.stage == CLIMBING) & (state.stale == 0) & (state.progress == 0) & worse
    return state.where(harmed, unit=state.unit / 4), harmed
