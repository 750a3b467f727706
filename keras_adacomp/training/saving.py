"""The stored form of an optimizer's variables, and its way back in.

A file may be loaded before the variables that it fills exist: before the optimizer is built,
or before `TwoPhase` has attached its successor. Such values wait here.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_adacomp.training import format_1
from keras_adacomp.training.report import AdacompWarning
from keras_adacomp.training.step import Step

# Raise this, and migrate in `load`, on any change to `State`, `Clock` or the variables' order.
FORMAT = 2
Groups = dict[str, Sequence[keras.Variable]]


class Archive:
    """Saves and loads named groups of variables."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[np.ndarray]] = {}
        self._undo: list[tuple[keras.Variable, np.ndarray]] = []  # if the rest should not fit
        self._format = FORMAT  # of the values that are waiting

    def save(self, groups: Groups, store: Any) -> None:
        """Write every group, and any values that are still waiting."""
        store["format"] = np.array(self._format)
        for name, values in {**self.waiting, **groups}.items():
            for index, value in enumerate(values):
                store[f"{name}_{index}"] = np.asarray(value)

    def load(self, groups: Groups, store: Any, step: Step) -> None:
        """Fill the groups that exist, and keep the rest for `deliver`."""
        keys = list(store.keys())
        if "format" not in keys:
            _warn_fresh("it is from another optimizer")
            return
        if (version := int(np.asarray(store["format"]))) > FORMAT:
            raise ValueError(
                f"This file holds Adacomp's state in format {version}, and this release reads up "
                f"to {FORMAT}. Upgrade keras_adacomp, or load the model with `compile=False`."
            )
        names = [key.rpartition("_")[0] for key in keys if key != "format"]
        self.waiting = {
            name: [np.asarray(store[f"{name}_{index}"]) for index in range(names.count(name))]
            for name in set(names)
        }
        self._format = version
        self.deliver(groups, step)

    def deliver(self, groups: Groups, step: Step) -> None:
        """Hand waiting values to those of their groups that now exist."""
        if self._format == 1:
            if "base" not in groups:  # a migration needs the weights' shapes
                return
            self.waiting, self._format = format_1.migrated(self.waiting, step), FORMAT
        ready = [(groups[name], self.waiting.pop(name)) for name in groups if name in self.waiting]
        if any([v.shape for v in group] != [v.shape for v in values] for group, values in ready):
            self.waiting.clear()
            while self._undo:
                variable, value = self._undo.pop()
                variable.assign(value)
            _warn_fresh("it is for another `base` or model (an old file may need base='sgd')")
            return
        early = "base" in self.waiting
        self._undo = [(v, np.array(v.numpy())) for group, _ in ready for v in group if early]
        for group, values in ready:
            for variable, value in zip(group, values, strict=True):
                variable.assign(value)
        step.find_climbers()


def _warn_fresh(reason: str) -> None:
    warnings.warn(
        f"The saved optimizer state was not loaded, as {reason}. The model's weights were.",
        AdacompWarning,
        stacklevel=2,
    )
