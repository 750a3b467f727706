"""Describes a model and the arguments of `fit` in plain values, to see whether they have changed.

Only what two descriptions both have is compared, since each Keras release adds settings.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from ..training import keras_private

# These differ between runs of one script, or do not change what a trial scores.
IGNORED = {"name", "seed", "verbose", "callbacks"}
LONGEST_LIST = 16
SETTINGS = keras.Optimizer | keras.Loss | keras.Regularizer | keras.Initializer


def of_model(model: Any) -> dict[str, Any]:
    if not isinstance(model, keras.Model):
        return {}
    layers = keras_private.all_layers(model)
    found = {"layers": ", ".join(type(layer).__name__ for layer in layers[1:])}
    for number, layer in enumerate(layers):
        path = f"layer {number} ({type(layer).__name__})"
        found.update(_settings(path, layer))
        # A layer that outlives the trials may have no weights until the first has run.
        if layer.weights and not keras_private.all_layers(layer)[1:]:
            found[f"{path} shape"] = str([tuple(weight.shape) for weight in layer.weights])
    for name in "optimizer", "loss":
        found.update(_flat(name, getattr(model, name, None)))
    return found


def _settings(path: str, part: Any) -> Iterator[tuple[str, str]]:
    """Not from `get_config`, which a layer may lack, and which imports TensorFlow."""
    for name in sorted(inspect.signature(type(part).__init__).parameters.keys() - IGNORED):
        if name in vars(part):
            yield from _flat(f"{path} {name}", vars(part)[name])
    if isinstance(part, keras.Optimizer):
        yield f"{path} learning_rate", f"{keras.ops.convert_to_numpy(part.learning_rate):.4g}"


def of_arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    named = {f"argument {n}": value for n, value in enumerate(args, 1)} | dict(kwargs)
    return {key.lstrip(): value for key, value in _flat("", named)}


def _flat(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            if key not in IGNORED:
                yield from _flat(f"{path} {key}", item)
    elif isinstance(value, list | tuple):
        for n, item in enumerate(value if len(value) <= LONGEST_LIST else ()):
            yield from _flat(f"{path}[{n}]", item)
    elif isinstance(value, int | float | None):
        yield path, str(value)
    elif isinstance(value, str):
        yield path, "a path" if "/" in value or "\\" in value else value
    elif hasattr(value, "shape"):
        yield f"{path} shape", str(tuple(value.shape))
    elif inspect.isfunction(value):
        yield path, value.__name__
    elif isinstance(value, SETTINGS):
        yield path, type(value).__name__
        yield from _settings(path, value)


def difference(stored: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """The first one, in words."""
    changed = (key for key in stored if key in now and stored[key] != now[key])
    return next((f"{key} was {stored[key]} and is now {now[key]}" for key in changed), None)
