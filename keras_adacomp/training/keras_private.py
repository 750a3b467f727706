"""Every private name of Keras that we call. Two classes also override `_backend_update_step`."""

import functools
import inspect
import traceback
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


def caller[Kind](kind: type[Kind], method: str | None = None) -> Kind | None:
    """The nearest one on the stack that is running this method, or any."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if method in (None, frame.f_code.co_name):
            found = frame.f_locals.get("self")
            if isinstance(found, kind):
                return found
    return None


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


def on_validation(model: keras.Model, hook: Callable[[keras.Model, int | None], None]) -> None:
    """From now on, give `hook` the model and an epoch's steps whenever `fit` is to validate."""
    usual = model.evaluate

    @functools.wraps(usual)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("_use_cached_eval_dataset"):
            hook(model, kwargs["callbacks"].params.get("steps"))
        return usual(*args, **kwargs)

    if getattr(usual, "hook", None) is not hook:
        evaluate.hook = hook  # type: ignore[attr-defined]
        vars(model)["evaluate"] = evaluate
