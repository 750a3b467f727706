"""Muon's orthogonalization, on Gram matrices, so that a kernel's long side is passed only twice."""

import math
from collections import defaultdict
from collections.abc import Sequence

from keras import ops

from keras_adacomp.training import kinds
from keras_adacomp.training.rules.scalars import Tensor

POLYNOMIAL = (3.4445, -4.775, 2.0315)  # Muon's, for the Newton-Schulz iteration
PASSES = 3
# A wider kernel is turned in bands of rows, which bounds the work for each weight.
WIDEST = 128
# Up to this size, a call costs more than a copy, so kernels of one shape are turned as a stack.
STACKED = 2**18


def turn(kernels: dict[int, Tensor], lean: Tensor) -> dict[int, Tensor]:
    """Each with its singular values made about equal and an rms of 1, less `lean` of the way back.

    The kernels should come with an rms near 1, or below.
    """
    alike, groups = defaultdict(list), defaultdict(list)
    for place, kernel in kernels.items():
        shape = tuple(kernel.shape)
        alike[shape, kernel.dtype, None if math.prod(shape) <= STACKED else place].append(place)
    for (shape, dtype, _), places in alike.items():
        bands = _banded([kernels[place] for place in places])
        groups[bands.shape[1], dtype].append((places, shape, bands))
    turned: dict[int, Tensor] = {}
    for group in groups.values():
        # With `swapaxes`, TensorFlow would copy the bands.
        grams = [ops.einsum("bik,bjk->bij", b, b) / b.shape[2] for _, _, b in group]
        factors, start = _factors(ops.concatenate(grams), lean), 0
        for places, shape, bands in group:
            stop = start + bands.shape[0]
            whole = _whole(factors[start:stop] @ bands, len(places), shape)
            turned.update(zip(places, whole, strict=True))
            start = stop
    return turned


def _factors(grams: Tensor, lean: Tensor) -> Tensor:
    """The small matrices that turn the bands with these Gram matrices."""
    (a, b, c), side = POLYNOMIAL, grams.shape[1]
    identity, lean = ops.eye(side, dtype=grams.dtype), ops.cast(lean, grams.dtype)
    gram, factors = grams / (ops.sqrt(_total(grams * grams)) + 1e-15), None
    for passes_left in range(PASSES - 1, -1, -1):
        step = a * identity + b * gram + c * (gram @ gram)
        factors = step if factors is None else step @ factors
        if passes_left:
            gram = step @ gram @ step
    size = ops.sqrt(ops.abs(_total(factors * (factors @ grams))) / side) + 1e-15
    return factors * ((1 - lean) / size) + lean * identity


def _total(matrices: Tensor) -> Tensor:
    return ops.sum(matrices, (1, 2), keepdims=True)


def _banded(kernels: list[Tensor]) -> Tensor:
    """Kernels of one shape, in the shape (bands, rows, long side)."""
    count, shape = len(kernels), kinds.matrix_shape(kernels[0].shape)
    matrices = ops.reshape(ops.stack(kernels) if count > 1 else kernels[0], (count, *shape))
    matrices = ops.swapaxes(matrices, 1, 2) if shape[0] > shape[1] else matrices
    bands = -(-min(shape) // WIDEST)
    if spare := -min(shape) % bands:
        matrices = ops.pad(matrices, ((0, 0), (0, spare), (0, 0)))
    return ops.reshape(matrices, (count * bands, -1, max(shape)))


def _whole(bands: Tensor, count: int, kernel_shape: tuple[int, ...]) -> Sequence[Tensor]:
    """Undo `_banded`."""
    shape = kinds.matrix_shape(kernel_shape)
    matrices = ops.reshape(bands, (count, -1, max(shape)))[:, : min(shape)]
    matrices = ops.swapaxes(matrices, 1, 2) if shape[0] > shape[1] else matrices
    if count == 1:
        return [ops.reshape(matrices, kernel_shape)]
    return ops.unstack(ops.reshape(matrices, (count, *kernel_shape)))
