"""The few things that `keras.ops` cannot say in one way for every backend."""

import contextlib
import functools
import math
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_adacomp.training.rules.scalars import Tensor

NAME = keras.backend.backend()
if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "jax":
    import jax
elif NAME == "torch":
    import torch


def read(variable: Any) -> Tensor:
    """A variable's value, which a later assignment or donation will not change."""
    if NAME == "torch":
        return variable.value.detach().clone()
    if NAME == "tensorflow":
        return tf.convert_to_tensor(variable.value)
    value = variable.value
    return value if isinstance(value, jax.core.Tracer) else value.copy()


def is_traced(variable: keras.Variable) -> bool:
    """Whether a trace hides this variable's value, even under `eagerly`."""
    if NAME == "torch":
        return torch.compiler.is_compiling()
    return NAME == "jax" and isinstance(variable.value, jax.core.Tracer)


def host(variable: Any) -> np.ndarray:
    """A copy of a variable's value, in its widened type. Call it under `eagerly`."""
    if NAME == "tensorflow" and not variable.value.is_initialized():
        # Made in the trace of a model's first step, so it is fresh, whatever it will hold.
        return np.zeros(variable.shape, widened(variable))
    return np.array(variable.numpy(), widened(variable))


def dense(value: Any, dtype: str) -> Tensor:
    """A variable or a gradient, sparse or not, as a plain tensor of this type."""
    if NAME == "torch":
        return (value.value if isinstance(value, keras.Variable) else value).to(
            getattr(torch, dtype)
        )
    if NAME == "tensorflow":
        return tf.cast(tf.convert_to_tensor(value), dtype)
    return ops.convert_to_tensor(value, sparse=False).astype(dtype)


def constant(values: Sequence[float], dtype: str) -> Tensor:
    """A vector. Keras would check each element of a list, and an array breaks torch's graph."""
    if NAME == "torch":
        return ops.convert_to_tensor(torch.tensor([*values], dtype=getattr(torch, dtype)), dtype)
    return ops.convert_to_tensor(np.array(values, dtype), dtype)


def squares(tensors: Sequence[Tensor], dtype: str) -> Tensor:
    """The sum of the squares of each one's elements, as a vector."""
    if NAME == "torch":
        # Private, but one call for all the tensors; torch's own gradient clipping relies on it.
        return torch.stack(torch._foreach_norm([dense(t, dtype) for t in tensors])).square()
    if NAME == "tensorflow":
        values = (t.values if isinstance(t, tf.IndexedSlices) else t for t in tensors)
        return 2 * tf.stack([tf.nn.l2_loss(dense(value, dtype)) for value in values])
    return ops.stack([(dense(tensor, dtype) ** 2).sum() for tensor in tensors])


def block_sums(variables: Sequence[Any], shapes: Sequence[tuple[int, int]]) -> Tensor:
    """The sums of the rows of each variable in its given shape, as one vector of float32."""
    own, pairs = torch if NAME == "torch" else ops, zip(variables, shapes, strict=True)
    return own.concatenate([own.sum(own.reshape(dense(v, "float32"), s), 1) for v, s in pairs])


def strided(values: Sequence[Any], strides: Sequence[int]) -> Tensor:
    """Every so many elements of each variable or tensor, as one vector of float32."""
    reshape, join = (
        (torch.reshape, torch.cat) if NAME == "torch" else (ops.reshape, ops.concatenate)
    )
    pairs = zip(values, strides, strict=False)
    found = join([reshape(dense(value, "float32"), (-1,))[::stride] for value, stride in pairs])
    # XLA would sample again where this is used, and copy all the weights to keep the old ones.
    return jax.lax.optimization_barrier(found) if NAME == "jax" else found


def checked_loss(loss: Tensor, grads: Sequence[Tensor], dtype: str) -> Tensor:
    """The loss of the global batch, or NaN if it or a gradient on any replica is not finite.

    Gradients too large to square count as not finite, since they would leave an adaptive
    optimizer's state infinite.
    """
    size = ops.sum(squares([grad for grad in grads if grad is not None], dtype))
    # `keras.ops` would cost an eager step more in checks than in work.
    where = torch.where if NAME == "torch" else ops.where
    loss = where(abs(loss + size) < math.inf, loss, math.nan)
    if NAME == "torch" and torch.distributed.is_initialized():
        torch.distributed.all_reduce(loss)
        return loss / torch.distributed.get_world_size()
    return small_sum(loss)  # Keras has already divided each replica's loss by their number


