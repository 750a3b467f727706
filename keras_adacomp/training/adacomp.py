"""The optimizer's Keras interface, its config and its saving."""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_adacomp.training import arguments, hooks, keras_private, report, runtime, saving
from keras_adacomp.training.delegate import Delegate, OptimizerLike, check_unused
from keras_adacomp.training.relative_muon import RelativeMuon
from keras_adacomp.training.rules.control import Settings
from keras_adacomp.training.rules.scalars import Tensor
from keras_adacomp.training.step import Step


@keras.saving.register_keras_serializable(package="keras_adacomp")
class Adacomp(keras.optimizers.Optimizer):
    """An optimizer that sets its own learning rate. Use it in place of a sweep over rates.

    It starts at the rate that suits the weights and the run, corrects it by Equation 9 of "A
    Zeroth-Order Adaptive Learning Rate Method to Reduce Cost of Hyperparameter Tuning for Deep
    Learning", and validates and ends `fit` with the average of the recent weights.

    >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    >>> model.compile(optimizer=Adacomp(beta=5), loss="mse")
    >>> x = np.random.default_rng(0).normal(size=(3200, 1))
    >>> model.fit(x, 3 * x, epochs=5, verbose=0).history["loss"][-1] < 0.1
    True

    Args:
        learning_rate: With `calibrate=False`, the first rate (γ0), by default the base's own.
            Otherwise it is not used.
        beta: β, above 0.55 and at most 5. A smaller one cuts a large rate harder.
        base: The name or an instance of the Keras optimizer that takes the steps. None is
            `RelativeMuon`, or with `calibrate=False` the paper's SGD.
        calibrate: `False` is Equation 9 to the letter, at every step, with no average and no
            recovery from outliers or blow-ups.
        min_delta: ε. With `calibrate=False`, a loss that moves by less halves the rate.
        **kwargs: The options of every Keras optimizer, such as `clipnorm` and `use_ema`.
    """

    def __init__(
        self,
        learning_rate: float | None = None,
        beta: float = 5,
        base: OptimizerLike | None = None,
        calibrate: bool = True,
        min_delta: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        arguments.check_equation(beta, min_delta)
        first_rate = None if learning_rate is None else arguments.checked_rate(learning_rate)
        if base is None:
            base = RelativeMuon() if calibrate else "sgd"
        delegate = Delegate(base, "base")
        own_rate = arguments.checked_rate(delegate.own_rate)
        if calibrate:
            arguments.check_restorable(delegate.optimizer)
        with runtime.full_precision():
            super().__init__(learning_rate=first_rate or own_rate, **delegate.outer_options(kwargs))
        self.beta, self.min_delta, self.calibrate = float(beta), float(min_delta), bool(calibrate)
        self._first_rate = first_rate
        self._feed = _Feed()
        self._archive = saving.Archive()
        self._announced: report.Report | None = None
        batches = self.gradient_accumulation_steps or 1
        settings = Settings(
            self.beta,
            self.min_delta,
            self.calibrate,
            batches,
            delegate.gain(),
            delegate.steps(self),
        )
        # For this package's callbacks, and may change.
        self.step = Step(self, delegate.serve(self, None), settings)
        keras_private.hide_from_checkpoints(self)
        self._checkpointed = runtime.trackable()
        self._checkpointed.scalars = super().variables[2:]

    @runtime.as_written
    def observe_loss(self, loss: Tensor) -> None:
        """Give this batch's loss, unscaled, before `apply`. Custom training steps call this.

        On JAX, call it outside the function that is differentiated or in it, but not under
        an inner `jax.jit`.
        """
        loss = ops.stop_gradient(ops.convert_to_tensor(loss, self.step.dtype))
        if len(loss.shape):
            raise ValueError(
                f"The loss must be a scalar. Received shape {tuple(loss.shape)}. Pass its mean."
            )
        self._feed.losses[runtime.replica()] = loss

    @runtime.as_written
    def scale_loss(self, loss: Tensor) -> Tensor:
        """Every built-in training step calls this, which is how the loss gets here."""
        self.observe_loss(loss)
        return super().scale_loss(loss)

    def report(self) -> report.Report:
        """How the run has gone so far. Print it for a few plain lines."""
        if keras_private.is_purged(self.step.state):
            raise RuntimeError(
                "There is no report, as a step failed while JAX's `fit` held the variables. Fix "
                "that step's error, then build and compile the model again, or load a checkpoint."
            )
        step, rate = self.step, float(self.learning_rate.numpy())
        return report.Report.of(step.host_state(), step.host_clock().now, rate, step.settings)

    @property
    def learning_rate(self) -> keras.Variable:
        """The rate in use. One that is assigned takes effect, and is adapted from there."""
        return super().learning_rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: float) -> None:
        rate, now = arguments.checked_rate(learning_rate), self.report()
        if self.calibrate and not now.batches and not math.isclose(rate, now.learning_rate):
            raise ValueError(
                "A rate was assigned before the first step, which sets its own. Remove the "
                "LearningRateScheduler or the assignment and let `TwoPhase` decay the rate, or "
                "use `calibrate=False`."
            )
        self.learning_rate.assign(rate)

    @property
    def variables(self) -> list[keras.Variable]:
        """Our own variables, then the base's, then the successor's."""
        self.step.catch_up()  # on JAX, the last call that we get before the first step is traced
        return [
            *super().variables,
            *(v for d in self.step.delegates for v in d.optimizer.variables),
        ]

    def build(self, variables: Sequence[keras.Variable]) -> None:
        self._feed.late = hooks.join_scaler(self)
        hooks.join_model()
        if self.built:
            return
        check_unused(self.step.base.optimizer, "base")
        super().build(list(variables))
        self.step.build(list(variables))
        with runtime.eagerly():
            self._archive.deliver(self._groups(), self.step)
        self._track()

    @runtime.as_written
    def apply(self, grads: Sequence[Tensor], trainable_variables: Sequence | None = None) -> None:
        if all(grad is None for grad in grads) or not (self.built or trainable_variables):
            super().apply(grads, trainable_variables)  # Keras has the right errors for these
            return
        if first := not self.built:
            self.build(trainable_variables or [])
        elif not self._feed.applied:  # a `build` by hand has no model among its callers
            hooks.join_model()
        late, self._feed.late, self._feed.applied = self._feed.late, False, True
        if late and self.pending_loss() is None:
            return  # a trace is made again, and an eager step is dropped as if it had overflowed
        variables = list(trainable_variables or self.step.weights)
        self.check_model(variables)
        run = functools.partial(self.step.run, variables=variables, apply=super().apply)
        key = self.step.settings, self.step.successor, *map(id, variables)
        with runtime.without_gradients():
            runtime.traced_once(run, self._feed.traces, key, first)(self._feed.take(), list(grads))

    def _backend_update_step(self, grads: list, variables: list, learning_rate: Tensor) -> None:
        # Private, but `update_step` comes once a weight, and would lose torch's fused updates.
        self.step.update_weights(grads, variables, learning_rate.value)

    def finalize_variable_values(self, var_list: Sequence[keras.Variable]) -> None:
        """Called as `fit` ends: puts the average in the model, and tells of any trouble."""
        # JAX also calls this when a step has raised, and the variables are gone.
        if sys.exception() and keras_private.is_purged(self.step.state):
            return
        self.step.end_fit()
        super().finalize_variable_values(var_list)
        before, self._announced = self._announced, self.report()
        report.announce(self._announced, before, self.calibrate)

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        super().exclude_from_weight_decay(var_list, var_names)
        self._feed.exclusions = (var_list, var_names)
        for delegate in self.step.delegates:
            delegate.serve(self, self._feed.exclusions)

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        super().set_weights(weights)
        for variable, weight in zip(self.variables, weights, strict=True):
            variable.assign(weight)
        self.step.find_climbers()

    def save_own_variables(self, store: Any) -> None:
        self._archive.save(self._groups(), store)

    def load_own_variables(self, store: Any) -> None:
        self._archive.load(self._groups(), store, self.step)
        self.step.after_load()

    def get_config(self) -> dict[str, Any]:
        step = self.step
        config = {
            **super().get_config(),
            "learning_rate": self._first_rate,
            "beta": self.beta,
            "base": step.base.config,
            "calibrate": self.calibrate,
            "min_delta": self.min_delta,
        }
        if step.settings.schedule:
            config["phase_two"] = {
                "schedule": step.settings.schedule,
                "successor": step.successor and step.successor.config,
                "given_rate": step.settings.given_rate,
            }
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Adacomp":
        config = dict(config)
        phase_two = config.pop("phase_two", None)
        with keras.saving.custom_object_scope(custom_objects or {}):
            optimizer = cls(**config)
            if phase_two:
                optimizer.set_phase_two(**phase_two)
        return optimizer

    # The rest of the public methods serve this package's callbacks, and may change.

    def set_phase_two(
        self, schedule: str, successor: OptimizerLike | None, given_rate: float | None = None
    ) -> bool:
        """Say how phase two runs. Returns whether a traced step is now out of date.

        A successor that was made from `given_rate` is rescaled to the mean rate of phase one.
        """
        step = self.step
        old, before = step.successor, step.settings
        step.settings = dataclasses.replace(before, schedule=schedule, given_rate=given_rate)
        if old and successor is old.optimizer:
            return before != step.settings
        step.successor = None
        if successor is not None:
            step.successor = Delegate(successor, "optimizer").serve(self, self._feed.exclusions)
            if self.built:
                step.successor.build(step.weights)
                if old and type(old.optimizer) is type(step.successor.optimizer):
                    self._archive.waiting["successor"] = [
                        v.numpy() for v in old.optimizer.variables
                    ]
                self._archive.deliver(self._groups(), step)
                self._track()
        return before != step.settings or bool(old or step.successor)

    def pending_loss(self) -> Tensor | None:
        """The loss that the next `apply` will take."""
        return self._feed.losses.get(runtime.replica())

    def check_model(self, variables: Sequence[keras.Variable]) -> None:
        """Raise unless these are weights that this optimizer was built for."""
        weights = self.step.weights
        known = set(map(id, weights))
        # JAX's `fit` passes no variables, but it takes the values from those that it trains.
        other = keras_private.is_purged(self.step.state) and not keras_private.is_purged(weights[0])
        if other or not all(id(variable) in known for variable in variables):
            raise ValueError(
                "This Adacomp holds the state of other weights than it is now asked to train. "
                "Compile with a new Adacomp for each model, and after freezing or unfreezing."
            )

    def _track(self) -> None:
        """Done last, as a checkpoint that was read earlier fills each part when it is attached."""
        with runtime.eagerly():
            self._checkpointed.slots = super().variables[4:]
            for name, delegate in zip(("base", "successor"), self.step.delegates, strict=False):
                setattr(self._checkpointed, name, delegate.optimizer)
            self.step.find_climbers()

    def _groups(self) -> saving.Groups:
        own, step = super().variables, self.step
        # The first four exist from the start: the count, the rate, the state and the clock.
        if not self.built:
            return {} if self._archive.waiting else {"scalars": own}
        groups: saving.Groups = {"scalars": own[:4], "base": step.base.optimizer.variables}
        if own[4:]:
            groups["slots"] = own[4:]
        if step.successor:
            groups["successor"] = step.successor.optimizer.variables
        return groups


class _Feed:
    """Plain Python values, out of the way of Keras's tracking of attributes."""

    def __init__(self) -> None:
        self.losses: dict[int, Tensor] = {}
        self.exclusions: tuple | None = None
        self.traces: dict[tuple, Callable] = {}
        self.applied = self.late = False

    def take(self) -> Tensor:
        if runtime.replica() not in self.losses:
            raise RuntimeError(
                "Adacomp got no loss for this step. With a MultiOptimizer, or a `train_step` that "
                "calls `compute_loss`, pass `callbacks=[LossFeed()]` to `fit`. In any other custom "
                "step or loop, call `optimizer.observe_loss(loss)` before `apply`."
            )
        return self.losses.pop(runtime.replica())
