"""Errors about a search's arguments."""

import math
import numbers
from typing import Any


def check_positive(name: str, value: Any, kind: type = numbers.Integral) -> None:
    if isinstance(value, bool) or not isinstance(value, kind) or not 0 < value < math.inf:  # type: ignore[operator]
        noun = "whole number" if kind is numbers.Integral else "finite number"
        raise ValueError(f"`{name}` must be a {noun} above 0, but is {value!r}. Pass one.")


def nothing_to_search() -> ValueError:
    return ValueError(
        "The search space has no hyperparameter with more than one value. Declare one in `build`, "
        'such as hp.Float("learning_rate", 1e-5, 1, sampling="log").'
    )
