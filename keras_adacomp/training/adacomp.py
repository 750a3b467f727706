"""The optimizer: it holds the state, and runs the rules around its base's update."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_adacomp.training import (
    arguments,
    backend,
    branching,
    calibration,
    control,
    report,
    saving,
    scalars,
)
from keras_adacomp.training.backend import Tensor
from keras_adacomp.training.control import Clock
from keras_adacomp.training.delegate import Delegate, OptimizerLike
from keras_adacomp.training.snapshot import Snapshot
from keras_adacomp.training.state import SETTLED, Moves, State


@keras.saving.register_keras_serializable(package="keras_adacomp")
class Adacomp(keras.optimizers.Optimizer):
    """An optimizer that sets its own learning rate from the loss.

    Use it in place of a sweep over rates, and add the `TwoPhase` callback for the best result.
    It follows "A Zeroth-Order Adaptive Learning Rate Method to Reduce Cost of Hyperparameter
    Tuning for Deep Learning", and by default calibrates first.

    >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    >>> model.compile(optimizer=Adacomp(base="adam"), loss="mse")
    >>> x = np.random.default_rng(0).normal(size=(3200, 1))
    >>> model.fit(x, 3 * x, epochs=5, verbose=0).history["loss"][-1] < 0.1
    True

    Args:
        learning_rate: With `calibrate=False`, the first rate (γ0), by default the base's own.
            Otherwise a hint, which matters only if calibration finds no progress.
        beta: β, above 0.55 and at most 5. A smaller one cuts a large rate harder.
        base: The name or an instance of the Keras optimizer that takes the steps.
        calibrate: Whether to find the rate's scale first, and to recover from outliers and
            blow-ups. `False` is Equation 9 to the letter, at every step.
        min_delta: ε. With `calibrate=False`, a loss that moves by less halves the rate.
        **kwargs: The options of every Keras optimizer, such as `clipnorm` and `use_ema`.
    """

    def __init__(
        self,
        learning_rate: float | None = None,
        beta: float = 5,
        base: OptimizerLike = "sgd",
        calibrate: bool = True,
        min_delta: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        arguments.check_equation(beta, min_delta)
        hint = None if learning_rate is None else arguments.checked_rate(learning_rate)
        delegate = Delegate(base, "base")
        own_rate = arguments.checked_rate(delegate.own_rate)
        if calibrate:
            arguments.check_restorable(delegate.optimizer)
        super().__init__(learning_rate=hint or own_rate, **delegate.outer_options(kwargs))
        self.beta, self.min_delta, self.calibrate = float(beta), float(min_delta), bool(calibrate)
        self._hint = hint
        self._feed = _Feed()
        self._base = delegate.serve(self, None)
        self._successor: Delegate | None = None
        self._schedule: str | None = None
        self._given_rate: float | None = None
        self._archive = saving.Archive()
        self._announced: report.Report | None = None

        state = State(rate=hint or own_rate, unit=calibration.PROBE_RATE)
        if not calibrate:
            state = state._replace(unit=1.0, relative=state.rate, stage=SETTLED)
        self._state = self._add_vector(state, self.learning_rate.dtype, "state")
        self._clock = self._add_vector(Clock(), "int32", "clock")

    @backend.as_written
    def observe_loss(self, loss: Tensor) -> None:
        """Give this batch's loss, unscaled, before `apply`. Custom training steps call this.

        On JAX, call it outside the function that is differentiated or in it, but not under
        an inner `jax.jit`.
        """
        loss = ops.cast(ops.stop_gradient(ops.convert_to_tensor(loss)), self._state.dtype)
        if len(loss.shape):
            raise ValueError(
                f"The loss must be a scalar. Received shape {tuple(loss.shape)}. Pass its mean."
            )
        self._feed.losses[backend.replica()] = loss

    @backend.as_written
    def scale_loss(self, loss: Tensor) -> Tensor:
        """Every built-in training step calls this, which is how the loss gets here."""
        self.observe_loss(loss)
        return super().scale_loss(loss)

    def report(self) -> report.Report:
        """What calibration chose, the phase, and the counts of skips and rollbacks."""
        rate = float(self.learning_rate.numpy())
        return report.Report.of(self.host_state(), self.host_clock().now, rate)

    @property
    def learning_rate(self) -> keras.Variable:
        """The rate in use. One that is assigned takes effect, and is adapted from there."""
        return super().learning_rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: float) -> None:
        rate, now = arguments.checked_rate(learning_rate), self.report()
        if self.calibrate and not now.batches and not math.isclose(rate, now.learning_rate):
            raise ValueError(
                "A rate was assigned before calibration, which would overwrite it. Remove the "
                "LearningRateScheduler or the assignment and let `TwoPhase` decay the rate, or "
                "use `calibrate=False`."
            )
        self.learning_rate.assign(rate)

    @property
    def variables(self) -> list[keras.Variable]:
        """Our own variables, then the base's, then the successor's."""
        return [*super().variables, *(v for d in self._delegates() for v in d.optimizer.variables)]

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        variables = list(variables)
        super().build(variables)
        self._feed.weights = variables
        if self.calibrate:
            self._snapshot = Snapshot(
                variables, self.add_optimizer_variables(variables, "snapshot")
            )
        for delegate in self._delegates():
            delegate.build(variables)
        with backend.eagerly():
            self._archive.deliver(self._groups())

    @backend.as_written
    def apply(self, grads: Sequence[Tensor], trainable_variables: Sequence | None = None) -> None:
        if all(grad is None for grad in grads) or not (self.built or trainable_variables):
            super().apply(grads, trainable_variables)  # Keras has the right errors for these
            return
        grown = False
        if not self.built:
            count = len(self.variables)
            self.build(trainable_variables or [])
            grown = len(self.variables) > count
        step = self._feed.traces.step(self._step, trainable_variables, grown)
        with backend.without_gradients():
            step(self._feed.take(), list(grads))

    def _backend_update_step(self, grads: list, variables: list, learning_rate: Tensor) -> None:
        # Private, but `update_step` comes once a weight, and would lose torch's fused updates.
        if self._successor is None:
            self._base.step(grads, variables, learning_rate.value)
            return
        phase = State(*scalars.unstack(*branching.fetch(self._state))).phase
        for number, delegate in enumerate(self._delegates(), 1):
            branching.when(
                phase == number,
                partial(delegate.step, grads, variables, learning_rate.value),
                lambda d=delegate: [*variables, *d.optimizer.variables],  # type: ignore[misc]
            )

    def finalize_variable_values(self, var_list: Sequence[keras.Variable]) -> None:
        """Called as `fit` ends: leaves good weights in the model, and tells of any trouble."""
        # JAX also calls this when a step has raised, and the variables are gone.
        if isinstance(sys.exception(), Exception) and backend.is_purged(self._state):
            return
        if self.built and self.calibrate:
            state, moves = branching.evaluate(
                lambda vector: control.pause(State(*vector)), self._state.numpy()
            )
            self._commit(scalars.stack(state), moves)
        super().finalize_variable_values(var_list)
        before, self._announced = self._announced, self.report()
        report.announce(self._announced, before)

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        super().exclude_from_weight_decay(var_list, var_names)
        self._feed.exclusions = (var_list, var_names)
        for delegate in self._delegates():
            delegate.serve(self, self._feed.exclusions)

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        super().set_weights(weights)
        for variable, weight in zip(self.variables, weights, strict=True):
            variable.assign(weight)

    def save_own_variables(self, store: Any) -> None:
        self._archive.save(self._groups(), store)

    def load_own_variables(self, store: Any) -> None:
        self._archive.load(self._groups(), store)

    def get_config(self) -> dict[str, Any]:
        config = {
            **super().get_config(),
            "learning_rate": self._hint,
            "beta": self.beta,
            "base": self._base.config,
            "calibrate": self.calibrate,
            "min_delta": self.min_delta,
        }
        if self._schedule:
            config["phase_two"] = {
                "schedule": self._schedule,
                "successor": self._successor and self._successor.config,
                "given_rate": self._given_rate,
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
        old, before = self._successor, (self._schedule, self._given_rate)
        self._schedule, self._given_rate = schedule, given_rate
        self._feed.traces = backend.Traces()  # an interrupted first step may have left one
        if old and successor is old.optimizer:
            return before != (schedule, given_rate)
        self._successor = None
        if successor is not None:
            self._successor = Delegate(successor, "optimizer").serve(self, self._feed.exclusions)
            if self.built:
                self._successor.build(self._feed.weights)
                if old and type(old.optimizer) is type(self._successor.optimizer):
                    self._archive.waiting["successor"] = [
                        v.numpy() for v in old.optimizer.variables
                    ]
                self._archive.deliver(self._groups())
        return before != (schedule, given_rate) or bool(old or self._successor)

    def host_state(self) -> State:
        """The state as Python numbers."""
        return State(*self._state.numpy().tolist())

    def host_clock(self) -> Clock:
        """The clock as Python integers."""
        return Clock(*self._clock.numpy().tolist())

    def step_variables(self) -> tuple[keras.Variable, keras.Variable]:
        """The variables that hold the `State` and the `Clock`."""
        return self._state, self._clock

    def pending_loss(self) -> Tensor | None:
        """The loss that the next `apply` will take."""
        return self._feed.losses.get(backend.replica())

    def plan(self, clock: Clock, restart: bool) -> None:
        """Set T1 and T. With `restart`, phase one's mean begins anew."""
        self._clock.assign(np.array(clock, "int32"))
        # A batch after one that was not accepted is reviewed, which finds the phase.
        state = self.host_state()._replace(accept=0)
        self._state.assign(np.array(state._replace(mean_count=0) if restart else state))

    def _step(self, loss: Tensor, grads: Sequence[Tensor], variables: Sequence | None) -> None:
        loss, state, clock, rate = branching.fetch(
            backend.checked_loss(loss, grads), self._state, self._clock, self.learning_rate
        )

        def review() -> list[Tensor]:
            move = scalars.like(0, loss)
            if self.calibrate:
                distance = partial(self._snapshot.distance, self._state.value.dtype)
                (move,) = branching.choose(probing, lambda: branching.fetch(distance()), [move])
            after, accept, moves = self._run(control.review, state, clock, loss, rate, move)
            # Without a branch, this runs for routine batches too.
            self._commit(after, moves and Moves(*(flag & ~routine for flag in moves)))
            return [after, accept]

        def update() -> None:
            after, rate = self._run(control.advance, state, clock, loss, self._own_rate(clock))
            self._state.assign(after)
            self.learning_rate.assign(rate)
            super(Adacomp, self).apply(grads, variables)

        routine, probing, next_clock = self._run(control.triage, state, clock, loss, rate)
        state, accept = branching.when(~routine, review, self._restorable, [state, routine])
        branching.when(accept, update, self._updatable)
        self._clock.assign(next_clock)

    def _run(self, rule: Callable, *values: Tensor) -> list:
        """Call a rule of `control`, with the state and the clock as the vectors that are stored."""
        settings = control.Settings(
            self.beta,
            self.min_delta,
            self.calibrate,
            self._hint,
            calibration.share_of_knee(self._base.optimizer),
            self.gradient_accumulation_steps or 1,
            self._schedule,
            self._given_rate,
        )

        def on_vectors(state: Tensor, clock: Tensor, *others: Tensor) -> list:
            records = State(*scalars.unstack(state)), Clock(*scalars.unstack(clock))
            results = rule(*records, *others, settings)
            return [scalars.stack(r) if isinstance(r, (State, Clock)) else r for r in results]

        return branching.evaluate(on_vectors, *values)

    def _own_rate(self, counts: Tensor) -> Tensor | None:
        rate = self._successor and self._successor.own_rate
        if not callable(rate):
            return rate
        clock = Clock(*scalars.unstack(counts))
        step = ops.convert_to_tensor(scalars.maximum(clock.now - clock.switch, 0))
        return branching.fetch(ops.cast(rate(step), self._state.dtype))[0]

    def _commit(self, state: Tensor, moves: Moves | None) -> None:
        def forget() -> None:
            for delegate in self._delegates():
                delegate.forget()
            for average, weight in self._averages():
                average.assign(backend.read(weight))

        self._state.assign(state)
        if moves:
            self._snapshot.exchange(moves.save, moves.load)
            branching.when(moves.forget, forget, self._forgettable)

    def _averages(self) -> list[tuple[keras.Variable, keras.Variable]]:
        # Private, but weights that blew up would otherwise live on in their average.
        averages = self._model_variables_moving_average if self.use_ema else []
        return [
            pair for pair in zip(averages, self._feed.weights, strict=False) if pair[0] is not None
        ]

    def _forgettable(self) -> list[keras.Variable]:
        slots = [slot for delegate in self._delegates() for slot in delegate.slots]
        return [*slots, *(average for average, _ in self._averages())]

    def _restorable(self) -> list[keras.Variable]:
        if not (self.calibrate and branching.can_branch()):
            return [self._state]  # `review` masks its own moves of the weights
        return [self._state, *self._snapshot.variables, *self._forgettable()]

    def _updatable(self) -> list[keras.Variable]:
        copies = {id(copy) for _, copy in self._snapshot.pairs} if self.calibrate else set()
        return [*self._feed.weights, *(v for v in self.variables if id(v) not in copies)]

    def _delegates(self) -> list[Delegate]:
        return [self._base, self._successor] if self._successor else [self._base]

    def _groups(self) -> saving.Groups:
        own = super().variables
        # The first four exist from the start: the count, the rate, the state and the clock.
        if not self.built:
            return {} if self._archive.waiting else {"scalars": own}
        groups: saving.Groups = {"scalars": own[:4], "base": self._base.optimizer.variables}
        if own[4:]:
            groups["slots"] = own[4:]
        if self._successor:
            groups["successor"] = self._successor.optimizer.variables
        return groups

    def _add_vector(self, values: Sequence, dtype: str, name: str) -> keras.Variable:
        def initializer(shape: tuple[int], dtype: str) -> Tensor:
            return ops.convert_to_tensor(np.array(values, dtype), dtype)

        return self.add_variable((len(values),), initializer, dtype, name=name)


class _Feed:
    """Plain Python values, out of the way of Keras's tracking of attributes."""

    def __init__(self) -> None:
        self.losses: dict[int, Tensor] = {}
        self.weights: list[keras.Variable] = []
        self.exclusions: tuple | None = None
        self.traces = backend.Traces()

    def take(self) -> Tensor:
        if backend.replica() not in self.losses:
            raise RuntimeError(
                "Adacomp got no loss for this step. With mixed_float16, a MultiOptimizer or a "
                "`train_step` that calls `compute_loss`, pass `callbacks=[LossFeed()]` to `fit`. "
                "In any other custom step or loop, call `optimizer.observe_loss(loss)` before "
                "`apply`."
            )
        return self.losses.pop(backend.replica())
