"""What a run has chosen and met so far, and what its user must be told."""

import warnings
from dataclasses import dataclass

from keras_adacomp.training.rules.control import Settings
from keras_adacomp.training.rules.state import State
from keras_adacomp.training.rules.window import latest

STUCK_BATCHES = 20
CLEAR_ERRORS = 3  # a fall of the loss by this many of a batch's deviations is no luck
FAIR_RUN = 500  # updates, after which a loss that has not fallen is worth a warning
COLLAPSED = 1e-4  # of the mean rate


class AdacompWarning(UserWarning):
    """A run met something that its user should know of."""


@dataclass(frozen=True)
class Report:
    """What `Adacomp.report()` returns.

    Attributes:
        learning_rate: The rate of the latest update.
        calibrating: Whether the rate is still in its first warm-up.
        calibrated_rate: The rate at the end of that, or None.
        calibration_steps: The updates that it took.
        found_progress: Whether the loss has fallen.
        lost_progress: Whether it has since gone back to where it began.
        phase: 1, or 2 between T1 and the end of a `TwoPhase` run.
        mean_rate: The mean rate of phase one, from which phase two starts.
        batches: The batches seen, skipped ones included.
        skipped: The batches that were not applied, as outliers or as not finite.
        skipped_in_a_row: How many of the latest batches were not applied.
        rollbacks: The times that the run went back to the average of its weights.
        bad_batches: The skips that point to bad rows. Several in a row count once.
        first_loss: The loss at the start, or when new data last came.
        loss: Its mean over the latest updates.
        trained_share: The part of the share that trained weights get, or None if there are none.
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
    bad_batches: int
    first_loss: float
    loss: float
    trained_share: float | None

    @classmethod
    def of(cls, state: State, batches: int, learning_rate: float, settings: Settings) -> "Report":
        """From a state on the host."""
        pace, window, guard = state.pace, state.window, state.guard
        descent = window.first - window.best
        clear = descent > CLEAR_ERRORS * window.spread / max(window.updates / 20, 1) ** 0.5
        # Ordered data swings far from any level, with no harm done.
        lost = (
            window.level - window.first > -descent / 10
            and window.level - window.best > window.swing
        )
        return cls(
            learning_rate=learning_rate,
            calibrating=settings.calibrate and not pace.warm_rate,
            calibrated_rate=float(pace.warm_rate) or None,
            calibration_steps=int(pace.warm_steps),
            found_progress=bool(descent > 0 and (clear or descent > abs(window.first) / 20)),
            lost_progress=bool(descent > 0 and lost),
            phase=int(pace.phase),
            mean_rate=float(
                pace.mean_rate * (pace.switch_scale if pace.phase == 2 else pace.scale)
            ),
            batches=batches,
            skipped=int(guard.skipped),
            skipped_in_a_row=int(guard.streak),
            rollbacks=int(guard.rollbacks),
            bad_batches=int(guard.bad),
            first_loss=float(window.first),
            loss=float(latest(window)),
            trained_share=float(state.climb.part) if settings.climbs else None,
        )

    def __str__(self) -> str:
        if not self.batches:
            return "No batch has been seen yet."
        stage = "warming up" if self.calibrating else "decaying" if self.phase == 2 else "adapting"
        lines = [
            f"Over {self.batches:,} batches the loss went from {self.first_loss:.4g} "
            f"to {self.loss:.4g}.",
            f"The rate is {self.learning_rate:.2g}, and {stage}.",
        ]
        if self.trained_share is not None:
            lines.append(
                f"Trained weights move {self.trained_share:.1%} as fast as fresh ones would."
            )
        if self.skipped:
            lines.append(f"Skipped batches: {self.skipped:,}. Rollbacks: {self.rollbacks:,}.")
        return "\n".join(lines)


def untrained_error(batches: int) -> FloatingPointError:
    """For a run in which no batch could be applied."""
    return FloatingPointError(
        f"The model is untrained: none of {batches} batches had a finite loss and finite "
        "gradients. Look for NaN or inf in the inputs, the targets and the first weights, for "
        "labels out of range, and for a log, root or division at zero in the loss."
    )


def announce(now: Report, before: Report | None, calibrate: bool) -> None:
    """Warn of what is new since `before`, and raise if nothing could be trained."""
    if not now.batches:
        return
    if now.skipped == now.batches:
        raise untrained_error(now.batches)
    if before and before.batches > now.batches:  # an earlier checkpoint has been loaded
        before = None
    for message in (_of_skips(now, before, calibrate), _of_progress(now, before, calibrate)):
        if message:
            warnings.warn(message, AdacompWarning, stacklevel=2)


def _of_skips(now: Report, before: Report | None, calibrate: bool) -> str | None:
    def new(name: str) -> int:
        return getattr(now, name) - getattr(before, name, 0)

    if now.skipped_in_a_row >= STUCK_BATCHES:
        cause = (
            "Earlier weights did no better, so look for NaN or inf in the data."
            if calibrate
            else "Look for NaN or inf in the data; if the run diverged, use `calibrate=True`."
        )
        return (
            f"Training has stalled: the last {now.skipped_in_a_row} batches were skipped, as their "
            f"loss or gradients were not finite. {cause}"
        )
    if new("bad_batches"):
        return (
            f"Adacomp skipped {new('skipped')} batch(es), as their loss or gradients were not "
            "finite or were hundreds of times too large. Look for bad rows in the data."
        )
    if new("rollbacks"):
        return (
            f"The loss blew up, and Adacomp rolled back {new('rollbacks')} time(s) to the "
            "average of the weights. The usual cause is a rate that was raised from outside."
        )
    return None


def _of_progress(now: Report, before: Report | None, calibrate: bool) -> str | None:
    if not calibrate and now.phase == 1 and now.learning_rate < COLLAPSED * now.mean_rate:
        return (
            f"The rate has collapsed to {now.learning_rate:.2g}, so training has stalled. "
            "Equation 9 halves it whenever the loss moves by less than `min_delta`. Use "
            "`calibrate=True`, or a smaller `min_delta`."
        )
    if now.batches < FAIR_RUN or now.trained_share is not None:
        return None
    if now.found_progress and now.lost_progress and not (before and before.lost_progress):
        return (
            "The loss is back where training began. Unless the data has grown harder, the model "
            "has collapsed: check the scale of the inputs, and the loss's `from_logits`."
        )
    if not now.found_progress and not (before and before.batches >= FAIR_RUN):
        cause = (
            "Check that the targets depend on the inputs, and the loss on the weights."
            if calibrate
            else "Equation 9 cannot find a rate that is far from the first. Use `calibrate=True`."
        )
        return f"The loss has made no progress in {now.batches} batches. {cause}"
    return None
