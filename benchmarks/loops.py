"""A training step as users write it by hand, for whichever backend is running."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

BACKEND = keras.backend.backend()
if BACKEND == "tensorflow":
    import tensorflow as tf
elif BACKEND == "jax":
    import jax


def gradients(model: keras.Model, compute_loss: Callable, x: Any) -> tuple[Any, list]:
    """The loss and its gradients. On JAX the variables must be in a stateless scope, or real."""
    variables = model.trainable_variables
    if BACKEND == "tensorflow":
        with tf.GradientTape() as tape:
            loss = compute_loss(model(x))
        return loss, tape.gradient(loss, variables)
    if BACKEND == "torch":
        model.zero_grad()
        loss = compute_loss(model(x))
        loss.backward()
        return loss, [variable.value.grad for variable in variables]
    return jax.value_and_grad(lambda values: compute_loss(model.stateless_call(values, [], x)[0]))(
        [variable.value for variable in variables]
    )


def stateless(
    model: keras.Model, update: Callable, weights: list, slots: list, data: Sequence
) -> tuple[Any, list, list]:
    """On JAX: what `update` returns, and the weights and the optimizer's variables after it."""
    groups = model.trainable_variables, model.optimizer.variables
    mapping = zip([*groups[0], *groups[1]], [*weights, *slots], strict=True)
    with keras.StatelessScope(list(mapping)):
        logs = update(*data)
        weights, slots = ([variable.value for variable in group] for group in groups)
    return logs, weights, slots


def descend(model: keras.Model, compiled: bool = True) -> Callable[..., None]:
    """A hand-written step `(x, y) -> None`, compiled where the backend does that."""
    optimizer, loss_function = model.optimizer, keras.losses.get(model.loss)

    def update(x: Any, y: Any) -> None:
        loss, grads = gradients(model, lambda output: ops.mean(loss_function(y, output)), x)
        optimizer.scale_loss(loss)  # feeds Adacomp, and suits any other optimizer
        optimizer.apply(grads, model.trainable_variables)

    if BACKEND == "torch" or not compiled:
        return update
    if BACKEND == "tensorflow":
        return tf.function(update)
    optimizer.build(model.trainable_variables)
    jitted = jax.jit(lambda weights, slots, data: stateless(model, update, weights, slots, data))

    def step(*data: Any) -> None:
        groups = model.trainable_variables, optimizer.variables
        _, weights, slots = jitted(*([v.value for v in group] for group in groups), data)
        for variable, value in zip([*groups[0], *groups[1]], [*weights, *slots], strict=True):
            variable.assign(value)

    return step
