"""The migration of an optimizer's state from format 1."""

import numpy as np

from keras_adacomp.training.rules import gauge, guard, pace, window
from keras_adacomp.training.rules.state import State
from keras_adacomp.training.step import Step

FIELDS = """rate scale unit relative age phase mean_rate mean_count switch_scale pending_count
    pending_total last_loss count length total jitter updates level spread stale stage growth
    start_rate first_loss best_loss knee misses progress chosen_rate calibration_steps accept alarm
    top peak strikes snapshot_strikes swapped safe_scale paused skipped streak rollbacks"""
KEPT = ("rate", "scale", "phase", "mean_rate", "mean_count", "switch_scale")
SETTLED = 2  # the stage after calibration


def migrated(groups: dict[str, list[np.ndarray]], step: Step) -> dict[str, list[np.ndarray]]:
    """The same groups in today's form. A run that had chosen its rate goes on from that rate."""
    iterations, rate, vector, counts = groups["scalars"]
    old, clock = dict(zip(FIELDS.split(), vector, strict=True)), pace.Clock(*counts)
    updates, last = old["updates"] + old["count"], old["last_loss"]
    level = last if old["stale"] else old["level"]
    state = State(
        pace.Pace(
            relative=old["relative"] if step.spare is None else 1.0,
            age=updates,
            warm_rate=old["chosen_rate"],
            warm_steps=old["calibration_steps"],
            **{name: old[name] for name in KEPT},
        ),
        window.Window(
            last=last,
            updates=updates,
            level=level,
            spread=old["spread"],
            first=max(old["first_loss"], level),
            best=level,
        ),
        window.Batches(old["pending_count"], old["pending_total"]),
        guard.Guard(
            top=max(old["top"], old["alarm"]),
            safe_scale=old["scale"],
            **{name: old[name] for name in ("skipped", "rollbacks")},
        ),
        step.host_state().average,
    )
    state, groups = State.of(np.array(state.vector(), vector.dtype)), dict(groups)
    if step.spare and "slots" in groups:
        # The snapshot, which comes last, becomes the average, and stands in for the weights' size.
        size = step.spare.host_size(groups["slots"][-len(step.spare.weights) :])
        if old["stage"] == SETTLED and size:
            share, _ = pace.share(state.pace, clock, step.settings.batches, False)
            move = min(share * (step.settings.gain or 1), gauge.LONGEST_STEP) * size
            stride = move / (old["unit"] * old["relative"])
            state = state._replace(gauge=gauge.Gauge(stride, updates, size / 2))
        left = np.append(-1.0, np.zeros(step.spare.mark_count))
        groups["slots"] = [*groups["slots"], left, np.zeros(len(step.weights))]
    groups["scalars"] = [iterations, rate, np.array(state.vector()), counts]
    return groups
