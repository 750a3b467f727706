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

WEIGHTS, NOTES = "last.weights.h5", "notes.json"


def can_pause(model: keras.Model) -> bool:
    """Asked as `fit` begins. We could not tell which weights to build a further optimizer for."""
    optimizers = [value for value in vars(model).values() if isinstance(value, keras.Optimizer)]
    return all(each.built or each is model.optimizer for each in optimizers)


def save(folder: Path, model: keras.Model, callbacks: Sequence[Any], logs: list[dict]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model.save_weights(folder / WEIGHTS)
    notes = {
        "weights": len(model.weights),
        "build_config": model.get_build_config(),
        "optimizer_built": model.optimizer.built,
        "callbacks": [[type(each).__name__, _counters(each)] for each in callbacks],
        "logs": logs,
    }
    (folder / NOTES).write_text(json.dumps(notes, default=lambda array: np.asarray(array).tolist()))


def restore(folder: Path, model: keras.Model, callbacks: Sequence[Any]) -> list[dict]:
    """Returns the logs of the epochs so far: none, if the trial has to start over."""
    if not (folder / NOTES).exists():
        return []
    notes = json.loads((folder / NOTES).read_text())
    if len(model.weights) < notes["weights"]:  # TensorFlow builds a model in its first step
        model.build_from_config(notes["build_config"])
    if len(model.weights) != notes["weights"]:
        return []
    if notes["optimizer_built"] and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    model.load_weights(folder / WEIGHTS)
    for callback, (kind, counters) in zip(callbacks, notes["callbacks"], strict=False):
        if type(callback).__name__ == kind:
            vars(callback).update(counters)
    _guard_best_weights(folder)
    for epoch in notes["logs"]:
        epoch["logs"] = {
            k: np.array(v) if isinstance(v, list) else v for k, v in epoch["logs"].items()
        }
    return notes["logs"]


def _counters(callback: Any) -> dict[str, Any]:
    """Such as the patience that `EarlyStopping` has used, and the best score that was saved."""
    return {
        name: value
        for name, value in vars(callback).items()
        if isinstance(value, numbers.Real) and not name.startswith("_")
    }


def _guard_best_weights(folder: Path) -> None:
    """A process that is killed while going on may leave a later epoch's, or half a file."""
    best, copy = folder.parent / BEST_WEIGHTS, folder / BEST_WEIGHTS
    if copy.exists():
        shutil.copyfile(copy, best)
    elif best.exists():
        os.replace(shutil.copyfile(best, folder / "partial"), copy)
