"""An optimizer that takes Adacomp's steps for it: the base, or phase two's successor."""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_adacomp.training import keras_private, runtime
from keras_adacomp.training.relative_muon import RelativeMuon
from keras_adacomp.training.rules.scalars import Tensor

type OptimizerLike = str | dict | keras.Optimizer
# Options that span updates, or come before them, so they work only on the outer optimizer.
OUTER_OPTIONS = {
    "use_ema": ("ema_momentum", "ema_overwrite_frequency"),
    "gradient_accumulation_steps": (),
    "loss_scale_factor": (),
}
CLIPS = ("clipnorm", "clipvalue", "global_clipnorm")
# A plain gradient's steps mostly cancel each other, so each can be longer.
SGD_GAIN, MOMENTUM_GAIN = 5.0, 2.0
PATIENCE = 0.9  # the part of its forgetting that Muon gives up, under the heaviest tails


class Delegate:
    """Runs an optimizer's own update code at a rate that is given from outside."""

    def __init__(self, optimizer: OptimizerLike, argument: str) -> None:
        optimizer = resolve(optimizer, argument)
        self.config = keras.optimizers.serialize(optimizer)
        settings = self.config["config"]
        self.own_rate: Any = settings["learning_rate"]
        if not isinstance(self.own_rate, float):
            self.own_rate = keras.saving.deserialize_keras_object(self.own_rate)
            with runtime.full_precision():
                optimizer = type(optimizer).from_config({**settings, "learning_rate": 1.0})
        self.optimizer = optimizer

    def gain(self) -> float | None:
        """How many of `RelativeMuon`'s steps this optimizer's may be, or None if it is that."""
        if isinstance(self.optimizer, keras.optimizers.SGD):
            return MOMENTUM_GAIN if self.optimizer.momentum else SGD_GAIN
        return None if isinstance(self.optimizer, RelativeMuon) else 1.0

    def steps(self, outer: keras.Optimizer) -> str:
        """How its step follows the gradient's size: see `gauge.rate`."""
        if isinstance(self.optimizer, keras.optimizers.Muon):
            return "turned"
        if isinstance(self.optimizer, keras.optimizers.Lion):
            return "signed"
        clipped = any(getattr(o, name) for o in (self.optimizer, outer) for name in CLIPS)
        plain = isinstance(self.optimizer, keras.optimizers.SGD) and not clipped
        return "plain" if plain else "adaptive"

    def outer_options(self, given: dict[str, Any]) -> dict[str, Any]:
        """`given`, and those of this optimizer's options that Adacomp must take over."""
        taken = {
            name: getattr(self.optimizer, name)
            for option, companions in OUTER_OPTIONS.items()
            if getattr(self.optimizer, option) and not given.get(option)
            for name in (option, *companions)
        }
        return {**given, **taken}

    def serve(self, outer: keras.Optimizer, decay_exclusions: tuple | None) -> Self:
        """Switch off what `outer` does itself, and spare the same weights from decay."""
        inner = self.optimizer
        for option in OUTER_OPTIONS:
            if getattr(inner, option) not in (None, False, getattr(outer, option)):
                raise ValueError(
                    f"`{option}` must be the same for the whole run. Pass it to Adacomp, not to "
                    f"{type(inner).__name__}."
                )
            setattr(inner, option, None)
        if outer.weight_decay is not None:
            inner.weight_decay = None
            if hasattr(inner, "adam_weight_decay"):
                inner.adam_weight_decay = None
        if decay_exclusions:
            inner.exclude_from_weight_decay(*decay_exclusions)
        return self

    def build(self, variables: list[keras.Variable]) -> None:
        """Make the optimizer's state, and note what it starts from."""
        self.optimizer.build(variables)
        inner = self.optimizer
        # Adafactor's integer placeholders are never used, and TensorFlow keeps them off a GPU.
        self.written = [v for v in inner.variables if "float" in v.dtype or v is inner.iterations]
        lasting = [inner.learning_rate]
        if isinstance(inner, RelativeMuon):
            lasting += [inner.floors, inner.is_trained, inner.trained_part]
        self.slots = [v for v in self.written if all(v is not other for other in lasting)]
        # Each slot starts as one number throughout, so to forget needs no copy of it.
        with runtime.eagerly():
            self.first_values = [slot.numpy().flat[:1].sum().item() for slot in self.slots]

    def step(self, grads: Sequence, variables: Sequence, rate: Tensor, heavy: Tensor) -> None:
        """One update, with the optimizer's own clipping and weight decay.

        Muon's momentum grows with `heavy`, to last from one batch with a rare class to the next.
        """
        inner, dtypes = self.optimizer, {variable.dtype for variable in variables}
        inner.learning_rate.assign(rate)
        # Muon takes one number for all the weights, and does not cast it.
        if patient := heavy is not None and len(dtypes) == 1:
            # Not the attribute, which may hold the tensor of a replica that waits for this one.
            usual = self.config["config"]["momentum"]
            inner.momentum = ops.cast(usual + (1 - usual) * PATIENCE * heavy, *dtypes)
        try:
            keras_private.apply_unchecked(inner, grads, variables)
        finally:
            if patient:
                inner.momentum = usual
        inner.iterations.assign(runtime.read(inner.iterations) + 1)

    def forget(self) -> None:
        """Return the optimizer's state to what it was when built."""
        for slot, value in zip(self.slots, self.first_values, strict=True):
            slot.assign(ops.full(slot.shape, value, slot.dtype))


def resolve(optimizer: OptimizerLike, argument: str) -> keras.Optimizer:
    """The unused, plain Keras optimizer that `argument` names."""
    try:
        with runtime.full_precision():
            found = keras.optimizers.get(optimizer)
    except (ValueError, TypeError):
        found = None
    if found is None:
        legacy = type(optimizer).__module__.startswith("tf_keras")
        raise ValueError(
            f"`{argument}` must be the name of a Keras 3 optimizer, such as 'adam', or an instance "
            f"of one. Received: {optimizer!r}."
            + (" That is from tf_keras: use `keras.optimizers` instead." if legacy else "")
        )
    if type(found).apply is not keras.Optimizer.apply:
        raise ValueError(
            f"`{argument}` must be an optimizer that takes its own steps, such as Adam. Received: "
            f"{type(found).__name__}. Put Adacomp inside a wrapper, not a wrapper inside Adacomp."
        )
    check_unused(found, argument)
    return found


def check_unused(optimizer: keras.Optimizer, argument: str) -> None:
    if optimizer.built:
        raise ValueError(f"`{argument}` has been built for a model already. Pass a new instance.")
