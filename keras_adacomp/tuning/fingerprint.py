"""Describes everything that tracing a model's step could read, apart from variables' values.

Two models with equal fingerprints compile to the same step. A config would not do: it misses a
rate that reaches a closure, a global or an attribute of a subclass.
"""

from __future__ import annotations

import functools
import inspect
import re
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

ATOMS = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, slice, range)
LIBRARIES = {"keras", "tensorflow", "jax", "numpy", *sys.stdlib_module_names}
# Keras's bookkeeping: tables keyed by `id`, seeds already spent, and what `fit` leaves behind. If
# Keras renames one, fingerprints stop matching, which costs time but is safe.
BOOKKEEPING = {
    "_tracker",
    "_distribution_strategy",
    "_nodes",
    "_trainable_variables_indices",
    "_weight_decay_by_var_key",
    "_initial_seed",
    "history",
    "stop_training",
    "stop_evaluating",
    "train_function",
    "test_function",
    "_eval_epoch_iterator",
    "_jax_state",
    "_jax_state_synced",
}
# The attributes of Keras's own schedules that hold a rate.
SCHEDULE_RATES = ("initial_learning_rate", "warmup_target", "end_learning_rate")


class Opaque(Exception):
    """Something that cannot be compared, so that nothing can be proved."""


@dataclass
class Fingerprint:
    """`variables` and `rates` line up with those of any model with the same `tokens`."""

    tokens: list[Any] = field(default_factory=list)
    variables: list[keras.Variable] = field(default_factory=list)
    rates: list[tuple[Any, str]] = field(default_factory=list)  # a schedule and its attribute


def fingerprint(model: keras.Model) -> Fingerprint | None:
    """Returns `None` for a model that holds something opaque."""
    found, stack = Fingerprint(), [model]
    seen: dict[int, tuple[int, Any]] = {}  # holds each object, so that no id is used twice
    try:
        while stack:
            item = stack.pop()
            if isinstance(item, ATOMS) or item is Ellipsis:
                found.tokens.append((type(item), repr(item)))
            elif id(item) in seen and not isinstance(item, tuple):
                found.tokens.append(seen[id(item)][0])
            else:
                seen[id(item)] = len(found.tokens), item
                parts = list(_parts(item, found))
                found.tokens.append((type(item), len(parts)))
                stack.extend(parts)
    except Opaque:
        return None
    return found


def _is_library(thing: Any) -> bool:
    module = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None)
    return (module or "").partition(".")[0] in LIBRARIES


def _parts(item: Any, found: Fingerprint) -> Iterator[Any]:
    if isinstance(item, keras.Variable):
        found.variables.append(item)
        yield from (item.path, item.shape, item.dtype, item.trainable)
        yield from (item.regularizer, item.constraint, item.overwrite_with_gradient)
    elif isinstance(item, dict):
        yield from (part for pair in item.items() for part in pair)
    elif isinstance(item, list | tuple):
        yield from item
    elif isinstance(item, set | frozenset):
        yield from sorted(item, key=repr)
    elif isinstance(item, np.ndarray) or keras.ops.is_tensor(item):
        array = keras.ops.convert_to_numpy(item)
        yield from (array.shape, array.dtype, hash(array.tobytes()))
    elif isinstance(item, types.MethodType):
        yield from (item.__func__, item.__self__)
    elif isinstance(item, functools.partial):
        yield from (item.func, item.args, item.keywords)
    elif isinstance(item, types.FunctionType):
        yield from _function_parts(item, found)
    elif isinstance(item, type | types.ModuleType | types.BuiltinFunctionType):
        found.tokens.append(item)
        if isinstance(item, type) and not _is_library(item):
            yield from item.__bases__
            yield {k: v for k, v in vars(item).items() if not _is_python_internal(k, v)}
        elif not _is_library(item):
            raise Opaque
    elif isinstance(item, property):
        yield item.fget
    elif isinstance(item, classmethod | staticmethod):
        yield item.__func__
    elif isinstance(item, re.Pattern):
        yield item.pattern
    elif isinstance(item, inspect.Signature):
        yield tuple(item.parameters)
    else:
        yield from _object_parts(item, found)


def _is_python_internal(name: str, value: Any) -> bool:
    return name.startswith(("__", "_abc_")) and not isinstance(value, types.FunctionType)


def _function_parts(function: types.FunctionType, found: Fingerprint) -> Iterator[Any]:
    found.tokens.append(function.__code__)
    yield from (function.__defaults__, function.__kwdefaults__)
    try:
        yield [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError as error:  # a cell that is still empty
        raise Opaque from error
    # `functools.wraps` copies `__module__`, so the globals say where a function is really from.
    if function.__globals__.get("__name__", "").partition(".")[0] not in LIBRARIES:
        yield vars(function)
        yield [function.__globals__.get(name) for name in _names(function.__code__)]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_bookkeeping(name: str) -> bool:
    return name in BOOKKEEPING or name.startswith("_self_")  # TensorFlow's checkpoint tracking


def _object_parts(item: Any, found: Fingerprint) -> Iterator[Any]:
    kind = type(item)
    from_keras = kind.__module__.startswith("keras.")
    # Another optimizer may keep Python state, or rewire the model as it trains.
    if not hasattr(item, "__dict__") or (isinstance(item, keras.Optimizer) and not from_keras):
        raise Opaque
    yield kind
    state = dict(vars(item))
    if any(base.__module__.startswith("keras.") for base in kind.__mro__):
        state = {name: value for name, value in state.items() if not _is_bookkeeping(name)}
    if from_keras and isinstance(item, keras.Initializer):
        state.pop("seed", None)
        state.pop("_init_seed", None)
    if from_keras and isinstance(item, keras.optimizers.schedules.LearningRateSchedule):
        for name in SCHEDULE_RATES:
            if isinstance(state.get(name), float):
                found.rates.append((item, name))
                del state[name]
    yield dict(sorted(state.items()))
