"""The networks of the Zooming paper, and how they are trained."""

import functools
import math
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops

from benchmarks import data, models
from benchmarks.search.ledger import Listener, Problem, Range, Values

SMALL_IMAGES, SMALL_POOL = 2048, 4


class TeacherStudent:
    """y = sum of ReLU(w_j . x), learnt by 100 steps of gradient descent on 10,000 points."""

    def __init__(self, inputs: int, hidden: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        self.seed, self.shape = seed, (hidden, inputs)
        self.x = random.standard_normal((inputs, 10_000), "float32")
        self.y = np.maximum(random.standard_normal(self.shape, "float32") @ self.x, 0).sum(0)
        self.run = functools.cache(self._run)

    def _run(self, rate: float, trial: int) -> dict:
        """Each trial has its own student. It has diverged if it ends worse than it began."""
        random = np.random.default_rng([self.seed, trial + 1])
        weights, losses = random.standard_normal(self.shape, "float32"), []
        with np.errstate(all="ignore"):
            while len(losses) < 100 and math.isfinite(sum(losses)):
                hidden = np.maximum(weights @ self.x, 0)
                error = hidden.sum(0) - self.y
                losses.append(float(error @ error) / len(error))
                weights -= 2 * float(rate) / len(error) * (((hidden > 0) * error) @ self.x.T)
        return {"area": sum(losses), "diverged": not losses[-1] <= losses[0]}


def resnet(depth: int, side: int, classes: int, augment: bool) -> keras.Model:
    """The CIFAR network of "Deep Residual Learning for Image Recognition", with projections."""

    def convolve(x: keras.KerasTensor, width: int, size: int, strides: int) -> keras.KerasTensor:
        decay = keras.regularizers.L2(1e-4)
        x = layers.Conv2D(
            width, size, strides, "same", kernel_initializer="he_normal", kernel_regularizer=decay
        )(x)
        return layers.BatchNormalization(momentum=0.9)(x)

    x = inputs = keras.Input((side, side, 3))
    if augment:
        x = layers.RandomFlip("horizontal")(layers.RandomTranslation(1 / 8, 1 / 8)(x))
    x = ops.relu(convolve(x, 16, 3, 1))
    for width in np.repeat([16, 32, 64], (depth - 2) // 6).tolist():
        strides = width // x.shape[-1]
        shortcut = x if strides == 1 else convolve(x, width, 1, strides)
        x = ops.relu(shortcut + convolve(ops.relu(convolve(x, width, 3, strides)), width, 3, 1))
    return keras.Model(inputs, layers.Dense(classes)(layers.GlobalAveragePooling2D()(x)))


class Cifar(Problem):
    """An MLP under plain SGD, or a ResNet under momentum with the rate cut at 40, 60 and 80%."""

    def __init__(
        self, net: str, dataset: str, epochs: int, small: bool, data_dir: Path | None
    ) -> None:
        self.net, self.dataset, self.epochs = net, dataset, epochs
        self.small, self.data_dir, self.is_mlp = small, data_dir, net.startswith("mlp")
        self.ranges: list[Range] = []
        self.errors: dict[float, float] = {}  # the latest test error at each rate
        self.run = functools.cache(self._run)

    @functools.cached_property
    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        splits = data.images("cifar10_10k" if self.small else self.dataset, self.data_dir)
        if self.small and not self.is_mlp:
            shape = -1, *[32 // SMALL_POOL, SMALL_POOL] * 2, 3
            splits = [
                (x[:SMALL_IMAGES].reshape(shape).mean((2, 4)), y[:SMALL_IMAGES]) for x, y in splits
            ]
        mean = splits[0][0].mean(0, dtype="float32")
        return [(((x - mean) / 255).astype("float32"), y) for x, y in splits]

    def build(self) -> keras.Model:
        x, y = self.splits[0]
        if self.is_mlp:
            return models.mlp(x.shape[1:], [50] * int(self.net[3:]), int(y.max()) + 1)
        return resnet(int(self.net[6:]), x.shape[1], int(y.max()) + 1, augment=not self.small)

    @functools.cached_property
    def model(self) -> keras.Model:
        """Compiled once; each run gets fresh weights."""
        model = self.build()
        optimizer = keras.optimizers.SGD(momentum=0.0 if self.is_mlp else 0.9)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(optimizer, loss, metrics=["accuracy"])
        return model

    def fit(self, rate: float, trial: int, epochs: int, listener: Listener) -> dict[str, list]:
        model = self.model
        keras.utils.set_random_seed(trial)
        model.set_weights(self.build().get_weights())
        for variable in model.optimizer.variables:
            variable.assign(ops.zeros(variable.shape, variable.dtype))

        def schedule(epoch: int) -> float:
            cuts = 0 if self.is_mlp else sum(epoch >= share * epochs for share in (0.4, 0.6, 0.8))
            return float(rate) / 10**cuts

        def hear(epoch: int, logs: dict) -> None:
            model.stop_training = listener(epoch, 1 - logs["val_accuracy"])

        callbacks = [
            keras.callbacks.LearningRateScheduler(schedule),
            keras.callbacks.LambdaCallback(on_epoch_end=hear),
        ]
        train, test = self.splits
        return model.fit(*train, 128, epochs, 0, callbacks, validation_data=test).history

    def _run(self, rate: float, trial: int) -> dict:
        history = self.fit(rate, trial, self.epochs, lambda epoch, error: False)
        return {"area": sum(history["loss"]), "accuracy": max(history["val_accuracy"])}

    def train(self, values: Values, trial: int, listener: Listener) -> None:
        rate, epochs = values["learning_rate"], int(values.get("tuner/epochs", self.epochs))
        self.errors[rate] = 1 - max(self.fit(rate, trial, epochs, listener)["val_accuracy"])
