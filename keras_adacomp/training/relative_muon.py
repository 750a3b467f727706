"""The default base: Muon's and Adam's directions, in steps of a share of each weight's size."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_adacomp.training import arguments, branching, keras_private, kinds, orthogonal, runtime
from keras_adacomp.training.bundle import Bundle
from keras_adacomp.training.rules import scalars, tail
from keras_adacomp.training.rules.scalars import Tensor

# Steps against a hidden kernel's. Adam's direction has an rms of about a quarter.
GAINS = {"output": 4, "embedding": 4, "vector": 0.5, "output_bias": 2}
DECAYED: tuple[kinds.Role, ...] = ("kernel", "output")
# Biases start at zero, so their own size says nothing.
VECTOR_SIZES = {"vector": 1.0, "output_bias": 0.3}
FULL_BIAS = (0.25, 100.0)  # what a kernel may add, for its bias to have that size
LEAST_BIAS = 0.02  # of that size, beside a kernel that adds nothing
EMBEDDING_LENGTH = 4  # of a wide row. More would throw about the logits of a tied output.
# Momentum is a half after this many updates. A full one from the start would carry the first long
# fall past the bottom, and `EarlyStopping` would take the way back for a stall.
MOMENTUM_RISE = 8
SQUARES_KEPT = 0.999  # long enough to remember the batches of a rare class
EPSILON = 1e-16
ROUNDING = {"float16": 2**-10, "bfloat16": 2**-7}


@keras.saving.register_keras_serializable(package="keras_adacomp")
class RelativeMuon(keras.optimizers.Optimizer):
    """An optimizer whose rate is a share of each weight's own size, so one rate suits most models.

    It is `Adacomp`'s default base. Make one yourself to overrule what it takes a weight for, or to
    use it alone with a schedule. Hidden kernels take Muon's direction, and the rest Adam's.

    >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    >>> model.compile(optimizer=RelativeMuon(0.01), loss="mse")
    >>> x = np.random.default_rng(0).normal(size=(3200, 1))
    >>> model.fit(x, 3 * x, epochs=5, verbose=0).history["loss"][-1] < 0.1
    True

    Args:
        learning_rate: The share, or a schedule of it.
        momentum: In Nesterov's form, for every weight. It rises to this from zero.
        kernel_decay: Kernels shrink by this much of the share at each step.
        output_layers: Regular expressions, searched for in a variable's `path`. None guesses.
        embeddings: Likewise.
        trained: Likewise, or True or False for all the weights. None looks at their values.
        trained_share: The part of the share that trained weights get. `Adacomp` sets it itself.
        **kwargs: The options of every Keras optimizer.
    """

    def __init__(
        self,
        learning_rate: Any = 0.005,
        momentum: float = 0.87,
        kernel_decay: float = 0.05,
        output_layers: kinds.Patterns = None,
        embeddings: kinds.Patterns = None,
        trained: kinds.Patterns | bool = None,
        trained_share: float = 0.02,
        **kwargs: Any,
    ) -> None:
        arguments.check_fractions(
            momentum=momentum, kernel_decay=kernel_decay, trained_share=trained_share
        )
        arguments.check_patterns(output_layers=output_layers, embeddings=embeddings)
        arguments.check_patterns(trained=None if isinstance(trained, bool) else trained)
        with runtime.full_precision():
            super().__init__(learning_rate=learning_rate, **kwargs)
            self._dtype = keras.config.floatx()
        self.momentum, self.kernel_decay, self.trained_share = momentum, kernel_decay, trained_share
        self.output_layers, self.embeddings, self.trained = output_layers, embeddings, trained

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        for patterns in (self.output_layers, self.embeddings, self.trained):
            arguments.check_found(() if isinstance(patterns, bool) else patterns or (), variables)
        super().build(variables)
        self.roles = kinds.roles(variables, self.output_layers, self.embeddings)
        self._counts = [max(math.prod(variable.shape), 1) for variable in variables]
        self._ceilings = [
            _usual_floor(variable.shape) if role == "kernel" else 0.0
            for variable, role in zip(variables, self.roles, strict=True)
        ]
        vectors = (place for place, role in enumerate(self.roles) if role in kinds.VECTORS)
        self._last_vector = max(vectors, default=None)
        self._fan_ins = kinds.fan_ins(variables, self.roles)
        self._momentums = [runtime.add_slot(self, variable, "momentum") for variable in variables]
        self._velocities = [
            None if role == "kernel" else runtime.add_slot(self, variable, "velocity")
            for variable, role in zip(variables, self.roles, strict=True)
        ]
        each = (len(variables),)
        self._powers = self.add_variable(each, dtype=self._dtype, name="mean_squares")
        self._tail = self.add_variable((len(tail.Tail()),), dtype=self._dtype, name="tail")
        self.floors = self.add_variable(each, dtype=self._dtype, name="floors")
        self.is_trained = self.add_variable(each, dtype=self._dtype, name="is_trained")
        self.trained_part = self.add_variable((), dtype=self._dtype, name="trained_part")
        with runtime.eagerly():
            self.trained_part.assign(self.trained_share)
            self.inspect(variables)

    def inspect(self, variables: Sequence[keras.Variable]) -> list[bool]:
        """Note each weight's first size, and return whether it is trained."""
        if self.trained is None:
            flags = kinds.trained(variables, self.roles)
        elif isinstance(self.trained, bool):
            flags = [self.trained] * len(variables)
        else:
            flags = [kinds.matches(variable, self.trained) for variable in variables]
        floors = list(map(_floor, variables, self.roles, flags))
        self.floors.assign(np.array(floors, self._dtype))
        self.is_trained.assign(np.array(flags, self._dtype))
        return flags

    def _backend_update_step(self, grads: list, variables: list, learning_rate: Tensor) -> None:
        # Private, but `update_step` comes once a weight, and kernels share much of their work.
        with runtime.without_gradients():
            by_place = {keras_private.index_of(self, variable): variable for variable in variables}
            grads = runtime.summed(list(map(runtime.dense, grads, map(runtime.widened, variables))))
            count = ops.cast(self.iterations, self._dtype) + 1
            moves = self._directions(Bundle(zip(by_place, grads, strict=True)), count)
            weights = Bundle.read(by_place, by_place)
            shares = ops.cast(learning_rate, self._dtype) * (
                1 + self.is_trained.value * (self.trained_part.value - 1)
            )
            floors = ops.maximum(self.floors.value, self._sizes_to_be_heard())
            sizes = ops.sqrt(self._mean_squares(weights))
            sizes = ops.maximum(sizes, floors * self._bias_parts(ops.maximum(sizes, floors)))
            gains = self._vector([GAINS.get(role, 1) for role in self.roles])
            decays = [self.kernel_decay * (role in DECAYED) for role in self.roles]
            kept = 1 - self._vector(decays) * shares
            # The decay comes last, where it needs no new tensor, and must not shorten the step.
            moves *= ops.unstack(shares * sizes * gains / kept)
            weights -= moves
            decayed = weights.only(self._places(*DECAYED))
            decayed *= ops.unstack(kept)
            weights.update(decayed)
            for place, variable in by_place.items():
                if variable.dtype in ROUNDING:
                    weight = _dithered(weights[place], ROUNDING[variable.dtype])
                    weights[place] = ops.cast(weight, variable.dtype)
            weights.store(by_place)

    def _places(self, *roles: kinds.Role) -> list[int]:
        return [place for place, role in enumerate(self.roles) if role in roles]

    def _directions(self, grads: Bundle, count: Tensor) -> Bundle:
        """Muon's for the hidden kernels, and Adam's for the rest."""
        (steps,) = branching.fetch(count)
        weight = (1 - SQUARES_KEPT) / (1 - SQUARES_KEPT**steps)  # an unbiased running mean
        ahead = self._ahead(grads, steps)
        kernels = ahead.only(self._places("kernel"))
        others = ahead.only(place for place in grads if place not in kernels)
        others /= self._roots(grads.only(others), weight)
        if kernels:
            watched = {*kernels, *self._fan_ins, self._last_vector}
            powers = self._mean_squares(grads.only(place for place in grads if place in watched))
            counts = [number * (place in kernels) for place, number in enumerate(self._counts)]
            lean = self._lean(ops.sum(powers * self._vector(counts)), count)
            powers = self._powers.value + (powers - self._powers.value) * weight
            self._powers.assign(powers)
            kernels *= ops.unstack(1 / (ops.sqrt(powers) + EPSILON))
            others.update(orthogonal.turn(kernels, lean))
        return others

    def _ahead(self, grads: Bundle, count: Tensor) -> Bundle:
        """Nesterov's momentum."""
        part = 1 - scalars.minimum((count - 1) / (count - 1 + MOMENTUM_RISE), self.momentum)
        momentums = Bundle.read(self._momentums, grads).toward(grads, part, in_place=True)
        momentums.store(self._momentums)
        return momentums.toward(grads, part)

    def _roots(self, grads: Bundle, weight: Tensor) -> Bundle:
        """Of the running means of each element's squared gradient."""
        velocities = Bundle.read(self._velocities, grads)
        velocities = velocities.toward(grads * grads, weight, in_place=True)
        velocities.store(self._velocities)
        roots = velocities.sqrt()
        roots += EPSILON
        return roots

    def _sizes_to_be_heard(self) -> Tensor:
        """The size at which each fresh hidden kernel would sway the loss as the last bias does.

        Several small kernels in a row mute each other, and a share of so little never wakes them.
        One that is small because its layer amplifies it has a large gradient, and gains nothing.
        """
        sizes = self._vector(self._ceilings)
        if self._last_vector is not None:
            counts = self._vector(self._counts)
            pulls = ops.sqrt(self._powers.value) * counts
            sizes = ops.minimum(sizes, pulls[self._last_vector] / (pulls + EPSILON))
        return sizes * (1 - self.is_trained.value)

    def _bias_parts(self, sizes: Tensor) -> Tensor:
        """The part of its floor that each hidden bias keeps, and 1 for the other weights.

        A kernel's gradient over its bias's gives the size of their input, and so of what the kernel
        adds. Beside little, a bias's full steps would switch units off. Beside a great deal they do
        nothing, or its gradient is only rounding, as before BatchNormalization, and it would drift.
        """
        fan_ins = self._vector([self._fan_ins.get(place, 0) for place in range(len(self.roles))])
        pulls = ops.sqrt(self._powers.value)
        added = ops.roll(pulls * sizes, 1, 0) * ops.sqrt(fan_ins) / (pulls + EPSILON)
        low, high = FULL_BIAS
        parts = ops.clip(added / low, LEAST_BIAS, 1) * (high / ops.maximum(added, high)) ** 2
        return ops.where(fan_ins > 0, parts, 1)

    def _lean(self, power: Tensor, count: Tensor) -> Tensor:
        """From 0 to 1, how far kernels follow their plain momentum."""
        found = tail.follow(
            tail.Tail(*ops.unstack(self._tail.value)), power, count, 1 - self.momentum
        )
        self._tail.assign(ops.stack([*found]))
        return tail.heaviness(found)

    def _mean_squares(self, tensors: dict[int, Tensor]) -> Tensor:
        """One for each weight, and zero for those that are not here."""
        found = runtime.squares(list(tensors.values()), self._dtype)
        found = ops.concatenate([found, self._vector([0])])  # on torch, `pad` is far slower
        order = {place: position for position, place in enumerate(tensors)}
        positions = [order.get(place, len(order)) for place in range(len(self._counts))]
        return ops.take(found, runtime.constant(positions, "int32")) / self._vector(self._counts)

    def _vector(self, values: Sequence[float]) -> Tensor:
        return runtime.constant(values, self._dtype)

    def get_config(self) -> dict[str, Any]:
        names = [
            "momentum",
            "kernel_decay",
            "output_layers",
            "embeddings",
            "trained",
            "trained_share",
        ]
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def _floor(variable: keras.Variable, role: kinds.Role, trained: bool) -> float:
    """The least that a weight's size is taken for."""
    if role in kinds.VECTORS:
        return VECTOR_SIZES[role]
    value = runtime.host(variable)
    size = float(np.linalg.norm(value)) / math.sqrt(max(value.size, 1))
    if size and (trained or role == "kernel"):
        return size / 2
    if role == "embedding":
        return max(size / 2, min(EMBEDDING_LENGTH / math.sqrt(value.shape[-1]), 1))
    # An output kernel that starts small, or any that starts at zero, as half of LoRA's do.
    return max(size / 2, _usual_floor(value.shape))


def _usual_floor(shape: Sequence[int]) -> float:
    """Half of the size that a usual initializer gives a kernel."""
    return max(kinds.matrix_shape(shape)) ** -0.5 / 2


def _dithered(weight: Tensor, rounding: float) -> Tensor:
    """So that steps below a 16-bit weight's spacing add up, and are not all rounded away."""
    spacing = rounding * 2 ** ops.floor(ops.log2(ops.abs(weight) + 1e-30))
    # The bits far below the spacing serve as random ones.
    return weight + spacing * (ops.mod(weight / spacing * 613, 1) - 0.5)
