"""Checks of what users give to `Adacomp`."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_adacomp.training import kinds
from keras_adacomp.training.rules import equation


def check_equation(beta: Any, min_delta: Any) -> None:
    """Raise unless Equation 9 is safe with these constants."""
    if not (_is_number(beta) and equation.LOWEST_BETA < beta <= equation.HIGHEST_BETA):
        raise ValueError(
            "`beta` must be above 0.55, below which Equation 9 can make the rate negative, "
            f"and at most 5. Received: {beta!r}. Use the default, 5, if unsure."
        )
    if not (_is_number(min_delta) and 0 <= min_delta < math.inf):
        raise ValueError(
            f"`min_delta` must be finite and at least 0. Received: {min_delta!r}. "
            "Use the default, 1e-5, if unsure."
        )


def check_restorable(base: keras.Optimizer) -> None:
    """Raise unless weights that are put back stay put."""
    if {"Ftrl", "ScheduleFreeAdamW"} & {kind.__name__ for kind in type(base).__mro__}:
        raise ValueError(
            f"{type(base).__name__} derives the weights from its own state, so Adacomp "
            "cannot average them or put them back. Choose another `base`, or `calibrate=False`."
        )


def check_fractions(**values: Any) -> None:
    for name, value in values.items():
        if not (_is_number(value) and 0 <= value <= 1) or (name, value) == ("momentum", 1):
            raise ValueError(
                f"`{name}` must be from 0 to 1, and a momentum below 1. Received: {value!r}. "
                "Leave it out if unsure."
            )


def check_patterns(**values: Any) -> None:
    for name, value in values.items():
        listed = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
        if value is not None and not listed:
            raise ValueError(
                f"`{name}` must be None or a list of patterns for the variables' paths, such as "
                f'["head"]. Received: {value!r}.'
            )


def check_found(patterns: Sequence[str], variables: Sequence) -> None:
    for pattern in patterns:
        if not any(kinds.matches(variable, [pattern]) for variable in variables):
            raise ValueError(
                f"No trainable variable's path matches {pattern!r}. The last ones are "
                f"{[kinds.path(variable) for variable in variables[-6:]]}."
            )


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def checked_rate(rate: Any) -> float:
    """The rate as a float, if it is one that Adacomp can start from."""
    if callable(rate):
        raise ValueError(
            "Adacomp sets the rate itself, so it takes no schedule as a `learning_rate`, its own "
            "or its base's. Decay the rate with `TwoPhase(schedule=...)`, or give the schedule "
            "to `TwoPhase(optimizer=...)`."
        )
    if ops.is_tensor(rate) or isinstance(rate, np.ndarray | keras.Variable):
        rate = ops.convert_to_numpy(rate).item()
    if not (_is_number(rate) and equation.LOWEST_RATE / 2 <= rate <= equation.HIGHEST_RATE * 2):
        raise ValueError(
            f"`learning_rate` must be a positive number, from 1e-30 to 1e30. Received: {rate!r}. "
            "Leave it out to have Adacomp choose one."
        )
    return float(rate)
