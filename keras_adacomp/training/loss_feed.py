"""The callback that joins a model's compiled training step to its Adacomp optimizers."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_adacomp.training import backend, branching, report, scalars
from keras_adacomp.training.adacomp import Adacomp
from keras_adacomp.training.backend import Tensor
from keras_adacomp.training.control import Clock
from keras_adacomp.training.state import State

Logs = dict[str, Any]


class LossFeed(keras.callbacks.Callback):
    """Wires the loss to `Adacomp` inside the compiled step.

    Plain `fit` does not need it. Use it with mixed_float16, a `MultiOptimizer`, or a custom
    `train_step` that calls `compute_loss`. It also logs `learning_rate` and `phase`, and keeps
    skipped batches out of the metrics and of BatchNormalization's statistics. `TwoPhase`
    includes it.

    >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    >>> model.compile(optimizer=Adacomp(0.1, calibrate=False), loss="mse")
    >>> x = ops.ones((8, 1))
    >>> model.fit(x, x, callbacks=[LossFeed()], verbose=0).history["phase"]
    [1.0]
    """

    _batches_begun = 0

    def set_model(self, model: keras.Model) -> None:
        # Not in `on_train_begin`, which may come after another callback has loaded a backup.
        super().set_model(model)
        if not isinstance(self.model, keras.Model):
            raise TypeError(
                f"{type(self).__name__} needs a Keras 3 model. Received: {type(model)}. Build it "
                "with `import keras`, not tf_keras, and unset TF_USE_LEGACY_KERAS."
            )
        if not adacomps(self.model):
            raise ValueError(
                f"{type(self).__name__} needs Adacomp as the model's optimizer. Received: "
                f"{type(self.model.optimizer).__name__}. Compile with "
                "`optimizer=Adacomp(base=your_optimizer)`."
            )
        _wire(self.model)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        if epoch == 0:
            self._batches_begun = 0

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        now = adacomps(self.model)[0].report()
        # Under loss scaling the first 15 or so batches may overflow and never reach Adacomp.
        if now.batches == now.skipped and max(now.batches, self._batches_begun) >= 30:
            raise report.untrained_error(max(now.batches, self._batches_begun))
        if logs is not None:
            logs.update(
                calibrating=float(now.calibrating),
                skipped=float(now.skipped),
                rollbacks=float(now.rollbacks),
            )

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._batches_begun += 1


def adacomps(model: keras.Model) -> list[Adacomp]:
    """The model's Adacomp optimizers, inside Keras's wrappers or not."""
    optimizer = getattr(model, "optimizer", None)
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    return [o for o in getattr(optimizer, "optimizers", [optimizer]) if isinstance(o, Adacomp)]


def _wire(model: keras.Model) -> None:
    """Wrap methods of this one model. The wrappers find the optimizers as the step is traced."""
    if not hasattr(model.compute_loss, "feeds_adacomp"):
        model.compute_loss = _feeding(model, model.compute_loss)
        model.train_step = _guarded(model, model.train_step)
        backend.retrace(model)
    scaler = model.optimizer
    if isinstance(scaler, keras.optimizers.LossScaleOptimizer):
        scaler.check_finite = functools.partial(_passes_scaler, model)


def _feeding(model: keras.Model, compute_loss: Callable) -> Callable:
    @functools.wraps(compute_loss)
    def feed(*args: Any, **kwargs: Any) -> Tensor:
        loss = compute_loss(*args, **kwargs)
        if kwargs.get("training", True) and not isinstance(loss, keras.KerasTensor):
            for optimizer in adacomps(model):
                optimizer.observe_loss(loss)
        return loss

    feed.feeds_adacomp = True  # type: ignore[attr-defined]
    return feed


def _passes_scaler(model: keras.Model, grads: list[Tensor]) -> Tensor:
    """Let through a step whose loss is not finite: no scale helps it, but a rollback may."""
    finite = type(model.optimizer).check_finite(model.optimizer, grads)
    loss = adacomps(model)[0].pending_loss()
    return finite if loss is None else finite | ~ops.isfinite(loss)


def _guarded(model: keras.Model, train_step: Callable) -> Callable:
    def step(data: Any) -> Logs:
        finish = _begin_step(model)
        return finish(train_step(data))

    def stateless_step(state: tuple, data: Any) -> tuple[Logs, tuple]:
        groups = (
            model.trainable_variables,
            model.non_trainable_variables,
            model.optimizer.variables,
            model.metrics_variables,
        )

        def scope(state: tuple) -> keras.StatelessScope:
            pairs = zip(groups, state, strict=True)
            return keras.StatelessScope([p for g, vs in pairs for p in zip(g, vs, strict=True)])

        with scope(state):
            finish = _begin_step(model)
        logs, state = train_step(state, data)
        with scope(state):
            return finish(logs), tuple([variable.value for variable in group] for group in groups)

    return stateless_step if backend.NAME == "jax" else step


def _begin_step(model: keras.Model) -> Callable[[Logs], Logs]:
    """Note what a skipped batch must not change. The result puts it back, and adds our logs."""
    if not (optimizers := adacomps(model)):
        return lambda logs: logs
    state_variable, clock_variable = optimizers[0].step_variables()
    statistics = [
        weight for weight in model.non_trainable_weights if weight.name.startswith("moving_")
    ]
    kept = {id(v): backend.read(v) for v in (*statistics, *model.metrics_variables)}
    (before,) = branching.fetch(clock_variable)

    def outcome(vector: Tensor, *clocks: Tensor) -> tuple[Tensor, ...]:
        state = State(*scalars.unstack(vector))
        then, now = (Clock(*scalars.unstack(clock)).now for clock in clocks)
        return (now == then) | (state.accept == 0), state.rate, state.phase

    def finish(logs: Logs) -> Logs:
        after = branching.fetch(state_variable, clock_variable)
        skipped, rate, phase = branching.evaluate(outcome, *after, before)
        # TensorFlow builds the metrics in the first step.
        variables = [*statistics, *model.metrics_variables]
        names = [name for name, value in logs.items() if ops.is_tensor(value)]

        def undo() -> list[Tensor]:
            for variable in variables:
                variable.assign(kept.get(id(variable), ops.zeros(variable.shape, variable.dtype)))
            results = {**logs, **model.get_metrics_result()}
            return [ops.cast(results[name], logs[name].dtype) for name in names]

        values = branching.when(skipped, undo, lambda: variables, [logs[name] for name in names])
        return {
            **logs,
            **dict(zip(names, values, strict=True)),
            "learning_rate": rate,
            "phase": phase,
        }

    return finish
