"""What a paused trial leaves on disk, so that it can go on as if it had never stopped."""

from __future__ import annotations

import json
import numbers
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from .project import BEST_WEIGHTS

WEIGHTS, NOTES, ARRAYS = "last.weights.h5", "notes.json", "callbacks.npz"


def can_pause(model: keras.Model) -> bool:
    """Asked as `fit` begins. We could not tell which weights to build a further optimizer for."""
    optimizers = [value for value in vars(model).values() if isinstance(value, keras.Optimizer)]
    return all(each.built or each is model.optimizer for each in optimizers)


def save(folder: Path, model: keras.Model, callbacks: Sequence[Any], logs: list[dict]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model.save_weights(folder / WEIGHTS)
    counters: dict[str, Any] = {}
    arrays: dict[str, Any] = {}
    for name, callback in _named(callbacks).items():
        public = {k: v for k, v in vars(callback).items() if k[0] != "_" and k != "verbose"}
        # Such as the patience that `EarlyStopping` has used, and its best weights.
        counters[name] = {k: v for k, v in public.items() if isinstance(v, numbers.Real)}
        for key, value in public.items():
            if isinstance(value, list) and all(isinstance(each, np.ndarray) for each in value):
                arrays |= {f"{name}/{key}/{n}": array for n, array in enumerate(value)}
    np.savez(folder / ARRAYS, **arrays)
    notes = {
        "weights": len(model.weights),
        "build_config": model.get_build_config(),
        "optimizer_built": model.optimizer.built,
        "callbacks": counters,
        "logs": logs,
    }
    (folder / NOTES).write_text(json.dumps(notes, default=lambda array: np.asarray(array).tolist()))


def build(model: keras.Model, config: Any) -> None:
    """Makes the weights of a model that would wait for its first call."""
    model.build_from_config(config)
    model.built = True  # Keras 3.13 builds its layers from a config without saying so


def restore(folder: Path, model: keras.Model, callbacks: Sequence[Any]) -> list[dict]:
    """Returns the logs of the epochs so far: none, if the trial has to start over."""
    if not (folder / NOTES).exists():
        return []
    notes = json.loads((folder / NOTES).read_text())
    if len(model.weights) < notes["weights"]:  # TensorFlow builds a model in its first step
        build(model, notes["build_config"])
    if len(model.weights) != notes["weights"]:
        return []
    if notes["optimizer_built"] and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    model.load_weights(folder / WEIGHTS)
    with np.load(folder / ARRAYS) as arrays:
        for name, array in arrays.items():
            owner, key, _ = name.split("/")
            notes["callbacks"][owner].setdefault(key, []).append(array)
    for name, callback in _named(callbacks).items():
        vars(callback).update(notes["callbacks"].get(name, {}))
    _guard_best_weights(folder)
    for epoch in notes["logs"]:
        epoch["logs"] = {
            k: np.array(v) if isinstance(v, list) else v for k, v in epoch["logs"].items()
        }
    return notes["logs"]


def _named(callbacks: Sequence[Any]) -> dict[str, Any]:
    # A CSVLogger's flags are about the file that it has just opened.
    callbacks = [each for each in callbacks if not isinstance(each, keras.callbacks.CSVLogger)]
    kinds = [type(each).__name__ for each in callbacks]
    return {f"{kind} {kinds[:n].count(kind)}": callbacks[n] for n, kind in enumerate(kinds)}


def _guard_best_weights(folder: Path) -> None:
    """A process that is killed while going on may leave a later epoch's, or half a file."""
    best, copy = folder.parent / BEST_WEIGHTS, folder / BEST_WEIGHTS
    if copy.exists():
        shutil.copyfile(copy, best)
    elif best.exists():
        os.replace(shutil.copyfile(best, folder / "partial"), copy)
