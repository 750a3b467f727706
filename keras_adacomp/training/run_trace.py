"""The callback that records a run step by step."""

from collections import defaultdict

from keras_adacomp.training.hooks import adacomps
from keras_adacomp.training.loss_feed import Logs, LossFeed


class RunTrace(LossFeed):
    """Records each step of a run, for `plots.plot_run`.

    It waits for the device after every step, so use it to look at a run and not to speed one.

    >>> import keras
    >>> from keras_adacomp import Adacomp
    >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    >>> model.compile(optimizer=Adacomp(0.1, calibrate=False), loss="mse")
    >>> x, trace = keras.ops.ones((8, 1)), RunTrace()
    >>> _ = model.fit(x, x, batch_size=2, callbacks=[trace], verbose=0)
    >>> trace.history["step"]
    [1, 2, 3, 4]

    Attributes:
        history: Lists named `step`, `loss` (of the batch), `learning_rate`, `phase`,
            `calibrating` and `rollbacks`, over all `fit` calls. Skipped batches are left out.
    """

    def __init__(self) -> None:
        super().__init__()
        self.history: dict[str, list[float]] = defaultdict(list)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        optimizer = adacomps(self.model)[0]
        now = optimizer.report()
        if not now.skipped_in_a_row and [now.batches] != self.history["step"][-1:]:
            row = {
                "step": now.batches,
                "loss": float(optimizer.step.host_state().window.last),
                "learning_rate": now.learning_rate,
                "phase": now.phase,
                "calibrating": float(now.calibrating),
                "rollbacks": now.rollbacks,
            }
            for name, value in row.items():
                self.history[name].append(value)
