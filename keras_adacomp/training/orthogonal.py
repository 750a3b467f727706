"""Muon's orthogonalization, on Gram matrices, so that a kernel's long side is passed only twice."""

from collections import defaultdict
from collections.abc import Sequence

from keras import ops

from keras_adacomp.training import kinds
from keras_adacomp.training.rules.scalars import Tensor

POLYNOMIAL = (3.4445, -4.775, 2.0315)  # Muon's, for the Newton-Schulz iteration
PASSES = 3
# A wider kernel is turned in bands of rows, which bounds the work for each weight.
WIDEST = 128


def turn(kernels: Sequence[Tensor], lean: Tensor) -> list[Tensor]:
    """Each with its singular values made about equal and an rms of 1, less `lean` of the way back.

    The kernels should come with an rms near 1, or below.
    """
    bands = [_banded(kernel) for kernel in kernels]
    groups = defaultdict(list)
    for index, band in enumerate(bands):
        groups[band.shape[1], band.dtype].append(index)
    turned = {}
    for indices in groups.values():
        grams = [bands[i] @ ops.swapaxes(bands[i], 1, 2) / bands[i].shape[2] for i in indices]
        factors, start = _factors(ops.concatenate(grams), lean), 0
        for index in indices:
            stop = start + bands[index].shape[0]
            turned[index] = _whole(factors[start:stop] @ bands[index], kernels[index].shape)
            start = stop
    return [turned[index] for index in range(len(kernels))]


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


def _banded(kernel: Tensor) -> Tensor:
    """In the shape (bands, rows, long side)."""
    shape = kinds.matrix_shape(kernel.shape)
    matrix = ops.reshape(kernel, shape)
    matrix = ops.transpose(matrix) if shape[0] > shape[1] else matrix
    bands = -(-min(shape) // WIDEST)
    if spare := -min(shape) % bands:
        matrix = ops.pad(matrix, ((0, spare), (0, 0)))
    return ops.reshape(matrix, (bands, -1, max(shape)))


def _whole(bands: Tensor, kernel_shape: Sequence[int]) -> Tensor:
    shape = kinds.matrix_shape(kernel_shape)
    matrix = ops.reshape(bands, (-1, max(shape)))[: min(shape)]
    return ops.reshape(
        ops.transpose(matrix) if shape[0] > shape[1] else matrix, tuple(kernel_shape)
    )
