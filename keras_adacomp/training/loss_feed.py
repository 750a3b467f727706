"""The callback that joins a model's compiled training step to its Adacomp optimizers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_adacomp.training import branching, keras_private, report, runtime
from keras_adacomp.training.hooks import adacomps, unscaled
from keras_adacomp.training.rules import control
from keras_adacomp.training.rules.scalars import Tensor
from keras_adacomp.training.rules.state import State

COUNTS = ("calibrating", "skipped", "rollbacks")
OVERFLOWS = 30  # under loss scaling the first 15 or so batches may never reach Adacomp
Logs = dict[str, Any]


class LossFeed(keras.callbacks.Callback):
    """Wires the loss to `Adacomp` inside the compiled step.

    Plain `fit` does not need it. Use it with a `MultiOptimizer`, or a custom `train_step` that
    calls `compute_loss`. It also has other callbacks see the average of the weights after every
    epoch, logs `learning_rate` and `phase`, and keeps skipped batches out of the metrics and of the
    layers' statistics. `TwoPhase` includes it.

    >>> from keras_adacomp import Adacomp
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
        _build_optimizer(self.model)
        if not adacomps(self.model):
            raise ValueError(
                f"{type(self).__name__} needs Adacomp as the model's optimizer. Received: "
                f"{type(self.model.optimizer).__name__}. Compile with "
                "`optimizer=Adacomp(base=your_optimizer)`."
            )
        trained = set(map(id, self.model.trainable_variables))
        for optimizer in adacomps(self.model):
            # Now, since a step that fails on JAX takes the model's values with it.
            if optimizer.built and trained.isdisjoint(map(id, optimizer.step.weights)):
                optimizer.check_model(self.model.trainable_variables)
        _wire(self.model)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._reports: list[report.Report] = []

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        if epoch == 0:
            self._batches_begun = 0
        model = self.model
        momenta = [
            layer.momentum
            for layer in keras_private.all_layers(model)
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        ]
        for optimizer in adacomps(model):
            optimizer.step.show(False)
            if momenta:  # the average then spans the weights that the statistics do
                optimizer.step.limit_lag(2 / max(1 - min(momenta), 1e-6))
        keras_private.before_validation(model, functools.partial(_end_epoch, model))

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        now = adacomps(self.model)[0].report()
        if now.batches == now.skipped and max(now.batches, self._batches_begun) >= OVERFLOWS:
            raise report.untrained_error(max(now.batches, self._batches_begun))
        self._reports.append(now)

    def on_train_end(self, logs: Logs | None = None) -> None:
        # Not through the logs, from which the progress bar would show them.
        if self._reports and (history := getattr(self.model, "history", None)):
            for name in COUNTS:
                history.history[name] = [float(getattr(now, name)) for now in self._reports]

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._batches_begun += 1


def _build_optimizer(model: keras.Model) -> None:
    """TensorFlow would wait for the first step, which is too late to restore or to group."""
    if not getattr(model, "optimizer", None) or model.optimizer.built:
        return
    grouped = hasattr(unscaled(model), "optimizers")
    if all(layer.built for layer in keras_private.all_layers(model)):
        if grouped or any(o.report().batches for o in adacomps(model)):
            with runtime.scope_of(model):
                model.optimizer.build(model.trainable_variables)
    elif grouped and not adacomps(model):
        raise ValueError(
            "A MultiOptimizer's groups are not known until the model is built. Give the model "
            "a `keras.Input`, or call it on a batch, before `fit`."
        )


def _end_epoch(model: keras.Model, logs: Logs) -> Logs:
    for optimizer in adacomps(model):
        optimizer.step.show(True)
    skipping = adacomps(model)[0].report().skipped_in_a_row
    if skipping and not any(variable.numpy().any() for variable in model.metrics_variables):
        # Metrics that saw no batch read 0, which a monitor would take for the best.
        return logs | {name: math.nan for name in model.get_metrics_result() if name in logs}
    return logs


def _wire(model: keras.Model) -> None:
    """Wrap methods of this one model. The wrappers find the optimizers as the step is traced."""
    if not hasattr(model.compute_loss, "feeds_adacomp"):
        model.compute_loss = _feeding(model, model.compute_loss)
        model.train_step = _guarded(model, model.train_step)
        runtime.retrace(model)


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

    return stateless_step if runtime.NAME == "jax" else step


def _begin_step(model: keras.Model) -> Callable[[Logs], Logs]:
    """Note what a skipped batch must not change. The result puts it back, and adds our logs."""
    if not (optimizers := adacomps(model)):
        return lambda logs: logs
    statistics = _statistics(model)
    kept = {id(v): runtime.read(v) for v in (*statistics, *model.metrics_variables)}
    (before,) = branching.fetch(optimizers[0].step.clock)

    def finish(logs: Logs) -> Logs:
        clock, *vectors = branching.fetch(
            optimizers[0].step.clock, *(o.step.state for o in optimizers)
        )
        first, *others = map(State.of, vectors)
        # Under loss scaling a batch that overflows never reaches the optimizer.
        skipped = (clock[0] == before[0]) | ~control.does(first.guard.verdict, "update")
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
            "learning_rate": first.pace.rate,
            **{f"learning_rate_{n}": state.pace.rate for n, state in enumerate(others, 1)},
            "phase": first.pace.phase,
        }

    return finish


def _statistics(model: keras.Model) -> list[keras.Variable]:
    """What a training call may write: each layer's own state, but not frozen layers or kernels."""
    frozen = {
        id(weight)
        for layer in keras_private.all_layers(model)
        if not layer.trainable and not keras_private.all_layers(layer)[1:]
        for weight in layer.weights
    }
    return [
        weight
        for weight in model.non_trainable_weights
        if "float" in weight.dtype
        and id(weight) not in frozen
        and not weight.name.endswith(("kernel", "embeddings"))
    ]
