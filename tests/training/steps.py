"""Training steps as users write them, for whichever backend is running."""

import keras
from keras import ops

from tests.training.problems import BACKEND

if BACKEND == "tensorflow":
    import tensorflow as tf
elif BACKEND == "jax":
    import jax


def gradients(model, compute_loss, x):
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


class CallsComputeLoss(keras.Model):
    """Never calls `scale_loss`, so it relies on the callback."""

    def update(self, x, y):
        loss, grads = gradients(self, lambda output: self.compute_loss(x, y, output), x)
        self.optimizer.apply(grads, self.trainable_variables)
        return {"loss": loss}

    def train_step(self, *arguments):
        if BACKEND != "jax":
            return self.update(*arguments[0])
        (weights, fixed, slots, metrics), data = arguments
        return stateless(self, self.update, weights, slots, data, fixed, metrics)


class OwnLoss(CallsComputeLoss):
    def update(self, x, y):
        loss, grads = gradients(self, lambda output: ops.mean(ops.square(output - y)), x)
        self.optimizer.observe_loss(loss)
        self.optimizer.apply(grads, self.trainable_variables)
        return {"loss": loss}


def stateless(model, update, weights, slots, data, fixed=(), metrics=()):
    groups = model.trainable_variables, model.optimizer.variables
    mapping = zip([*groups[0], *groups[1]], [*weights, *slots], strict=True)
    with keras.StatelessScope(list(mapping)):
        logs = update(*data)
        weights, slots = ([variable.value for variable in group] for group in groups)
    return logs, (weights, fixed, slots, metrics)


def descend(model, compiled=True):
    """A hand-written step `(x, y) -> None`, compiled where the backend does that."""
    optimizer, loss_function = model.optimizer, keras.losses.get(model.loss)

    def update(x, y):
        loss, grads = gradients(model, lambda output: ops.mean(loss_function(y, output)), x)
        optimizer.scale_loss(loss)  # feeds Adacomp, and lets the speed benchmark's Adam run too
        optimizer.apply(grads, model.trainable_variables)

    if BACKEND == "torch" or not compiled:
        return update
    if BACKEND == "tensorflow":
        return tf.function(update)
    optimizer.build(model.trainable_variables)
    jitted = jax.jit(lambda weights, slots, data: stateless(model, update, weights, slots, data))

    def step(*data):
        groups = model.trainable_variables, optimizer.variables
        _, (weights, _, slots, _) = jitted(*([v.value for v in group] for group in groups), data)
        for variable, value in zip([*groups[0], *groups[1]], [*weights, *slots], strict=True):
            variable.assign(value)

    return step
