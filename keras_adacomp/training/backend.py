"""The few things that `keras.ops` cannot say in one way for every backend."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

Tensor = Any

NAME = keras.backend.backend()
if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "jax":
    import jax
elif NAME == "torch":
    import torch

# The few functions that run at every step. `keras.ops` would cost an eager step more in checks
# than in work, and torch's own have the same names and arguments.
lean = torch if NAME == "torch" else ops


def can_branch() -> bool:
    """Whether to branch on a flag, and not to compute both outcomes and select one.

    A branch saves work, but in a step compiled for an accelerator it makes the host wait for
    the flag, and replicas cannot meet inside one.
    """
    if NAME == "tensorflow":
        return not (tf.distribute.has_strategy() or tf.config.get_visible_devices("GPU"))
    if NAME == "jax":
        return jax.default_backend() == "cpu"
    return not torch.compiler.is_compiling()


def select(flag: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """`chosen`, which may be a number or a flag, if `flag` holds, in the type of `otherwise`."""
    if NAME != "torch":
        chosen = ops.cast(chosen, otherwise.dtype)
    return lean.where(flag, chosen, otherwise)


def choose(flag: Tensor, compute: Callable[[], list], otherwise: list) -> list:
    """The tensors from `compute` if `flag` holds, and those of `otherwise` if not."""
    if not can_branch():
        return [select(flag, new, old) for new, old in zip(compute(), otherwise, strict=True)]
    if NAME == "torch" or NAME == "jax" and not isinstance(flag, jax.core.Tracer):
        return compute() if flag else otherwise
    return ops.cond(flag, compute, lambda: otherwise)


def when(flag: Tensor, action: Callable[[], Any], written: Callable[[], Sequence]) -> None:
    """Run `action` if `flag` holds. `written` lists every variable that it may assign."""

    def act() -> list:
        action()
        return []

    if NAME != "jax" and can_branch():
        choose(flag, act, [])
        return
    # JAX's branches may have no side effects, so there the outcome is assigned afterwards.
    variables = written()
    before = [read(variable) for variable in variables]
    after = choose(flag, lambda: act() + [read(variable) for variable in variables], before)
    for variable, value in zip(variables, after, strict=True):
        variable.assign(value)


def read(variable: Any) -> Tensor:
    """A variable's value, which a later assignment will not change."""
    if NAME == "torch":
        return variable.value.detach().clone()
    return tf.convert_to_tensor(variable) if NAME == "tensorflow" else variable.value


def unstack(variable: keras.Variable) -> Sequence[Tensor]:
    """The elements of a vector."""
    return read(variable).unbind() if NAME == "torch" else ops.unstack(read(variable))


def stack(scalars: Sequence[Tensor]) -> Tensor:
    """A vector of scalars of one type, which `ops.stack` would check one by one."""
    return torch.stack(scalars) if NAME == "torch" else ops.stack(list(scalars))


def checked_loss(loss: Tensor, grads: Sequence[Tensor]) -> Tensor:
    """The loss of the global batch, or NaN if it or a gradient on any replica is not finite.

    One scalar crosses the replicas. Gradients too large to square count as not finite, since
    they would leave an adaptive optimizer's state infinite.
    """
    size = norm([grad for grad in grads if grad is not None], loss.dtype)
    loss = lean.where(abs(loss + size) < math.inf, loss, loss * math.nan)
    if NAME == "tensorflow" and tf.distribute.has_strategy():
        # Keras has already divided each replica's loss by their number.
        return tf.distribute.get_replica_context().all_reduce("SUM", loss)
    if NAME == "torch" and torch.distributed.is_initialized():
        torch.distributed.all_reduce(loss)
        return loss / torch.distributed.get_world_size()
    return loss


def norm(tensors: Sequence[Tensor], dtype: Any) -> Tensor:
    """The norm of dense or sparse tensors taken together, in as few operations as may be."""
    if NAME == "tensorflow":
        values = [t.values if isinstance(t, tf.IndexedSlices) else t for t in tensors]
        return tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(tf.cast(value, dtype)) for value in values]))
    if NAME == "torch":
        # Private, but one call for all the tensors; torch's own gradient clipping relies on it.
        return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors))).to(dtype)
    values = [t.data if hasattr(t, "indices") else t for t in tensors]
    return sum((value.astype(dtype) ** 2).sum() for value in values) ** 0.5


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
