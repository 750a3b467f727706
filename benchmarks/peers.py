"""The optimizers that Adacomp is measured against, each from the number of steps in a run."""

from collections.abc import Callable
from typing import Any

import jax
import keras
import optax

from keras_adacomp import RelativeMuon


class CosineDecay:
    """Warms up for 3% of the run, then decays to zero.

    The peak stays in `learning_rate`, so that a whole sweep shares one compiled step.
    """

    def __init__(self, steps: int, rate: float) -> None:
        super().__init__(rate)
        warm_up = round(0.03 * steps)
        self.factor = keras.optimizers.schedules.CosineDecay(
            0.0, steps - warm_up, warmup_target=1.0, warmup_steps=warm_up
        )

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        super().update_step(gradient, variable, learning_rate * self.factor(self.iterations + 1))


class CosineAdam(CosineDecay, keras.optimizers.Adam):
    """One run of the Adam sweep."""


class CosineSGD(CosineDecay, keras.optimizers.SGD):
    """One run of the SGD sweep."""


class Optax(keras.optimizers.Optimizer):
    """An optax transformation as a Keras optimizer, on the JAX backend."""

    def __init__(self, transformation: Any, final_weights: Callable | None = None) -> None:
        super().__init__(learning_rate=1.0)
        self.transformation = lambda: optax.with_extra_args_support(transformation)
        self.final_weights = final_weights

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        state = self.transformation().init([variable.value for variable in variables])
        leaves, self.structure = jax.tree.flatten(state)
        self.slots = [self.add_variable(leaf.shape, dtype=str(leaf.dtype)) for leaf in leaves]
        for slot, leaf in zip(self.slots, leaves, strict=True):
            slot.assign(leaf.copy())

    def state(self) -> Any:
        return self.structure.unflatten([slot.value for slot in self.slots])

    def scale_loss(self, loss: Any) -> Any:
        self.loss = jax.lax.stop_gradient(loss)
        return loss

    def _backend_update_step(self, grads: list, variables: list, learning_rate: Any) -> None:
        weights = [variable.value for variable in variables]
        updates, state = self.transformation().update(grads, self.state(), weights, value=self.loss)
        # The rate is 1, except where the fault benchmark makes it jump.
        updates = [learning_rate * update for update in updates]
        values = optax.apply_updates(weights, updates) + jax.tree.leaves(state)
        for variable, value in zip([*variables, *self.slots], values, strict=True):
            variable.assign(value)

    def finalize_variable_values(self, var_list: list[keras.Variable]) -> None:
        if self.final_weights:
            values = self.final_weights(self.state(), [variable.value for variable in var_list])
            for variable, value in zip(var_list, values, strict=True):
                variable.assign(value)


def _muon(steps: int, rate: float) -> keras.Optimizer:
    warm_up = max(round(0.03 * steps), 1)
    return keras.optimizers.Muon(
        keras.optimizers.schedules.CosineDecay(
            rate / warm_up, steps - warm_up, warmup_target=rate, warmup_steps=warm_up
        )
    )


def _fixed_share(steps: int) -> keras.Optimizer:
    """What `TwoPhase` plans, with no Equation 9, average or guard."""
    peak = 0.018 * (1000 / steps) ** 0.5

    def share() -> Any:
        done = (optimizer.iterations + 1) / steps
        warmth = keras.ops.minimum(done / min(0.08, 200 / steps), 1)
        return peak * keras.ops.minimum(warmth, (1 + 1 / steps - done) / 0.92)

    optimizer = RelativeMuon(share)
    return optimizer


SWEEPS = {"adam_cosine": CosineAdam, "sgd_cosine": CosineSGD}

PEERS: dict[str, Callable[[int], keras.Optimizer]] = {
    "adam": lambda steps: keras.optimizers.Adam(),
    "muon_0.003": lambda steps: _muon(steps, 3e-3),
    "muon_0.01": lambda steps: _muon(steps, 1e-2),
    "fixed_share": _fixed_share,
    "prodigy": lambda steps: Optax(optax.contrib.prodigy()),
    "prodigy_cosine": lambda steps: Optax(
        optax.contrib.prodigy(optax.cosine_decay_schedule(1.0, steps))
    ),
    "schedule_free": lambda steps: Optax(
        optax.contrib.schedule_free_adamw(warmup_steps=round(0.03 * steps)),
        optax.contrib.schedule_free_eval_params,
    ),
    "keras_schedule_free": lambda steps: keras.optimizers.ScheduleFreeAdamW(
        warmup_steps=round(0.03 * steps)
    ),
    "mechanic": lambda steps: Optax(
        optax.contrib.mechanize(optax.adam(optax.cosine_decay_schedule(1.0, steps)))
    ),
    "momo": lambda steps: Optax(optax.contrib.momo_adam()),
}
