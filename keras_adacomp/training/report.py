"""What a run has chosen and met so far, and what its user must be told."""

import warnings
from dataclasses import dataclass

from keras_adacomp.training import equation
from keras_adacomp.training.state import SETTLED, State

STUCK_BATCHES = 20


class AdacompWarning(UserWarning):
    """A run met something that its user should know of."""


@dataclass(frozen=True)
class Report:
    """What `Adacomp.report()` returns.

    Attributes:
        learning_rate: The rate of the latest update.
        calibrating: Whether calibration is still under way.
        calibrated_rate: The rate that calibration chose, or None.
        calibration_steps: The updates that calibration took.
        found_progress: Whether the loss clearly fell during calibration.
        lost_progress: Whether it has since gone back to where it began.
        phase: 1, or 2 between T1 and the end of a `TwoPhase` run.
        mean_rate: The mean rate of phase one, from which phase two starts.
        batches: The batches seen, skipped ones included.
        skipped: The batches that were not applied, as outliers or as not finite.
        skipped_in_a_row: How many of the latest batches were not applied.
        rollbacks: The times that the run went back to earlier weights.
    """

    learning_rate: float
    calibrating: bool
    calibrated_rate: float | None
    calibration_steps: int
    found_progress: bool
    lost_progress: bool
    phase: int
    mean_rate: float
    batches: int
    skipped: int
    skipped_in_a_row: int
    rollbacks: int

    @classmethod
    def of(cls, state: State, batches: int, learning_rate: float) -> "Report":
        """From a state of Python numbers."""
        start = state.first_loss - (state.first_loss - state.best_loss) / 10
        lost = state.stage == SETTLED and state.level > start
        return cls(
            learning_rate=learning_rate,
            calibrating=state.stage != SETTLED,
            calibrated_rate=state.chosen_rate or None,
            calibration_steps=int(state.calibration_steps),
            found_progress=bool(state.progress),
            lost_progress=bool(state.progress) and lost,
            phase=int(state.phase),
            mean_rate=state.mean_rate * (state.switch_scale if state.phase == 2 else state.scale),
            batches=batches,
            skipped=int(state.skipped),
            skipped_in_a_row=int(state.streak),
            rollbacks=int(state.rollbacks),
        )


def untrained_error(batches: int) -> FloatingPointError:
    """For a run in which no batch could be applied."""
    return FloatingPointError(
        f"The model is untrained: none of {batches} batches had a finite loss and finite "
        "gradients. Look for NaN or inf in the inputs, the targets and the first weights, for "
        "labels out of range, and for a log, root or division at zero in the loss."
    )


def announce(now: Report, before: Report | None) -> None:
    """Warn of what is new since `before`, and raise if nothing could be trained."""
    if not now.batches:
        return
    if now.skipped == now.batches:
        raise untrained_error(now.batches)
    if before and before.batches > now.batches:  # an earlier checkpoint has been loaded
        before = None
    skipped = now.skipped - (before.skipped if before else 0)
    rollbacks = now.rollbacks - (before.rollbacks if before else 0)
    messages = []
    if now.skipped_in_a_row >= STUCK_BATCHES:
        cause = (
            "Earlier weights did no better, so look for NaN or inf in the data."
            if now.calibrated_rate or now.calibrating
            else "Look for NaN or inf in the data; if the run diverged, use `calibrate=True`."
        )
        messages.append(
            f"Training has stalled: the last {now.skipped_in_a_row} batches were skipped, as their "
            f"loss or gradients were not finite. {cause}"
        )
    elif skipped or rollbacks:
        messages.append(
            f"Adacomp skipped {skipped} batch(es) that were not finite or far out of line, and "
            f"rolled back {rollbacks} time(s). If that is many, look for bad rows in the data."
        )
    if now.calibrating and not now.found_progress and before is None:
        messages.append(
            f"Calibration has found no progress in {now.batches} batches, and needs about 200. "
            "Train for longer, or add `callbacks=[TwoPhase()]`, which fits it to a short run."
        )
    elif now.calibrated_rate and not now.found_progress and (before is None or before.calibrating):
        messages.append(
            "Calibration found no progress: no rate clearly lowered the loss, so it chose a "
            f"cautious {now.calibrated_rate:.2g}. That is usual for a trained model. For a new "
            "one, check that the targets depend on the inputs and that the data is shuffled."
        )
    elif now.lost_progress:
        messages.append(
            "The loss is back where training began. Unless the data has grown harder, the model "
            "has collapsed: train again with `base='adam'`, `global_clipnorm` or a lower `beta`."
        )
    elif now.phase == 1 and now.learning_rate < 2 * equation.LOWEST_RATE:
        messages.append(
            "The rate has collapsed: Equation 9 halves it whenever the loss moves by less than "
            "`min_delta`. Use `calibrate=True`, or a smaller `min_delta`."
        )
    for message in messages:
        warnings.warn(message, AdacompWarning, stacklevel=2)
