"""Small seeded problems, and the means to watch a run on them."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np

BACKEND = keras.backend.backend()
FEATURES, BATCH, STEPS, EPOCHS = 6, 16, 40, 8
NOISE = 0.01  # the lowest loss that can be expected
NEED_ARRAYS = {"sample_weight", "validation_split", "validation_data", "steps_per_epoch"}


def regression(rows=BATCH * STEPS, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, FEATURES)).astype("float32")
    y = x @ np.linspace(-1, 1.5, FEATURES)[:, None] + 0.5 + random.normal(0, NOISE**0.5, (rows, 1))
    return x, y.astype("float32")


def model(optimizer, *hidden, cls=keras.Model, loss="mse", **options):
    """A linear model on top of the `hidden` layers, with the same weights on every backend."""
    x = inputs = keras.Input((FEATURES,))
    for layer in (*hidden, keras.layers.Dense(1)):
        x = layer(x)
    built = cls(inputs, x)
    random = np.random.default_rng(1)
    for weight in built.weights:
        if weight.name in ("kernel", "embeddings"):
            weight.assign(random.normal(0, 0.3, weight.shape).astype("float32"))
    built.compile(optimizer, loss, **options)
    return built


def fit(built, *callbacks, data=None, **options):
    options = {"batch_size": BATCH, "epochs": EPOCHS, "shuffle": False, "verbose": 0, **options}
    data = data or regression()
    if BACKEND == "tensorflow" and len(data) == 2 and not options.keys() & NEED_ARRAYS:
        data, options["batch_size"] = [_dataset(data, options["batch_size"])], None
    return built.fit(*data, callbacks=list(callbacks), **options).history


def _dataset(arrays, batch_size):
    """Keras's own pipeline for arrays takes longer to start than one of these epochs to run."""
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
    rows = tf.data.Dataset.from_tensor_slices(keras.tree.lists_to_tuples(arrays))
    return rows.batch(batch_size).with_options(options)


def batches(data=None, epochs=EPOCHS):
    x, y = data or regression()
    return [(x[i : i + BATCH], y[i : i + BATCH]) for i in range(0, len(x), BATCH)] * epochs


def weights(built):
    return np.concatenate([weight.ravel() for weight in built.get_weights()])


def unseen_loss(built):
    x, y = regression(512, seed=1)
    return float(np.mean((keras.ops.convert_to_numpy(built(x)) - y) ** 2))


class Watch(keras.callbacks.Callback):
    """Records the weights and the optimizer's report after each step, and can act before one."""

    def __init__(self, actions=None):
        super().__init__()
        self.actions, self.weights, self.reports = actions or {}, [], []

    def on_train_batch_begin(self, batch, logs=None):
        if len(self.weights) in self.actions:
            self.actions[len(self.weights)](self.model)

    def on_train_batch_end(self, batch, logs=None):
        optimizer = self.model.optimizer
        self.weights.append(self.model.get_weights())
        self.reports.append(getattr(optimizer, "inner_optimizer", optimizer).report())

    @property
    def rates(self):
        return np.array([report.learning_rate for report in self.reports])


def start(module, *arguments, **environment):
    """Run a module of the tests in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "KERAS_BACKEND": BACKEND, **environment},
    )
