"""What an optimizer can tell of a weight without its model: its role, and whether it is trained."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from keras_adacomp.training import runtime

type Role = Literal["kernel", "output", "embedding", "vector", "output_bias"]
VECTORS = ("vector", "output_bias")
type Patterns = Sequence[str] | None

NEVER_OUTPUT = "lora|recurrent"  # these have an output's shape, yet feed what follows
# A random matrix's largest singular value is at most about rms * (sqrt(rows) + sqrt(columns)).
TRAINED_SPECTRUM = 1.15
POWER_STEPS = 12
MOST_LINES = 2048  # rows or columns that are looked at
FAINT = 2**-14  # a vision transformer's fresh biases are noise of 1e-6


def path(variable: Any) -> str:
    return getattr(variable, "path", None) or variable.name


def matches(variable: Any, patterns: Sequence[str]) -> bool:
    return any(re.search(pattern, path(variable)) for pattern in patterns)


def matrix_shape(shape: Sequence[int]) -> tuple[int, int]:
    """The split of the axes that is closest to square."""
    splits = [(math.prod(shape[:axis]), math.prod(shape[axis:])) for axis in range(1, len(shape))]
    return min(splits, key=max)


def roles(variables: Sequence, outputs: Patterns = None, embeddings: Patterns = None) -> list[Role]:
    """`outputs` and `embeddings` overrule the guess, where they are given."""
    found: list[Role] = []
    for variable in variables:
        if len(variable.shape) < 2 or re.search("bias|gamma|beta|alpha|scale", variable.name):
            found.append("vector")
        elif embeddings is None:
            is_table = matches(variable, ["(?i)embedding"]) and not re.search(
                "kernel|lora", variable.name
            )
            found.append("embedding" if is_table else "kernel")
        else:
            found.append("embedding" if matches(variable, embeddings) else "kernel")
    kernels = [index for index, role in enumerate(found) if role == "kernel"]
    if outputs is None:
        last = _heads([variables[index] for index in kernels])
        chosen = kernels[len(kernels) - last :]
    else:
        chosen = [index for index in kernels if matches(variables[index], outputs)]
    for index in chosen:
        found[index] = "output"
        if index + 1 < len(variables) and "bias" in variables[index + 1].name:
            found[index + 1] = "output_bias"
    return found


def _heads(kernels: Sequence) -> int:
    """How many of the last kernels are outputs: those that feed none of the ones after them."""
    if not kernels or re.search(NEVER_OUTPUT, kernels[-1].name):
        return 0
    widths = [kernels[-1].shape[-2]]
    for kernel in kernels[-2::-1]:
        inputs, units = kernel.shape[-2:]
        hidden = len(kernel.shape) > 2 or re.search(NEVER_OUTPUT, kernel.name)
        if hidden or units in widths or inputs not in widths:
            break
        widths.append(inputs)
    return len(widths)


def fan_ins(variables: Sequence, found: Sequence[Role]) -> dict[int, float]:
    """The inputs to a unit, by the place of each hidden bias that follows its layer's kernel."""
    return {
        place: math.prod(kernel.shape) / max(math.prod(bias.shape), 1)
        for place, (kernel, bias) in enumerate(itertools.pairwise(variables), 1)
        if (found[place - 1], found[place]) == ("kernel", "vector")
        and path(kernel).removesuffix("kernel") + "bias" == path(bias)
    }


def trained(variables: Sequence, found: Sequence[Role]) -> list[bool]:
    """Whether each weight looks as no initializer would have left it."""
    is_vector = [role in VECTORS for role in found]
    signs, blank = [], []
    for variable, vector in zip(variables, is_vector, strict=True):
        value = runtime.host(variable)
        signs.append(_is_varied(value) if vector else _has_structure(value))
        blank.append(not value.any() or "lora" in variable.name)
    # One trained kernel in ten has no clear structure. Its bias or its neighbours then tell.
    kernels = [index for index, vector in enumerate(is_vector) if not vector]
    # An output's bias may have been set to the classes' odds, so it needs another sign beside it.
    if len(kernels) > 1 and not any(
        sign and role != "output_bias" and math.prod(variable.shape) > 2
        for variable, role, sign in zip(variables, found, signs, strict=True)
    ):
        return [False] * len(signs)
    result = signs.copy()
    for place, index in enumerate(kernels):
        after = index + 1 + (index + 2 < len(signs) and "recurrent" in variables[index + 1].name)
        by_bias = after < len(signs) and is_vector[after] and signs[after]
        between = (
            0 < place < len(kernels) - 1 and signs[kernels[place - 1]] and signs[kernels[place + 1]]
        )
        result[index] |= bool(by_bias or between) and not blank[index]
    return result


def _is_varied(vector: np.ndarray) -> bool:
    # An LSTM's fresh bias has two values.
    values = np.unique(np.round(vector.astype("float64") / FAINT)) * FAINT
    return len(values) > 2 or vector.size <= 2 and not np.isin(values, (0, 1)).all()


def _has_structure(kernel: np.ndarray) -> bool:
    matrix = kernel.reshape(matrix_shape(kernel.shape))[:MOST_LINES, :MOST_LINES].astype("float64")
    matrix -= matrix.mean()
    if not (matrix.any() and np.isfinite(matrix).all()):
        return False
    probe = np.random.default_rng(0).normal(size=matrix.shape[1])
    for _ in range(POWER_STEPS):
        probe = matrix.T @ (matrix @ probe)
        probe /= np.linalg.norm(probe)
    edge = matrix.std() * np.sqrt(matrix.shape).sum()
    return bool(np.linalg.norm(matrix @ probe) > TRAINED_SPECTRUM * edge)


def is_batch_normalized(variables: Sequence) -> bool:
    return any(matches(v, [r"(?i)batch_?norm|(\b|_)bn(\b|[_\d])"]) for v in variables)
