"""Algorithm 1: the callback that plans the switch, which the compiled step then makes."""

import numbers
from collections.abc import Callable

import keras

from keras_adacomp.training import backend, equation
from keras_adacomp.training.adacomp import Adacomp
from keras_adacomp.training.control import NEVER, Clock
from keras_adacomp.training.delegate import resolve
from keras_adacomp.training.loss_feed import Logs, LossFeed, adacomps

# What a function `rate -> optimizer` gets before T1, to make room for the optimizer's state.
PLACEHOLDER_RATE = 1e-3


class TwoPhase(LossFeed):
    """Ends a run of `Adacomp` with a decaying rate, on the same optimizer or another.

    Use it whenever `epochs` is the length that you mean to train for.

    >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    >>> model.compile(optimizer=Adacomp(0.1, calibrate=False), loss="mse")
    >>> x = keras.ops.ones((8, 1))
    >>> model.fit(x, x, epochs=5, callbacks=[TwoPhase()], verbose=0).history["phase"]
    [1.0, 1.0, 1.0, 2.0, 2.0]

    Args:
        switch_at: T1. A float is a fraction of the run, and an int a number of batches.
        optimizer: What takes the steps after T1. None goes on with the base and its state,
            from the mean rate of phase one. A function `rate -> optimizer` gets that mean.
            A name or an instance keeps its own rate.
        schedule: "linear", "cosine", "step" (times 0.7 after each quarter) or "constant".
    """

    def __init__(
        self,
        switch_at: float | int = 0.6,
        optimizer: str | keras.Optimizer | Callable[[float], keras.Optimizer] | None = None,
        schedule: str = "linear",
    ) -> None:
        super().__init__()
        if isinstance(switch_at, numbers.Integral):
            valid = not isinstance(switch_at, bool) and 0 < switch_at < NEVER
        else:
            valid = isinstance(switch_at, numbers.Real) and 0 < switch_at < 1
        if not valid:
            raise ValueError(
                "`switch_at` must be a float between 0 and 1 (a fraction of the run) or a positive "
                f"int (a step). Received: {switch_at!r}. Use the default, 0.6, if unsure."
            )
        if schedule not in tuple(equation.SCHEDULES):
            raise ValueError(
                f"`schedule` must be one of {list(equation.SCHEDULES)}. Received: {schedule!r}. "
                "For a Keras schedule, pass `optimizer=lambda rate: SGD(YourSchedule(rate))`."
            )
        if optimizer is not None and not callable(optimizer):
            resolve(optimizer, "optimizer")
        self.switch_at, self.optimizer, self.schedule = switch_at, optimizer, schedule

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        if isinstance(self.optimizer, keras.Optimizer) and len(adacomps(self.model)) > 1:
            raise ValueError(
                "One `optimizer` instance cannot follow several Adacomps. Pass its name, or a "
                "function `rate -> optimizer`."
            )
        self._attach(lambda optimizer: PLACEHOLDER_RATE)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._has_mean = False
        self._stride = self.model.steps_per_execution

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        super().on_epoch_begin(epoch, logs)
        # Planned afresh each epoch, as a backup may have been loaded or batches dropped.
        for optimizer in adacomps(self.model):
            clock = self._plan(optimizer.host_clock(), epoch)
            optimizer.plan(clock, restart=epoch == 0)
        self._batches_left = clock.switch - clock.now

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        super().on_train_batch_begin(batch, logs)
        # An execution that straddles T1 gets the mean so far, and the next one the final mean.
        left = self._batches_left - batch
        if callable(self.optimizer) and not self._has_mean and left < self._stride:
            self._attach(lambda optimizer: optimizer.report().mean_rate or PLACEHOLDER_RATE)
            self._has_mean = left <= 0 and not adacomps(self.model)[0].report().calibrating

    def _attach(self, mean_rate: Callable[[Adacomp], float]) -> None:
        model, changed = self.model, False
        with backend.scope_of(model):
            for optimizer in adacomps(model):
                if callable(self.optimizer):
                    rate = mean_rate(optimizer)
                    successor = resolve(self.optimizer(rate), "optimizer(rate)")
                    changed |= optimizer.set_phase_two(self.schedule, successor, rate)
                else:
                    changed |= optimizer.set_phase_two(self.schedule, self.optimizer)
        if changed:
            backend.retrace(model)

    def _plan(self, clock: Clock, epoch: int) -> Clock:
        epochs, steps = self.params["epochs"], self.params["steps"]
        at_step = isinstance(self.switch_at, numbers.Integral)
        if steps is None and epoch > 0 and clock.now > clock.origin:
            steps = round((clock.now - clock.origin) / epoch)
        if steps is None:
            if epochs == epoch + 1 or not at_step and self.switch_at * epochs < epoch + 1:
                raise ValueError(
                    "TwoPhase must know the length of the run before the end of its first epoch, "
                    "but the data does not give one. Pass `steps_per_epoch` to `fit`."
                )
            switch = clock.now + int(self.switch_at) if at_step else NEVER
            return Clock(clock.now, clock.now, min(switch, NEVER), NEVER)
        total = epochs * steps
        switch = int(self.switch_at) if at_step else max(round(self.switch_at * total), 1)
        if at_step and switch >= total and epoch == 0:
            raise ValueError(
                f"`switch_at` is step {switch}, but the run has only {total} steps. Lower it, or "
                "give a fraction such as 0.6."
            )
        origin = clock.now - epoch * steps
        return Clock(clock.now, origin, min(origin + switch, NEVER), min(origin + total, NEVER))
