"""Small jobs drawn at random from a seed: the model, the data, and the way `fit` is called."""

import dataclasses
import functools
from typing import Any

import keras
import numpy as np
from keras import layers

VALIDATION_ROWS = 4000
MOST_EXAMPLES = 600_000  # seen in one run, which bounds its time
# Each trait's values, with their odds.
TRAITS: dict[str, dict[Any, float]] = {
    "kind": {"regress": 4, "binary": 3, "classes": 3},
    "architecture": {"linear": 1, "mlp": 8, "residual": 1, "conv": 1, "gru": 1, "embedding": 1},
    "features": {4: 1, 8: 1, 16: 1, 32: 1},
    "width": {8: 1, 16: 2, 32: 3, 64: 2},
    "depth": {1: 3, 2: 4, 3: 2, 5: 1},
    "activation": {"relu": 5, "tanh": 2, "gelu": 1, "elu": 1, "sigmoid": 1},
    "normalization": {None: 6, "batch": 2, "layer": 2},
    "dropout": {0: 3, 0.2: 1},
    "initializer": {"glorot_uniform": 6, "he_normal": 2, "orthogonal": 1, "random_normal": 1},
    "logits": {True: 1, False: 1},
    "regression_loss": {"mse": 4, "mae": 1, "huber": 1},
    "input_scale": {1: 7, 0.02: 1, 10: 1, 100: 1},
    "input_offset": {0: 4, 2: 1},
    "target_scale": {1: 6, 0.01: 1, 30: 1, 1000: 1},
    "target_offset": {0: 3, 5: 1},
    "rare_share": {0.5: 3, 0.1: 2, 0.02: 1, 0.005: 1},
    "order": {"shuffled": 8, "fixed": 1, "sorted": 1},
    "batch_size": {1: 1, 8: 2, 32: 8, 128: 4, 512: 1, "all": 1},
    "noise": {0.02: 1, 0.1: 2, 0.4: 1},
    "call": {"once": 4, "two_phase": 3, "several_fits": 1, "early_stopping": 2},
}
Job = dataclasses.make_dataclass("Job", ["seed", "rows", "epochs", *TRAITS], frozen=True)


def draw(seed: int) -> Any:
    """A job of 10 to 20,000 steps."""
    random = np.random.default_rng([seed, 0])
    traits = {
        name: list(odds)[
            random.choice(len(odds), p=np.divide([*odds.values()], sum(odds.values())))
        ]
        for name, odds in TRAITS.items()
    }
    steps, passes = np.exp(random.uniform(np.log([10, 1]), np.log([20_000, 100])))
    if traits["batch_size"] == "all":
        rows = traits["batch_size"] = 1024
    else:
        rows = int(np.clip(steps * traits["batch_size"] / passes, 512, 20_480)) // 512 * 512
    if traits["batch_size"] == 1 and traits["normalization"] == "batch":
        traits["normalization"] = None  # one row has no statistics
    steps = min(steps, MOST_EXAMPLES / traits["batch_size"])
    batches = rows // traits["batch_size"]
    return Job(seed, rows, max(round(steps / batches), -(-10 // batches)), **traits)


@functools.lru_cache(1)
def data(job: Any) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Training and validation rows, labelled by a random network."""
    random = np.random.default_rng([job.seed, 1])
    x = random.normal(size=(job.rows + VALIDATION_ROWS, job.features))
    codes = np.clip(np.round(2 * x + 5), 0, 10)
    if job.architecture == "embedding":
        x = (codes - 5) / 2
    hidden = np.tanh(x @ random.normal(0, 1.5 / job.features**0.5, (job.features, 6)))
    scores = np.c_[hidden, hidden[:, :3] * hidden[:, 3:]] @ random.normal(size=(9, 5))
    scores = random.normal((scores - scores.mean(0)) / scores.std(0), job.noise)
    if job.kind == "regress":
        y = (scores[:, :1] + job.target_offset) * job.target_scale
    elif job.kind == "binary":
        y = scores[:, :1] > np.quantile(scores[:, 0], 1 - max(job.rare_share, 8 / job.rows))
    else:
        y = scores.argmax(1)[:, None]
    x = (x + job.input_offset) * job.input_scale
    if job.architecture == "embedding":
        x = codes + 11 * np.arange(job.features)
    x, y = x.astype("float32"), y.astype("float32")
    rows = np.argsort(y[: job.rows, 0], kind="stable") if job.order == "sorted" else slice(job.rows)
    return (x[rows], y[rows]), (x[job.rows :], y[job.rows :])


def model(job: Any) -> keras.Model:
    keras.utils.set_random_seed(job.seed)
    dense = functools.partial(layers.Dense, kernel_initializer=job.initializer)
    x = inputs = keras.Input((job.features,))
    depth = {"linear": 0, "mlp": job.depth, "residual": job.depth}.get(job.architecture, 1)
    if job.architecture == "embedding":
        x = layers.Flatten()(layers.Embedding(11 * job.features, 4)(x))
    elif job.architecture == "conv":
        x = layers.Conv1D(8, 3, activation=job.activation)(layers.Reshape((-1, 1))(x))
        x = layers.Flatten()(x)
    elif job.architecture == "gru":
        x = layers.GRU(job.width)(layers.Reshape((4, -1))(x))
    for level in range(depth):
        branch = dense(job.width)(x)
        if job.normalization:
            batch = job.normalization == "batch"
            branch = (layers.BatchNormalization if batch else layers.LayerNormalization)()(branch)
        branch = layers.Dropout(job.dropout)(layers.Activation(job.activation)(branch))
        x = x + branch if level and job.architecture == "residual" else branch
    squash = None if job.logits else {"binary": "sigmoid", "classes": "softmax"}.get(job.kind)
    return keras.Model(inputs, dense(5 if job.kind == "classes" else 1, squash)(x))


def loss(job: Any) -> keras.losses.Loss:
    if job.kind == "regress":
        kinds = {"mse": "MeanSquaredError", "mae": "MeanAbsoluteError", "huber": "Huber"}
        return getattr(keras.losses, kinds[job.regression_loss])()
    if job.kind == "binary":
        return keras.losses.BinaryCrossentropy(from_logits=job.logits)
    return keras.losses.SparseCategoricalCrossentropy(from_logits=job.logits)


def error(job: Any, outputs: np.ndarray) -> float:
    """Over that of the best constant guess: squared error, 1 - AUC, or the error rate."""
    y = data(job)[1][1][:, 0]
    if not np.isfinite(outputs).all():
        return np.inf
    if job.kind == "regress":
        return float(np.mean((outputs[:, 0].astype("float64") - y) ** 2) / y.var())
    if job.kind == "classes":
        return float(
            np.mean(outputs.argmax(1) != y) / (1 - np.bincount(y.astype(int)).max() / len(y))
        )
    negatives, positives = np.sort(outputs[y == 0, 0]), outputs[y == 1, 0]
    below = sum(np.searchsorted(negatives, positives, side) for side in ("left", "right")) / 2
    return float(2 * (1 - below.mean() / len(negatives)))
