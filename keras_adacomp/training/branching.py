"""Rare work in a step: behind a branch where that is cheap, and masked where it is not."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_adacomp.training.rules import scalars
from keras_adacomp.training.rules.scalars import Tensor
from keras_adacomp.training.runtime import NAME, read

if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "jax":
    import jax
elif NAME == "torch":
    import torch


def can_branch() -> bool:
    """Whether to branch on a flag, and not to compute both outcomes and select one.

    A branch saves work, but in a step compiled for an accelerator it makes the host wait for
    the flag. In TensorFlow a branch cannot span devices, and replicas cannot meet inside one.
    """
    if NAME == "tensorflow":
        return not tf.distribute.has_strategy() and len(tf.config.list_logical_devices()) == 1
    if NAME == "jax":
        return jax.default_backend() == "cpu"
    return not _is_torch_compiling()


def _is_torch_compiling() -> bool:
    return NAME == "torch" and torch.compiler.is_compiling()


def fetch(*sources: Tensor | keras.Variable) -> list[Tensor]:
    """The values that rules start from: on the host, if the step is eager and can branch."""
    values = [source.value if isinstance(source, keras.Variable) else source for source in sources]
    if NAME == "tensorflow":
        eager = tf.executing_eagerly()
    else:
        eager = NAME == "torch" or not any(isinstance(v, jax.core.Tracer) for v in values)
    if eager and can_branch():
        return [np.array(v.numpy(force=True) if NAME == "torch" else v) for v in values]
    return [read(source) if isinstance(source, keras.Variable) else source for source in sources]


def evaluate(rule: Callable, *values: Any) -> Any:
    """Call a rule. NumPy must not warn of the outcomes that it computes and then discards."""
    with contextlib.nullcontext() if _is_torch_compiling() else np.errstate(all="ignore"):
        return rule(*values)


def _choose(flag: Tensor, compute: Callable[[], list], otherwise: list) -> list:
    """The tensors from `compute` if `flag` holds, and those of `otherwise` if not."""
    if scalars.on_host(flag):
        return compute() if flag else otherwise
    if not can_branch():
        pairs = zip(compute(), otherwise, strict=True)
        return [scalars.select(flag, new, old) for new, old in pairs]
    if NAME != "tensorflow":
        return ops.cond(flag, compute, lambda: otherwise)
    executor = tf.experimental.function_executor_type

    def branch() -> list:
        # A user's `tf.function` in here would inherit the type below, and hang or fail under it.
        with executor(""):
            return compute()

    # With this type TensorFlow keeps a branch as one operation, and not a switch for each input.
    with executor("SINGLE_THREADED_EXECUTOR"):
        return ops.cond(flag, branch, lambda: otherwise)


class _Masked(keras.StatelessScope):
    """Masks each assignment as it is made, so that nothing later needs a variable's old value.

    XLA can then update in place, where one mask at the end has it copy every variable first.
    """

    def __init__(self, flag: Tensor) -> None:
        super().__init__(initialize_variables=False)
        self.flag = flag
        self.assigned: dict[int, keras.Variable] = {}

    def get_current_value(self, variable: keras.Variable) -> Tensor | None:
        if id(variable) in self.assigned or self.original_scope is None:
            return super().get_current_value(variable)
        return self.original_scope.get_current_value(variable)

    def add_update(self, update: tuple[keras.Variable, Tensor]) -> None:
        variable, value = update
        super().add_update((variable, scalars.select(self.flag, value, variable.value)))
        self.assigned[id(variable)] = variable


def when(
    flag: Tensor,
    action: Callable[[], list | None],
    written: Callable[[], Sequence[keras.Variable]],
    otherwise: Sequence[Tensor] = (),
) -> list:
    """Run `action` if `flag` holds, and give its tensors or else those of `otherwise`.

    `written` lists all the variables that it assigns.
    """

    def act() -> list:
        return action() or []

    if scalars.on_host(flag) or NAME != "jax" and can_branch():
        return _choose(flag, act, [*otherwise])
    if NAME == "jax" and not can_branch() and not otherwise:
        with _Masked(flag) as scope:
            action()
        for variable in scope.assigned.values():
            variable.assign(scope.state_mapping[id(variable)])
        return []
    # Under a JAX trace or a mask no assignment is conditional, so the outcome is assigned after.
    variables = written()

    def outcome() -> list:
        return [*act(), *map(read, variables)]

    def assign(values: list) -> list:
        for variable, value in zip(variables, values[len(otherwise) :], strict=True):
            variable.assign(value)
        return values[: len(otherwise)]

    def turn(carried: tuple) -> tuple:
        assign(carried[1])
        return False, outcome()

    before = [*otherwise, *map(read, variables)]
    if not can_branch():
        return assign(_choose(flag, outcome, before))
    # XLA runs a loop in place, where it may copy every weight through a branch that is not taken.
    return assign(jax.lax.while_loop(lambda carried: carried[0], turn, (flag, before))[1])
