"""The few things that `keras.ops` cannot say in one way for every backend."""

import contextlib
import functools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import keras
from keras import ops

from keras_adacomp.training.scalars import Tensor

NAME = keras.backend.backend()
if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "jax":
    import jax
elif NAME == "torch":
    import torch

Method = TypeVar("Method", bound=Callable)

# Tensors up to this size are joined before a sum, since an operation costs more than their copy.
SMALL = 4096


def read(variable: Any) -> Tensor:
    """A variable's value, which a later assignment or donation will not change."""
    if NAME == "torch":
        return variable.value.detach().clone()
    if NAME == "tensorflow":
        return tf.convert_to_tensor(variable.value)
    value = variable.value
    return value if isinstance(value, jax.core.Tracer) else value.copy()


def checked_loss(loss: Tensor, grads: Sequence[Tensor]) -> Tensor:
    """The loss of the global batch, or NaN if it or a gradient on any replica is not finite.

    One scalar crosses the replicas. Gradients too large to square count as not finite, since
    they would leave an adaptive optimizer's state infinite.
    """
    size = squares(joined([grad for grad in grads if grad is not None]), loss.dtype)
    # `keras.ops` would cost an eager step more in checks than in work.
    where = torch.where if NAME == "torch" else ops.where
    loss = where(abs(loss + size) < math.inf, loss, math.nan)
    if NAME == "tensorflow" and tf.distribute.has_strategy():
        # Keras has already divided each replica's loss by their number.
        return tf.distribute.get_replica_context().all_reduce("SUM", loss)
    if NAME == "torch" and torch.distributed.is_initialized():
        torch.distributed.all_reduce(loss)
        return loss / torch.distributed.get_world_size()
    return loss


def joined(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The values of dense or sparse tensors, in as few dense ones as is worth it.

    Two lists with the same shapes and types are joined alike.
    """
    if NAME == "torch":
        return list(tensors)  # `squares` takes them all in one call
    large, small = [], defaultdict(list)
    for tensor in tensors:
        if hasattr(tensor, "indices"):
            large.append(tensor.values if NAME == "tensorflow" else tensor.data)
            continue
        tensor = ops.convert_to_tensor(tensor)
        size = tensor.size if NAME == "jax" else tensor.shape.num_elements()
        if size is None or not 1 < size <= SMALL:
            large.append(tensor)
        else:
            # A reshape is free in XLA, but in TensorFlow's graph it costs as much as the sum.
            tensor = tensor.ravel() if NAME == "jax" else tensor
            small[tensor.dtype, *tensor.shape[1:]].append(tensor)
    return large + [ops.concatenate(group) for group in small.values()]


def squares(tensors: Sequence[Tensor], dtype: Any) -> Tensor:
    """The sum of the squares of all their elements."""
    if NAME == "tensorflow":
        return 2 * tf.add_n([tf.nn.l2_loss(tf.cast(tensor, dtype)) for tensor in tensors])
    if NAME == "torch":
        # Private, but one call for all the tensors; torch's own gradient clipping relies on it.
        return torch.stack(torch._foreach_norm(tensors)).to(dtype).square().sum()
    return sum((tensor.astype(dtype) ** 2).sum() for tensor in tensors)


class Traces:
    """TensorFlow traces a step twice if it makes variables. This reuses the optimizer's part."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, ...], Callable] = {}

    def step(self, function: Callable, variables: Sequence | None, grown: bool) -> Callable:
        """`function`, bound to `variables`. `grown` is whether this trace has made variables."""
        bound = functools.partial(function, variables=variables)
        if NAME != "tensorflow" or tf.executing_eagerly() or tf.distribute.has_strategy():
            return bound
        key = tuple(map(id, variables or ()))
        if grown:
            self._kept[key] = tf.function(lambda *tensors: bound(*tensors), autograph=False)
            return self._kept[key]
        # Used once only, as a later trace may be meant to pick up a change of settings.
        return self._kept.pop(key, bound)


def as_written(method: Method) -> Method:
    """Keep AutoGraph, which is slow, from rewriting a method in a user's `tf.function`."""
    return tf.autograph.experimental.do_not_convert(method) if NAME == "tensorflow" else method


def replica() -> int:
    """A key for the running replica. `tf.distribute` runs each in a thread of its own."""
    return threading.get_ident() if NAME == "tensorflow" else 0


def eagerly() -> contextlib.AbstractContextManager:
    """A scope in which variables can be read, although TensorFlow builds while it traces."""
    return tf.init_scope() if NAME == "tensorflow" else contextlib.nullcontext()


def without_gradients() -> contextlib.AbstractContextManager:
    """A scope in which torch does not record operations on the weights."""
    return torch.no_grad() if NAME == "torch" else contextlib.nullcontext()


def scope_of(model: keras.Model) -> contextlib.AbstractContextManager:
    """The scope in which to make variables that go with this model's."""
    return model.distribute_strategy.scope() if NAME == "tensorflow" else contextlib.nullcontext()


def retrace(model: keras.Model) -> None:
    """Make the next training step see changes that are not in variables."""
    # JAX finds its old trace again unless the function is a new object.
    model.train_step = functools.partial(model.train_step)
    model.make_train_function(force=True)


def is_purged(variable: keras.Variable) -> bool:
    """Whether JAX's `fit` took this variable's value for a step that never gave it back."""
    return variable._value is None  # private: nothing public tells
