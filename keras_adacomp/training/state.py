"""Every scalar that the rules keep, as one record that is stored as one vector."""

from typing import NamedTuple, Self

from keras_adacomp.training.scalars import Tensor, select

# The stages of calibration.
PROBING, CLIMBING, SETTLED = 0, 1, 2


class State(NamedTuple):
    """Scalar tensors of one float type; a flag is 0 or 1.

    The order is part of the saved format: see `saving.FORMAT`.
    """

    # The rate. In phase one it is scale * unit * relative, times a warm-up.
    rate: Tensor = 0.0  # as last written to `learning_rate`, to tell when someone else writes
    scale: Tensor = 1.0  # moved by users and by rollbacks
    unit: Tensor = 1.0  # moved by calibration
    relative: Tensor = 1.0  # moved by Equation 9
    age: Tensor = 0.0  # updates since the warm-up began
    # Algorithm 1.
    phase: Tensor = 1.0
    mean_rate: Tensor = 0.0  # of unit * relative, over phase one
    mean_count: Tensor = 0.0
    switch_scale: Tensor = 1.0  # `scale` as phase one left it
    # The batches of one update, under gradient accumulation.
    pending_count: Tensor = 0.0
    pending_total: Tensor = 0.0
    # The open window of losses.
    last_loss: Tensor = 0.0
    count: Tensor = 0.0
    length: Tensor = 0.0
    total: Tensor = 0.0  # of loss - level, which loses fewer digits than the loss itself
    jitter: Tensor = 0.0  # total of |loss - last_loss|
    updates: Tensor = 0.0  # in closed windows
    # What closed windows showed.
    level: Tensor = 0.0  # the last one's mean
    spread: Tensor = 0.0  # the standard deviation of one update's loss
    stale: Tensor = 1.0  # flag: `level` and `spread` are guesses, not measurements
    # Calibration.
    stage: Tensor = PROBING
    growth: Tensor = 1.0  # of `unit`, at each update
    start_rate: Tensor = 0.0
    first_loss: Tensor = 0.0
    best_loss: Tensor = 0.0
    knee: Tensor = 1.0  # the highest rate that clearly lowered the loss
    misses: Tensor = 0.0  # windows without a clear gain
    progress: Tensor = 0.0  # flag: the loss has clearly fallen
    chosen_rate: Tensor = 0.0
    calibration_steps: Tensor = 0.0
    # Faults.
    accept: Tensor = 1.0  # flag: this batch is applied
    alarm: Tensor = 0.0  # a loss above this is suspect
    top: Tensor = 0.0  # the level from which training has come down
    peak: Tensor = 0.0  # a fading record of how far single batches exceed the level
    strikes: Tensor = 0.0  # suspect batches in a row, on the newest weights
    snapshot_strikes: Tensor = 0.0
    swapped: Tensor = 0.0  # flag: the model holds the snapshot, and the snapshot the model
    safe_scale: Tensor = 1.0  # `scale` when the snapshot was taken
    paused: Tensor = 0.0  # flag: a `fit` ended, so the user may have changed the weights
    skipped: Tensor = 0.0
    streak: Tensor = 0.0  # skipped batches in a row
    rollbacks: Tensor = 0.0

    def where(self, flag: Tensor, **changes: Tensor) -> Self:
        """This state, with the changes made only if `flag` holds."""
        return self._replace(
            **{name: select(flag, value, getattr(self, name)) for name, value in changes.items()}
        )

    def count_up(self, name: str, flag: Tensor) -> Self:
        """This state, with one added to a counter if `flag` holds."""
        return self.where(flag, **{name: getattr(self, name) + 1})


class Moves(NamedTuple):
    """What a rule wants done with the weights. To save and load at once is to swap."""

    save: Tensor  # the weights into the snapshot
    load: Tensor  # the snapshot into the weights
    forget: Tensor  # the base optimizer's momentum and other state
