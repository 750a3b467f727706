"""Runs the rules around the base's update, and what they need done between steps."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_adacomp.training import branching, keras_private, kinds, runtime
from keras_adacomp.training.delegate import Delegate
from keras_adacomp.training.relative_muon import RelativeMuon
from keras_adacomp.training.rules import average, control, pace, scalars, tail
from keras_adacomp.training.rules.control import Moves, Signals
from keras_adacomp.training.rules.pace import Clock
from keras_adacomp.training.rules.scalars import Tensor
from keras_adacomp.training.rules.state import State
from keras_adacomp.training.spare import Spare


class Step:
    """Holds an `Adacomp`'s variables and its delegates, out of the way of Keras's tracking."""

    def __init__(self, owner: keras.Optimizer, base: Delegate, settings: control.Settings) -> None:
        self.owner, self.base, self.settings = owner, base, settings
        self.successor: Delegate | None = None
        self.weights: list[keras.Variable] = []
        self.spare: Spare | None = None
        self.dtype: str = owner.learning_rate.dtype
        self._climbers: list[keras.Variable] = []
        self._inspected: np.ndarray | None = None  # the marks of the weights that were looked at
        self._begun = False
        with runtime.eagerly():
            rate = owner.learning_rate.numpy()
        first = State(pace.Pace(rate, relative=1.0 if settings.calibrate else rate))
        self.state = self._add(first.vector(), self.dtype, "state")
        # Not int32, which TensorFlow keeps on the host, out of reach of a step compiled for a GPU.
        self.clock = self._add(Clock(), "int", "clock")

    @property
    def delegates(self) -> list[Delegate]:
        return [self.base, self.successor] if self.successor else [self.base]

    def build(self, weights: list[keras.Variable]) -> None:
        if self.settings.calibrate and not all(isinstance(w, keras.Variable) for w in weights):
            raise TypeError("Adacomp trains only `keras.Variable`s. Make each weight one of those.")
        self.weights = weights
        for delegate in self.delegates:
            delegate.build(weights)
        if self.settings.calibrate:
            self.spare = Spare(self.owner, weights)
            # How far the last step moved the weights, and their marks as it left them.
            self.left = self._add([-1] + [0] * self.spare.mark_count, "float32", "left")
            self.trained = self._add([0] * len(weights), "float32", "trained")
            with runtime.eagerly():
                self.inspect()

    def run(self, loss: Tensor, grads: Sequence, variables: Sequence, apply: Callable) -> None:
        """One batch. `apply` is Keras's own, which comes back to `update_weights`."""
        self.catch_up()
        self._begun = True
        before = self.spare.sample() if self.spare else None
        measured = self._measure(loss, grads, variables, before)
        vector, counts, seen = branching.fetch(
            self.state, self.clock, ops.stack([*measured.values()])
        )
        signals = Signals(**dict(zip(measured, scalars.unstack(seen), strict=True)))
        state, clock = State.of(vector), Clock(*scalars.unstack(counts))
        if self.successor:
            signals = signals._replace(own_rate=self._own_rate(clock))
        routine = branching.evaluate(control.is_routine, state, signals, self.settings)

        def review() -> list[Tensor]:
            after, moves = branching.evaluate(control.review, state, signals, self.settings)
            if moves:  # without a branch, this runs for routine batches too
                self._move(Moves(*(flag & ~routine for flag in moves)))
            return [after.vector()]

        (vector,) = branching.when(~routine, review, self._movable, [vector])
        reviewed = State.of(vector)

        def update() -> None:
            after, share = branching.evaluate(
                control.advance, reviewed, clock, signals, self.settings
            )
            self.state.assign(after.vector())
            self.owner.learning_rate.assign(after.pace.rate)
            if self.settings.climbs and isinstance(self.base.optimizer, RelativeMuon):
                self.base.optimizer.trained_part.assign(after.climb.part)
            apply(grads, variables)
            if self.spare:
                self.spare.fold(share)

        self.state.assign(vector)
        branching.when(control.does(reviewed.guard.verdict, "update"), update, self._updatable)
        self.clock.assign(scalars.stack(clock._replace(now=clock.now + 1)))
        if self.spare:
            after, moved = self.spare.sample(), ops.convert_to_tensor(-1, "float32")
            if self.settings.gain:
                moved = ops.where(routine, self.spare.rms(after - before), moved)
            self.left.assign(ops.concatenate([moved[None], self.spare.marks(after)]))

    def update_weights(self, grads: list, variables: list, rate: Tensor) -> None:
        """By the base, or in phase two by its successor."""
        patient = self.settings.calibrate and self.settings.steps == "turned"
        if not (patient or self.successor):
            self.base.step(grads, variables, rate, None)
            return
        state = State.of(*branching.fetch(self.state))
        heavy = tail.heaviness(state.tail) if patient else None
        first = partial(self.base.step, grads, variables, rate, heavy)
        if not (successor := self.successor):
            first()
            return
        second = partial(successor.step, grads, variables, rate, None)
        branching.when(state.pace.phase == 1, first, lambda: [*variables, *self.base.written])
        branching.when(state.pace.phase == 2, second, lambda: [*variables, *successor.written])

    def _measure(self, loss: Tensor, grads: Sequence, variables: Sequence, sample: Tensor) -> dict:
        """The `Signals` that these settings need."""
        found = {
            "loss": runtime.checked_loss(loss, grads, self.dtype),
            "rate": self.owner.learning_rate,
        }
        by_weight = {
            id(v): grad for v, grad in zip(variables, grads, strict=True) if grad is not None
        }

        def own_grads(weights: Sequence[keras.Variable]) -> list[Tensor]:
            zeros = partial(ops.zeros, dtype="float32")
            own = (by_weight[id(w)] if id(w) in by_weight else zeros(w.shape) for w in weights)
            return [runtime.dense(grad, "float32") for grad in own]

        if self.spare:
            left = self.left.value
            found["moved"], found["replaced"] = left[0], self.spare.is_replaced(sample, left[1:])
            if self.settings.gain:
                gradient = runtime.small_sum(self.spare.sample(own_grads(self.spare.gauged)))
                gradient = gradient / (self.owner.loss_scale_factor or 1)
                found["size"], found["gradient"] = self.spare.size(sample), self.spare.rms(gradient)
                if self.settings.steps == "plain":
                    found["pull"] = self.spare.squared_norm(gradient)
            if self.settings.climbs:
                slope = self.spare.slope(self._climbers, own_grads(self._climbers))
                found["slope"] = runtime.small_sum(slope) / runtime.replicas()
        return {name: runtime.dense(value, self.dtype) for name, value in found.items()}

    def _own_rate(self, clock: Clock) -> Tensor:
        rate = self.successor and self.successor.own_rate
        if not callable(rate):
            return rate
        step = ops.convert_to_tensor(scalars.maximum(clock.now - clock.switch, 0))
        return branching.fetch(ops.cast(rate(step), self.dtype))[0]

    def _move(self, moves: Moves) -> None:
        def forget() -> None:
            for delegate in self.delegates:
                delegate.forget()
            # Weights that blew up would otherwise live on in Keras's own average.
            for ema, weight in self._emas():
                ema.assign(runtime.read(weight))

        if spare := self.spare:
            action = partial(spare.move, moves.resume, moves.keep, moves.restore)
            if branching.can_branch():
                branching.when(
                    moves.keep | moves.restore, action, lambda: spare.weights + spare.copies
                )
            else:
                action()
            branching.when(moves.forget, forget, self._forgettable)

    def _emas(self) -> list[tuple[keras.Variable, keras.Variable]]:
        pairs = zip(keras_private.moving_averages(self.owner), self.weights, strict=False)
        return [(ema, weight) for ema, weight in pairs if ema is not None]

    def _forgettable(self) -> list[keras.Variable]:
        return [
            *(slot for d in self.delegates for slot in d.slots),
            *(ema for ema, _ in self._emas()),
        ]

    def _movable(self) -> list[keras.Variable]:
        if not (self.spare and branching.can_branch()):
            return []  # `review` masks its own moves
        return [*self.spare.weights, *self.spare.copies, *self._forgettable()]

    def _updatable(self) -> list[keras.Variable]:
        idle = {id(v) for d in self.delegates for v in d.optimizer.variables}
        own = (variable for variable in self.owner.variables if id(variable) not in idle)
        return [*self.weights, *own, *(v for d in self.delegates for v in d.written)]

    def _add(self, values: Any, dtype: str, name: str) -> keras.Variable:
        def initializer(shape: tuple[int], dtype: str) -> Tensor:
            return ops.convert_to_tensor(np.array(values, dtype), dtype)

        return self.owner.add_variable((len(values),), initializer, dtype, name=name)

    # The rest runs on the host, between steps.

    def host_state(self) -> State:
        return State.of(self.state.numpy())

    def host_clock(self) -> Clock:
        return Clock(*self.clock.numpy().tolist())

    def inspect(self) -> None:
        """Look at the weights that training starts from."""
        if isinstance(self.base.optimizer, RelativeMuon):
            flags = self.base.optimizer.inspect(self.weights)
        else:
            flags = kinds.trained(self.weights, kinds.roles(self.weights))
        self.trained.assign(np.array(flags, "float32"))
        self._inspected = self.spare.host_marks() if self.spare else None
        if kinds.is_batch_normalized(self.weights):
            self.limit_lag(average.NORMALIZED_LAG)
        self.find_climbers()

    def catch_up(self) -> None:
        """Look again at weights that were set after the build, as `evaluate` may have caused it."""
        if self._begun or not self.spare or self._inspected is None:
            return
        needed = [self.clock, *self.spare.weights]
        if any(keras_private.is_purged(v) or runtime.is_traced(v) for v in needed):
            return
        with runtime.eagerly():
            self._begun = self.host_clock().now > 0
            if not self._begun and self.spare.host_is_replaced(self._inspected):
                self.inspect()

    def after_load(self) -> None:
        """A file from before any step holds nothing of the run that may have come between."""
        if self.spare and not self.host_clock().now:
            for delegate in self.delegates:
                delegate.forget()
            self.inspect()
            self._begun = False  # some layers are loaded after their optimizer

    def find_climbers(self) -> None:
        """Choose the trained weights whose slope sets their share."""
        if self.spare:
            averaged = set(map(id, self.spare.weights))
            pairs = zip(self.weights, kinds.roles(self.weights), self.trained.numpy(), strict=True)
            trained = [
                (weight, role) for weight, role, flag in pairs if flag and id(weight) in averaged
            ]
            kernels = [weight for weight, role in trained if role in ("kernel", "output")]
            self._climbers = kernels or [weight for weight, _ in trained]
            # A base with one rate serves most of the weights.
            least = sum(math.prod(w.shape) for w in self.weights) / 2 if self.settings.gain else 0
            climbs = sum(math.prod(weight.shape) for weight, _ in trained) > least
            self.settings = dataclasses.replace(self.settings, climbs=climbs)

    def plan(self, clock: Clock, restart: bool) -> None:
        """Set T1 and T. With `restart`, phase one's mean and the average begin anew."""
        self.clock.assign(np.array(clock, self.clock.dtype))
        if restart:
            state = self.host_state()
            self._store(
                pace=pace.restart_mean(state.pace), average=average.restart(state.average, np.True_)
            )

    def limit_lag(self, updates: float) -> None:
        self._store(average=average.limit_lag(self.host_state().average, updates))

    def show(self, shown: bool) -> None:
        """Put the average in the model, or the newest weights back, unless others have been set."""
        kept = self.host_state().average
        if (
            not self.spare
            or self.owner.use_ema
            or bool(kept.shown) == shown
            or shown
            and not kept.count
        ):
            return
        left = self.left.numpy()
        if not self.spare.host_is_replaced(left[1:]):
            self.spare.show() if shown else self.spare.resume()
            self.left.assign(np.append(left[0], self.spare.host_marks()))
            self._store(average=average.show(kept, shown))

    def end_fit(self) -> None:
        state = self.host_state()
        if state.average.this_fit >= average.SHORTEST_FIT or state.guard.streak:
            self.show(True)
        self._store(average=average.end_fit(self.host_state().average))

    def _store(self, **records: Any) -> None:
        self.state.assign(np.array(self.host_state()._replace(**records).vector(), self.dtype))
