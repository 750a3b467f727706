"""Pure rules that tell an outlier, a change in the data and a blow-up apart.

A run of suspect losses could be the fault of the weights or of the data. To find out, updates
stop, and batches go by turns to the newest weights and to the snapshot. Only if the snapshot
keeps doing well is the run rolled back; a false alarm costs a few batches and no training.
"""

from keras_adacomp.training import scalars
from keras_adacomp.training.scalars import Tensor
from keras_adacomp.training.state import Moves, State

SUSPECT_SPREADS = 5
OUTLIER_SPREADS = 20
STRIKES_TO_COMPARE = 3
STRIKES_TO_ROLL_BACK = 8
SNAPSHOT_STRIKES_TO_ACQUIT = 3
PEAK_HALF_LIFE = 500


def set_alarm(state: State, batches: int) -> State:
    """Recompute the loss above which one of an update's `batches` is suspect."""
    # Late in training the spread is tiny, and a rise that gives back little is no fault.
    margin = scalars.maximum(SUSPECT_SPREADS * batches**0.5 * state.spread, _descent(state) / 2)
    return state._replace(alarm=state.level + margin)


def guess_level(state: State, flag: Tensor, loss: Tensor, spread: Tensor) -> State:
    """If `flag` holds, drop what is known of the loss and start again from this one."""
    return state.where(
        flag,
        level=loss,
        last_loss=loss,
        top=loss,
        spread=spread,
        stale=1,
        count=0,
        total=0,
        jitter=0,
    )


def judge(state: State, loss: Tensor, active: Tensor) -> tuple[State, Moves, Tensor]:
    """Decide, if `active`, on one batch. The last result is whether the run has blown up."""
    # TensorFlow rewrites ~(a <= b) as a > b, so no comparison alone may stand for "not NaN".
    finite = scalars.isfinite(loss)
    fine = finite & (loss <= state.alarm)
    on_snapshot = active & (state.swapped > 0)
    on_newest = active & ~on_snapshot
    excess = loss - state.level

    # Outliers that keep coming are part of the data, so each one widens the limit.
    limit = scalars.maximum(
        OUTLIER_SPREADS / SUSPECT_SPREADS * (state.alarm - state.level), state.peak
    )
    first = on_newest & finite & (state.strikes == 0)
    state = state.where(
        first, peak=scalars.maximum(state.peak, 4 * scalars.minimum(excess / 2, limit))
    )

    state = state.count_up("strikes", on_newest & ~fine)
    state = state.count_up("snapshot_strikes", on_snapshot & ~fine)
    # After a pause the snapshot may be from before a `load_weights`, and must not come back.
    replaced = on_newest & (state.paused > 0) & (state.strikes >= STRIKES_TO_COMPARE)
    acquitted = replaced | on_snapshot & (state.snapshot_strikes >= SNAPSHOT_STRIKES_TO_ACQUIT)
    blown_up = on_newest & ~fine & (state.strikes >= STRIKES_TO_ROLL_BACK)
    comparing = on_newest & ~fine & (state.strikes >= STRIKES_TO_COMPARE) & ~replaced
    swap = on_snapshot | comparing & ~blown_up

    state = state.where(active, accept=on_newest & (excess <= limit) & ~comparing)
    state = state.where(active, swapped=swap & on_newest)
    state = state.where(on_newest & fine | acquitted | blown_up, strikes=0, snapshot_strikes=0)
    state = state.where(on_newest & fine | replaced & finite, paused=0)
    state = guess_level(state, acquitted & finite, loss, scalars.maximum(state.spread, excess / 4))
    return state, Moves(swap | replaced, swap | blown_up, blown_up), blown_up


def roll_back(state: State, flag: Tensor, warmth: Tensor) -> State:
    """If `flag` holds, go on at half of the rate that failed, or the snapshot's if lower."""
    scale = scalars.minimum(state.scale * warmth / 2, state.safe_scale)
    state = state.where(flag, scale=scale, safe_scale=scale, age=0, count=0, total=0, jitter=0)
    return state.count_up("rollbacks", flag)


def trust_scale(state: State, flag: Tensor) -> State:
    """If `flag` holds, a snapshot is being taken. A rate that was just raised is not yet safe."""
    return state.where(flag, safe_scale=scalars.minimum(state.scale, 1.25 * state.safe_scale))


def fade_peak(state: State, flag: Tensor) -> State:
    """If `flag` holds, age the record of outliers by the open window."""
    return state.where(flag, peak=state.peak * scalars.exp2(-state.count / PEAK_HALF_LIFE))


def _descent(state: State) -> Tensor:
    return state.top - state.level
