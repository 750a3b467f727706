"""What a search optimizes: the direction of each of Keras's metrics, and its one number."""

from __future__ import annotations

import re
from typing import Any

import keras
import keras_tuner as kt
import numpy as np

from .loss_area import LOSS_AREA

# Names are compared in lower case and without underscores, so a class's equals its function's.
_MAXIMIZED = """acc accuracy auc binaryaccuracy categoricalaccuracy precision recall
    sensitivityatspecificity sparsecategoricalaccuracy sparsetopkcategoricalaccuracy
    specificityatsensitivity topkcategoricalaccuracy truenegatives truepositives"""
# KerasTuner minimizes these, and so did the searches that our first release stored.
_MISTAKEN = """binaryiou concordancecorrelation cosinesimilarity f1score fbetascore iou meaniou
    onehotiou onehotmeaniou pearsoncorrelation precisionatrecall r2score recallatprecision"""
# Not Dice or Tversky: Keras has them as losses, but users' metrics of those names are scores.
_MINIMIZED = """bce binarycrossentropy binaryfocalcrossentropy categoricalcrossentropy
    categoricalfocalcrossentropy categoricalgeneralizedcrossentropy categoricalhinge ce circle
    crossentropy ctc falsenegatives falsepositives hinge huber kld kldivergence logcosh
    logcosherror loss mae mape meanabsoluteerror meanabsolutepercentageerror meansquarederror
    meansquaredlogarithmicerror mse msle poisson rootmeansquarederror sparsecategoricalcrossentropy
    sparsecategoricalfocalcrossentropy squaredhinge"""
DIRECTIONS = {
    **dict.fromkeys(f"{_MAXIMIZED} {_MISTAKEN}".split(), "max"),
    **dict.fromkeys([*_MINIMIZED.split(), LOSS_AREA.replace("_", "")], "min"),
}


def _metric(name: str) -> str:
    """Without what Keras adds to a name: a prefix, and the number of a second instance."""
    return re.sub(r"^(val_)?(weighted_)?|_\d+$|_", "", name.lower())


class _OneNumber(kt.Objective):
    def get_value(self, logs: dict[str, Any]) -> float:
        return one_number(self.name, logs[self.name])


def resolve(objective: Any) -> Any:
    """The objective with its direction, which is never left for KerasTuner to guess."""
    if isinstance(objective, list):
        return [resolve(each) for each in objective]
    if type(objective) is kt.Objective:
        return _OneNumber(objective.name, objective.direction)
    if not isinstance(objective, str):
        return objective
    if _metric(objective) not in DIRECTIONS:
        raise ValueError(
            f"{objective!r} is not one of Keras's metrics, so its direction is not known. Pass "
            f'kt.Objective("{objective}", "max") if higher is better, or "min" if lower is.'
        )
    return _OneNumber(objective, DIRECTIONS[_metric(objective)])


def one_number(name: str, value: Any) -> float:
    """A metric's result as a float, whether it is a scalar or an array of one element."""
    array = np.asarray(keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else value)
    if array.size != 1:
        raise kt.errors.FatalValueError(
            f"A search needs one number, but {name!r} has {array.size}, as a metric does that "
            'reports each class. Have it average them, as in F1Score(average="macro").'
        )
    return float(array.item())


def corrected(stored: list[list[str]]) -> list[list[str]]:
    """The names and directions that our first release stored, as they should have been."""
    return [[name, "max" if _metric(name) in _MISTAKEN.split() else way] for name, way in stored]
