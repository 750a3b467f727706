"""Algorithm 1: the callback that plans the switch, which the compiled step then makes."""

import numbers
from collections.abc import Callable

import keras

from keras_adacomp.training import runtime
from keras_adacomp.training.adacomp import Adacomp
from keras_adacomp.training.delegate import resolve
from keras_adacomp.training.hooks import adacomps
from keras_adacomp.training.loss_feed import Logs, LossFeed
from keras_adacomp.training.rules import equation
from keras_adacomp.training.rules.pace import NEVER, PLANNED_WARM_UP, Clock

PUBLISHED_SWITCH = 0.6
# What a function `rate -> optimizer` gets before T1, to make room for the optimizer's state.
PLACEHOLDER_RATE = 1e-3


class TwoPhase(LossFeed):
    """Tells `Adacomp` the length of the run, so that it ends with a decaying rate.

    It also has validation, checkpoints and `EarlyStopping` see the average of the weights, so a
    run that stops at any step leaves a good model.

    >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    >>> model.compile(optimizer=Adacomp(0.1, calibrate=False), loss="mse")
    >>> x = keras.ops.ones((8, 1))
    >>> model.fit(x, x, epochs=5, callbacks=[TwoPhase()], verbose=0).history["phase"]
    [1.0, 1.0, 1.0, 2.0, 2.0]

    Args:
        switch_at: T1. A float is a fraction of the run, and an int a number of batches. None
            is 0.08, or 0.6 with `calibrate=False` or an `optimizer`.
        optimizer: What takes the steps after T1. None goes on with the base and its state. A
            function `rate -> optimizer` gets the mean rate of phase one. A name or an instance
            keeps its own rate.
        schedule: "linear", "cosine", "step" (times 0.7 after each quarter) or "constant".
        total_steps: The batches in a run that spans several `fit` calls. None is this `fit`'s.
    """

    def __init__(
        self,
        switch_at: float | int | None = None,
        optimizer: str | keras.Optimizer | Callable[[float], keras.Optimizer] | None = None,
        schedule: str = "linear",
        total_steps: int | None = None,
    ) -> None:
        super().__init__()
        if total_steps is not None and not _is_count(total_steps):
            raise ValueError(
                f"`total_steps` must be a positive int. Received: {total_steps!r}. Leave it out "
                "for a run of one `fit`."
            )
        fraction = isinstance(switch_at, numbers.Real) and 0 < float(switch_at) < 1
        if not (switch_at is None or fraction or _is_count(switch_at)):
            raise ValueError(
                "`switch_at` must be a float between 0 and 1 (a fraction of the run) or a positive "
                f"int (a step). Received: {switch_at!r}. Leave it out if unsure."
            )
        if schedule not in tuple(equation.SCHEDULES):
            raise ValueError(
                f"`schedule` must be one of {list(equation.SCHEDULES)}. Received: {schedule!r}. "
                "For a Keras schedule, pass `optimizer=lambda rate: SGD(YourSchedule(rate))`."
            )
        if optimizer is not None and not callable(optimizer):
            resolve(optimizer, "optimizer")
        self.switch_at, self.optimizer, self.schedule = switch_at, optimizer, schedule
        self.total_steps = total_steps

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        if isinstance(self.optimizer, keras.Optimizer) and len(adacomps(self.model)) > 1:
            raise ValueError(
                "One `optimizer` instance cannot follow several Adacomps. Pass its name, or a "
                "function `rate -> optimizer`."
            )
        self._attach(lambda optimizer: PLACEHOLDER_RATE)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        super().on_train_begin(logs)
        self._has_mean = False
        self._starts: dict[int, tuple[int, int]] = {}  # each optimizer's first epoch and step
        self._stride = self.model.steps_per_execution

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        super().on_epoch_begin(epoch, logs)
        # Planned afresh each epoch, as a backup may have been loaded or batches dropped.
        for optimizer in adacomps(self.model):
            clock = self._plan(optimizer, epoch)
            optimizer.step.plan(clock, restart=clock.now == clock.origin)
        self._batches_left = clock.switch - clock.now

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        super().on_train_batch_begin(batch, logs)
        # An execution that straddles T1 gets the mean so far, and the next one the final mean.
        left = self._batches_left - batch
        if callable(self.optimizer) and not self._has_mean and left < self._stride:
            self._attach(lambda optimizer: optimizer.report().mean_rate or PLACEHOLDER_RATE)
            self._has_mean = left <= 0

    def on_train_end(self, logs: Logs | None = None) -> None:
        super().on_train_end(logs)
        # What is left of a run that stopped early must not govern the next `fit`.
        for optimizer in adacomps(self.model):
            if optimizer.calibrate and not self.total_steps:
                optimizer.step.plan(Clock(*optimizer.step.host_clock()[:2]), restart=False)

    def _attach(self, mean_rate: Callable[[Adacomp], float]) -> None:
        model, changed = self.model, False
        with runtime.scope_of(model):
            for optimizer in adacomps(model):
                if callable(self.optimizer):
                    rate = mean_rate(optimizer)
                    successor = resolve(self.optimizer(rate), "optimizer(rate)")
                    changed |= optimizer.set_phase_two(self.schedule, successor, rate)
                else:
                    changed |= optimizer.set_phase_two(self.schedule, self.optimizer)
        if changed:
            runtime.retrace(model)

    def _plan(self, optimizer: Adacomp, epoch: int) -> Clock:
        now, origin, _, end = optimizer.step.host_clock()
        switch_at, epochs, steps = self.switch_at, self.params["epochs"], self.params["steps"]
        if switch_at is None and (self.optimizer is not None or not optimizer.calibrate):
            switch_at = PUBLISHED_SWITCH
        at_step = _is_count(switch_at)
        first_epoch, first_step = self._starts.setdefault(id(optimizer), (epoch, now))
        if steps is None and epoch > first_epoch and now > first_step:
            steps = round((now - first_step) / (epoch - first_epoch))
        elif steps is None and epoch > 0 and now > origin:  # a run that is resumed
            steps = round((now - origin) / epoch)
        if self.total_steps:
            total = self.total_steps
            # A run that ends within a `fit` is not begun again by that `fit`'s later epochs.
            origin = origin if end - origin == total and (now < end or epoch > 0) else now
        elif steps is not None:
            total, origin = epochs * steps, now - epoch * steps
        elif switch_at and (epochs == epoch + 1 or not at_step and switch_at * epochs < epoch + 1):
            raise ValueError(
                "TwoPhase must know the length of the run before the end of its first epoch, "
                "but the data does not give one. Pass `steps_per_epoch` to `fit`."
            )
        else:  # this epoch is counted
            return Clock(now, now, min(now + switch_at, NEVER) if switch_at and at_step else NEVER)
        switch = (
            int(switch_at or 0)
            if at_step
            else max(round((switch_at or PLANNED_WARM_UP) * total), 1)
        )
        if at_step and switch >= total and epoch == 0:
            raise ValueError(
                f"`switch_at` is step {switch}, but the run has only {total} steps. Lower it, or "
                "give a fraction such as 0.6."
            )
        return Clock(now, origin, min(origin + switch, NEVER), min(origin + total, NEVER))


def _is_count(value: object) -> bool:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return whole and 0 < value < NEVER  # type: ignore[operator]
