"""Lends one trial's compiled step to the next, where it is sure to be the same step.

Every trial still builds its own model, with its own weights. Only tracing and compiling are saved.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras

from .fingerprint import Fingerprint, fingerprint

# The donor stays in memory, which a model that nearly fills its device cannot afford.
MOST_VALUES = 2**26


class _CompiledStep:
    """The step of a donor model, with the rates of its schedule as inputs, not constants."""

    def __init__(self, donor: keras.Model, traced: Fingerprint) -> None:
        self.donor, self.traced = donor, traced
        donor.make_test_function(force=True)
        self.test_function = donor.test_function

    def fits(self, borrower: Fingerprint) -> bool:
        # A new batch shape traces the donor again, so it must not have changed either.
        donor = fingerprint(self.donor)
        return donor is not None and donor.tokens == self.traced.tokens == borrower.tokens

    @contextlib.contextmanager
    def _rates_set_to(self, rates: Any) -> Iterator[None]:
        before = _rates(self.traced)
        try:
            self._set_rates(rates)
            yield
        finally:
            self._set_rates(before)

    def _set_rates(self, rates: Any) -> None:
        for position, (schedule, name) in enumerate(self.traced.rates):
            setattr(schedule, name, rates[position])

    def lend(self, borrower: Fingerprint, cleanup: contextlib.ExitStack) -> Callable[..., Any]:
        """Returns a `train_function` for the borrower, which holds until `cleanup` closes."""
        raise NotImplementedError


def _rates(found: Fingerprint) -> list[float]:
    return [getattr(schedule, name) for schedule, name in found.rates]


class _JaxStep(_CompiledStep):
    """A JAX step takes all variables as arguments, so any model can call it."""

    def __init__(self, donor: keras.Model, traced: Fingerprint) -> None:
        import jax

        super().__init__(donor, traced)

        def step(state: Any, batch: Any, rates: Any) -> Any:
            with self._rates_set_to(rates):
                return donor.train_step(state, batch)

        self.step = jax.jit(step, donate_argnums=0)

    def lend(self, borrower: Fingerprint, cleanup: contextlib.ExitStack) -> Callable[..., Any]:
        rates = keras.ops.convert_to_tensor(_rates(borrower), keras.config.floatx())
        return lambda state, batches: self.step(state, next(batches), rates)


class _TensorFlowStep(_CompiledStep):
    """A graph is tied to the donor's variables, so the borrower moves into them for the run."""

    def __init__(self, donor: keras.Model, traced: Fingerprint) -> None:
        import tensorflow as tf

        super().__init__(donor, traced)
        self.rates = [tf.Variable(0, dtype=keras.config.floatx()) for _ in traced.rates]
        donor.make_train_function(force=True)
        self.step = donor.train_function

    def lend(self, borrower: Fingerprint, cleanup: contextlib.ExitStack) -> Callable[..., Any]:
        for variable, rate in zip(self.rates, _rates(borrower), strict=True):
            variable.assign(rate)
        for guest, host in zip(borrower.variables, self.traced.variables, strict=True):
            if guest is not host:
                cleanup.callback(_move, guest, guest.value)
                _move(guest, host.value)

        def step(batches: Any) -> Any:
            with self._rates_set_to(self.rates):
                return self.step(batches)

        return step


def _move(variable: keras.Variable, storage: Any) -> None:
    """Moves a variable into other storage, whose value waits in the storage that it leaves."""
    displaced = storage.read_value()
    storage.assign(variable.value)
    variable.value.assign(displaced)
    variable._value = storage  # private: Keras has no public way to share storage


class StepReuse(keras.callbacks.Callback):
    """Must follow the user's callbacks, so that it sees the model as they leave it.

    Attributes:
        reused: How many runs have borrowed a step.
    """

    def __init__(self) -> None:
        super().__init__()
        self.reused = 0
        self._compiled: _CompiledStep | None = None
        self._cleanup = contextlib.ExitStack()
        self._values: dict[str, Any] = {}
        self._donor_values: dict[str, Any] = {}

    def __deepcopy__(self, memo: Any) -> StepReuse:
        return self  # it has to outlive a trial

    @contextlib.contextmanager
    def trial(self, values: dict[str, Any]) -> Iterator[None]:
        self._values = {name: v for name, v in values.items() if not name.startswith("tuner/")}
        with self._cleanup:
            yield

    def on_train_begin(self, logs: Any = None) -> None:
        model, backend = self.model, keras.backend.backend()
        if not _takes_stock_steps(model):
            return
        if backend == "jax" and model.jit_compile and keras.distribution.distribution() is None:
            self._attach(model, _JaxStep)
        elif backend == "tensorflow" and _is_on_one_device(model):
            own_step = model.train_function

            def first_step(batches: Iterator[Any]) -> Any:
                batch = next(batches)
                model.train_function = own_step
                # Private: on this backend nothing public makes the metrics' variables in advance.
                model._symbolic_build(data_batch=batch)
                self._attach(model, _TensorFlowStep)
                return model.train_function(iter([batch]))

            model.train_function = first_step

    def on_train_end(self, logs: Any = None) -> None:
        self._cleanup.close()

    def _attach(self, model: keras.Model, kind: type[_CompiledStep]) -> None:
        found = fingerprint(model)
        if found is None or sum(math.prod(v.shape) for v in found.variables) > MOST_VALUES:
            return
        if self._compiled and self._one_value_differs() and self._compiled.fits(found):
            self.reused += 1
        else:
            self._compiled, self._donor_values = kind(model, found), self._values
        model.train_function = self._compiled.lend(found, self._cleanup)
        model.test_function = self._compiled.test_function

        def make_own_step(force: bool = False) -> None:
            if force or model.train_function is None:  # a callback has changed the model
                self._cleanup.close()
                model.make_train_function()

        model.make_train_function = make_own_step
        self._cleanup.callback(_detach, model)

    def _one_value_differs(self) -> bool:
        return len(dict(self._values.items() ^ self._donor_values.items())) <= 1


def _detach(model: keras.Model) -> None:
    del model.make_train_function
    model.train_function = model.test_function = model.predict_function = None


def _takes_stock_steps(model: keras.Model) -> bool:
    return (
        type(model).train_step is keras.Model.train_step
        and not {"train_step", "compute_loss", "make_train_function"} & vars(model).keys()
        and not model.run_eagerly
        and model.steps_per_execution == 1
    )


def _is_on_one_device(model: keras.Model) -> bool:
    import tensorflow as tf

    return model.distribute_strategy is tf.distribute.get_strategy() and (
        not tf.distribute.has_strategy()
    )
