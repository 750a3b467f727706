"""Models with a `train_step` of their own, for whichever backend is running."""

import keras
from keras import ops

from benchmarks.loops import gradients, stateless
from tests.training.problems import BACKEND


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
        logs, weights, slots = stateless(self, self.update, weights, slots, data)
        return logs, (weights, fixed, slots, metrics)


class OwnLoss(CallsComputeLoss):
    def update(self, x, y):
        loss, grads = gradients(self, lambda output: ops.mean(ops.square(output - y)), x)
        self.optimizer.observe_loss(loss)
        self.optimizer.apply(grads, self.trainable_variables)
        return {"loss": loss}
