"""The "best trace" objective of the Zooming paper."""

from __future__ import annotations

from typing import Any

import keras

LOSS_AREA = "loss_area"


class LossArea(keras.callbacks.Callback):
    """Adds `"loss_area"`, the sum of the epochs' losses, to the history that `fit` returns.

    Search on it to prefer the rate that learns soonest over the one that ends lowest. A run that
    ends early is charged its last loss for each epoch that it skipped.

    Args:
        monitor: The logged quantity to sum.

    Example:
        >>> model = keras.Sequential([keras.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> x = keras.ops.ones((8, 2))
        >>> run = model.fit(x, x[:, :1], epochs=2, verbose=0, callbacks=[LossArea()]).history
        >>> run["loss_area"][-1] == sum(run["loss"])
        True
    """

    def __init__(self, monitor: str = "loss") -> None:
        super().__init__()
        self.monitor = monitor

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        run = self.model.history
        if not run.epoch:
            return
        if self.monitor not in run.history:
            raise ValueError(
                f"LossArea sums {self.monitor!r}, but fit logged only {sorted(run.history)}. "
                "Pass one of those as `monitor`."
            )
        losses = run.history[self.monitor]
        skipped = self.params["epochs"] - 1 - run.epoch[-1]
        area = float(sum(losses) + (skipped * losses[-1] if skipped else 0))
        # KerasTuner scores the best epoch, so a running sum would be judged by its first term.
        run.history[LOSS_AREA] = [area] * len(run.epoch)
