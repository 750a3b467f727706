"""The one extra copy of the weights: their running average, and the place to roll back to."""

import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_adacomp.training import runtime
from keras_adacomp.training.bundle import Bundle
from keras_adacomp.training.rules.scalars import Tensor

SAMPLE = 128  # elements of each weight, which stand for it in a measurement
MEAN_TO_RMS = 1.2  # between a uniform and a normal distribution's; the mean is the more robust
# The compiler may round the sample otherwise than the weights that it stores.
TOLERANCE = {"float16": 1e-3, "bfloat16": 8e-3}
USUAL_TOLERANCE = 1e-5


class Spare:
    """Pairs each weight with a variable of its shape, and notices when someone else sets one."""

    def __init__(self, optimizer: keras.Optimizer, weights: Sequence[keras.Variable]) -> None:
        # Those that float8 training overwrites with their gradient are not weights to average.
        self.weights = [w for w in weights if not getattr(w, "overwrite_with_gradient", False)]
        self.copies = [runtime.add_slot(optimizer, weight, "average") for weight in self.weights]
        self.pairs = list(zip(self.weights, self.copies, strict=True))
        # A constraint moves a weight whatever the rate, so such weights are the last resort.
        free = [weight for weight in self.weights if weight.constraint is None] or self.weights
        self.gauged = [w for w in free if len(w.shape) > 1 and "bias" not in w.name] or free
        gauged = set(map(id, self.gauged))
        self._sampled = self.gauged + [w for w in self.weights if id(w) not in gauged]
        self._strides = [_stride(weight.shape) for weight in self._sampled]
        sizes = list(map(_sample_size, self.gauged))
        self._gauged_count = sum(sizes)
        self._stands_for = np.repeat(np.array(self._strides[: len(sizes)], "float32"), sizes)
        count = sum(map(_sample_size, self.weights))
        self._signature = np.random.default_rng(0).uniform(-1, 1, count).astype("float32")
        self._blocks = [_blocks(weight.shape) for weight in self.weights]
        self._tolerance = max(TOLERANCE.get(w.dtype, USUAL_TOLERANCE) for w in self.weights)
        # How far rounding may move each mark, over the sample's norm: the weights' own errors add
        # up at random, and those of summing a block may all be of one sign.
        numbers, lengths = zip(*self._blocks, strict=True)
        terms = np.repeat(lengths, numbers)
        slack = (self._tolerance * terms**0.5 + USUAL_TOLERANCE * terms) / count**0.5
        self._slack = np.append(self._tolerance, slack).astype("float32")
        self.mark_count = len(self._slack)
        self._trainable = [weight.trainable for weight in self.weights]

    def sample(self, tensors: Sequence[Tensor] | None = None) -> Tensor:
        """Of the weights, gauged ones first, or of tensors in the shapes of the gauged ones."""
        return runtime.strided(tensors or self._sampled, self._strides)

    def marks(self, sample: Tensor) -> Tensor:
        """Numbers that change with the weights. The blocks' sums show what the sample misses."""
        signed = ops.sum(sample * ops.convert_to_tensor(self._signature, "float32"), keepdims=True)
        return ops.concatenate([signed, runtime.block_sums(self.weights, self._blocks)])

    def is_replaced(self, sample: Tensor, marks: Tensor) -> Tensor:
        # The sample of a sparse table may be all zeros.
        scale = ops.sqrt(ops.sum(sample * sample)) + ops.mean(abs(marks))
        slack = ops.convert_to_tensor(self._slack, "float32") * scale
        return ops.any(self._differ(self.marks(sample), marks, slack))

    def _differ(self, found: Tensor, marks: Tensor, slack: Tensor) -> Tensor:
        return abs(found - marks) > slack + self._tolerance * abs(marks)

    def _frozen(self) -> list[bool]:
        """Whether each weight has been frozen since the build, and so must stay as it is."""
        return [
            was and not w.trainable for was, w in zip(self._trainable, self.weights, strict=True)
        ]

    def size(self, sample: Tensor) -> Tensor:
        return MEAN_TO_RMS * ops.mean(abs(sample[: self._gauged_count]))

    def rms(self, sample: Tensor) -> Tensor:
        return ops.sqrt(ops.mean(sample[: self._gauged_count] ** 2))

    def squared_norm(self, sample: Tensor) -> Tensor:
        """An estimate, over all the elements of the gauged weights."""
        return ops.sum(sample**2 * ops.convert_to_tensor(self._stands_for, "float32"))

    def slope(self, weights: Sequence[keras.Variable], grads: Sequence[Tensor]) -> Tensor:
        """How steeply the loss still falls along the path from the average to these weights.

        A cosine times the root of the size, so unrelated directions would give about ±1.
        """
        places = {id(weight): place for place, weight in enumerate(self.weights)}
        own = Bundle({places[id(w)]: grad for w, grad in zip(weights, grads, strict=True)})
        paths = Bundle.read(self.copies, own) - Bundle.read(self.weights, own)
        steep, long = (ops.sqrt(runtime.squares([*b.values()], "float32")) for b in (own, paths))
        falls = ops.stack([ops.sum(product) for product in (own * paths).values()])
        roots = np.sqrt([math.prod(weight.shape) for weight in weights], dtype="float32")
        return ops.mean(falls / (steep * long + 1e-35) * ops.convert_to_tensor(roots, "float32"))

    def fold(self, share: Tensor) -> None:
        """Move the average this share of the way to the weights."""
        places = range(len(self.pairs))
        average, weights = (Bundle.read(each, places) for each in (self.copies, self.weights))
        average.toward(weights, share, in_place=True).store(self.copies)

    def move(self, resume: Tensor, keep: Tensor, restore: Tensor) -> None:
        """Carry out `control.Moves`."""
        for (weight, copy), frozen in zip(self.pairs, self._frozen(), strict=True):
            present, spare = ops.cast(runtime.read(weight), copy.dtype), runtime.read(copy)
            if not frozen:
                moved = ops.where(restore, spare, ops.where(resume, present + spare, present))
                weight.assign(ops.cast(moved, weight.dtype))
            copy.assign(ops.where(keep, present, spare))

    # The rest runs between steps, in NumPy, which spares JAX a compilation for each shape.

    def host_marks(self) -> np.ndarray:
        return self._survey()[1]

    def host_is_replaced(self, marks: np.ndarray) -> bool:
        sample, found = self._survey()
        scale = np.linalg.norm(sample) + np.abs(marks).mean()
        return bool(self._differ(found, marks, self._slack * scale).any())

    def _survey(self) -> tuple[np.ndarray, np.ndarray]:
        """The sample and the marks, with one weight at a time on the host."""
        samples, sums = {}, []
        for weight, blocks in zip(self.weights, self._blocks, strict=True):
            value = runtime.host(weight)
            samples[id(weight)] = value.ravel()[:: _stride(weight.shape)].copy()
            sums.append(value.reshape(blocks).sum(1))
        sample = np.concatenate([samples[id(weight)] for weight in self._sampled])
        return sample, np.concatenate([[sample @ self._signature], *sums], dtype="float32")

    def host_size(self, values: Sequence[np.ndarray]) -> float:
        """As `size`, for a value of each weight; zero if they are not of these weights."""
        if [value.shape for value in values] != [weight.shape for weight in self.weights]:
            return 0.0
        by_weight = dict(zip(map(id, self.weights), values, strict=True))
        sample = np.concatenate(
            [by_weight[id(w)].ravel()[:: _stride(w.shape)] for w in self.gauged]
        )
        return MEAN_TO_RMS * float(np.abs(sample).mean())

    def show(self) -> None:
        """Put the average in the model, and keep the way back to the newest weights."""
        for (weight, copy), frozen in zip(self.pairs, self._frozen(), strict=True):
            newest = runtime.host(weight)
            if not frozen:
                weight.assign(runtime.host(copy))
                if weight.constraint:  # an average of unit vectors is not one
                    weight.assign(weight.constraint(weight))
            copy.assign(newest - runtime.host(weight))

    def resume(self) -> None:
        """Undo `show`."""
        for (weight, copy), frozen in zip(self.pairs, self._frozen(), strict=True):
            average = runtime.host(weight)
            if not frozen:
                weight.assign(average + runtime.host(copy))
            copy.assign(average)


def _stride(shape: Sequence[int]) -> int:
    """It shares no factor with the size, so that the sample meets every row and column."""
    size = math.prod(shape)
    stride = max(size // SAMPLE, 1)
    while size and math.gcd(stride, size) > 1:
        stride += 1
    return stride


def _sample_size(weight: keras.Variable) -> int:
    return len(range(0, math.prod(weight.shape), _stride(weight.shape)))


def _blocks(shape: Sequence[int]) -> tuple[int, int]:
    """The number and the length of equal blocks. Both are small, for few marks and exact sums."""
    size = math.prod(shape)
    number = next((n for n in range(math.isqrt(size), 1, -1) if size % n == 0), 1)
    return number, size // number
