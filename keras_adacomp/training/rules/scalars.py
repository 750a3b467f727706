"""The operations that the rules use, for a backend's tensors and for NumPy's scalars alike.

An eager step runs its rules on the host, where an operation takes a microsecond. Through
`keras.ops` it would take ten, and on a GPU a kernel launch too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

Tensor = Any


def on_host(*values: Any) -> bool:
    """Whether any of these is NumPy's. The others may be Python numbers."""
    return any(isinstance(value, (np.generic, np.ndarray)) for value in values)


def _either(name: str) -> Callable[..., Tensor]:
    host, device = getattr(np, name), getattr(ops, name)
    return lambda *values: (host if on_host(*values) else device)(*values)


arctan, exp, floor, log = map(_either, ("arctan", "exp", "floor", "log"))
sin, sqrt, isfinite, isnan = map(_either, ("sin", "sqrt", "isfinite", "isnan"))
clip, maximum, minimum, where = map(_either, ("clip", "maximum", "minimum", "where"))


def like(value: Any, other: Tensor) -> Tensor:
    """A number, a flag or a tensor, in the type of `other`."""
    return np.asarray(value, other.dtype) if on_host(other) else ops.cast(value, other.dtype)


def select(flag: Tensor, chosen: Any, otherwise: Tensor) -> Tensor:
    """`chosen` if `flag` holds, in the type of `otherwise`."""
    return otherwise if chosen is otherwise else where(flag, like(chosen, otherwise), otherwise)


def changed[Record](record: Record, flag: Tensor, **fields: Tensor) -> Record:
    """A named tuple, with the fields changed only if `flag` holds."""
    old: Any = record
    return old._replace(**{k: select(flag, value, getattr(old, k)) for k, value in fields.items()})


def unstack(vector: Tensor) -> Sequence[Tensor]:
    """The elements of a vector."""
    return vector if on_host(vector) else ops.unstack(vector)


def stack(elements: Sequence[Tensor]) -> Tensor:
    """A vector of scalars of one type."""
    if on_host(*elements):
        return np.array(elements)
    if keras.backend.backend() != "jax":
        return ops.stack(list(elements))
    # XLA fuses these into one kernel. For `stack` it compiles one for each element.
    places = ops.arange(len(elements))
    vector = ops.zeros(len(elements), elements[0].dtype)
    for place, element in enumerate(elements):
        vector = ops.where(places == place, element, vector)
    return vector