def summed(tensors: list[Tensor]) -> list[Tensor]:
    """Over the replicas of `tf.distribute`. The other backends hand over gradients that are."""
    if NAME == "tensorflow" and tf.distribute.has_strategy():
        return tf.distribute.get_replica_context().all_reduce("SUM", tensors)
    return tensors


def small_sum(tensor: Tensor) -> Tensor:
    """As `summed`, for one small tensor."""
    if NAME == "tensorflow" and isinstance(
        tf.distribute.get_strategy(), tf.distribute.MirroredStrategy
    ):
        # On CPUs a collective clashes with those of any earlier strategy in the process. Keras
        # asks the same question before it merges.
        merges = not tf.__internal__.distribute.strategy_supports_no_merge_call()
        if merges:
            return tf.distribute.get_replica_context().merge_call(
                lambda strategy, each: tf.add_n(strategy.experimental_local_results(each)),
                (tensor,),
            )
    return summed([tensor])[0]


def replicas() -> int:
    """How many `summed` adds up."""
    return tf.distribute.get_strategy().num_replicas_in_sync if NAME == "tensorflow" else 1


def as_written[Method: Callable](method: Method) -> Method:
    """Keep AutoGraph, which is slow, from rewriting a method in a user's `tf.function`."""
    return tf.autograph.experimental.do_not_convert(method) if NAME == "tensorflow" else method


def traced_once(function: Callable, kept: dict, key: tuple, first: bool) -> Callable:
    """TensorFlow traces a step again if its `first` trace made variables. This reuses that trace.

    Only once, as a later trace may be meant to pick up a change of settings.
    """
    if NAME != "tensorflow" or tf.executing_eagerly() or tf.distribute.has_strategy():
        return function
    if first:
        return kept.setdefault(key, tf.function(lambda *args: function(*args), autograph=False))
    return kept.pop(key, function)


def replica() -> int:
    """The number of the running replica."""
    if NAME == "tensorflow" and (context := tf.distribute.get_replica_context()):
        return int(tf.get_static_value(context.replica_id_in_sync_group))
    return 0


def eagerly() -> contextlib.AbstractContextManager:
    """A scope in which variables can be read, although TensorFlow builds while it traces."""
    return tf.init_scope() if NAME == "tensorflow" else contextlib.nullcontext()


def without_gradients() -> contextlib.AbstractContextManager:
    """A scope in which torch does not record operations on the weights."""
    return torch.no_grad() if NAME == "torch" else contextlib.nullcontext()


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """A scope for making optimizers, whose rate Keras would keep in a 16-bit `floatx`."""
    floatx = keras.config.floatx()
    keras.config.set_floatx("float64" if floatx == "float64" else "float32")
    try:
        yield
    finally:
        keras.config.set_floatx(floatx)


def widened(variable: Any) -> str:
    """The type in which to keep state for this variable: its own, but at least float32."""
    return "float64" if variable.dtype == "float64" else "float32"


def add_slot(optimizer: keras.Optimizer, variable: Any, name: str) -> keras.Variable:
    """Zeros in a variable's shape and its widened type."""
    if variable.dtype == widened(variable):
        return optimizer.add_variable_from_reference(variable, name)
    return optimizer.add_variable(variable.shape, dtype=widened(variable), name=name)


def trackable() -> Any:
    """A holder whose attributes `tf.train.Checkpoint` finds, and Keras's own saving does not."""
    return tf.Module() if NAME == "tensorflow" else types.SimpleNamespace()


def scope_of(model: keras.Model) -> contextlib.AbstractContextManager:
    """The scope in which to make variables that go with this model's."""
    return model.distribute_strategy.scope() if NAME == "tensorflow" else contextlib.nullcontext()


def retrace(model: keras.Model) -> None:
    """Make the next training step see changes that are not in variables."""
    # JAX finds its old trace again unless the function is a new object.
    model.train_step = functools.partial(model.train_step)
    model.make_train_function(force=True)
