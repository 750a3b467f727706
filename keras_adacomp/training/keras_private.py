"""Every private name of Keras that we call. Two classes also override `_backend_update_step`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras


def apply_unchecked(optimizer: keras.Optimizer, grads: Sequence, variables: Sequence) -> None:
    """Clip, decay and update. `apply` would check and constrain the variables a second time."""
    optimizer._backend_apply_gradients(grads, variables)


def index_of(optimizer: keras.Optimizer, variable: Any) -> int:
    """The variable's place among those that the optimizer was built for."""
    return optimizer._get_variable_index(variable)


def moving_averages(optimizer: keras.Optimizer) -> list[keras.Variable | None]:
    """Those of `use_ema`, one for each weight."""
    return list(optimizer._model_variables_moving_average) if optimizer.use_ema else []


def hide_from_checkpoints(optimizer: keras.Optimizer) -> None:
    """`tf.train.Checkpoint` matches this list by position, which holds only within one format."""
    variables = optimizer._variables
    del optimizer._variables
    object.__setattr__(optimizer, "_variables", variables)


def is_purged(variable: keras.Variable) -> bool:
    """Whether JAX's `fit` holds this variable's value, for a step that has not given it back."""
    return variable._value is None


def all_layers(model: keras.Model) -> list[keras.Layer]:
    """Nested ones included."""
    return model._flatten_layers()


def calling_list() -> keras.callbacks.CallbackList:
    """The list that is calling a callback's hook. Keras gives a callback no other way to it."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), keras.callbacks.CallbackList):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else keras.callbacks.CallbackList()


def start_at(model: keras.Model, epoch: int | None) -> None:
    """From `on_train_begin`, overrule `initial_epoch`. It holds for later fits until it is None."""
    model._initial_epoch = epoch


def before_validation(model: keras.Model, edit: Callable[[dict], dict]) -> None:
    """Have `edit` called on this epoch's training logs, before validation or any callback."""
    usual = type(model)._get_metrics_result_or_logs

    def once(logs: dict) -> dict:
        if "phase" not in logs:  # some callback is evaluating
            return usual(model, logs)
        del model._get_metrics_result_or_logs
        return edit(usual(model, logs))

    model._get_metrics_result_or_logs = once
