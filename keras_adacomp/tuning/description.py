"""Describes a model and the arguments of `fit` in plain values, to see whether they have changed.

Only what two descriptions both have is compared, since each Keras release adds settings.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from ..training import keras_private

# These differ between runs of one script, or do not change what a trial scores.
IGNORED = {"name", "seed", "shared_object_id", "module", "registered_name", "verbose", "callbacks"}
LONGEST_TEXT = 40  # longer text is compiled code or a path
LONGEST_LIST = 16


def of_model(model: Any) -> dict[str, Any]:
    if not isinstance(model, keras.Model):
        return {}
    layers = keras_private.all_layers(model)
    found: dict[str, Any] = {"layers": ", ".join(type(layer).__name__ for layer in layers[1:])}
    found["weight shapes"] = str([tuple(weight.shape) for weight in model.weights])
    parts = {f"{type(layer).__name__} {n}": layer for n, layer in enumerate(layers) if n}
    for name in "optimizer", "loss":
        part = parts[name] = getattr(model, name, None)
        found[name] = (
            part if isinstance(part, str) else getattr(part, "__name__", type(part).__name__)
        )
    for name, part in parts.items():
        # A layer's config would repeat those of the layers inside it.
        if hasattr(part, "get_config") and not isinstance(part, keras.Model):
            with contextlib.suppress(NotImplementedError):
                found.update(_flat(name, part.get_config()))
    return found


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
        if len(value) <= LONGEST_TEXT and "/" not in value:
            yield path, value
    elif hasattr(value, "shape"):
        yield f"{path} shape", str(tuple(value.shape))


def difference(stored: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """The first one, in words."""
    changed = (key for key in stored if key in now and stored[key] != now[key])
    return next((f"{key} was {stored[key]} and is now {now[key]}" for key in changed), None)
