"""Jobs as users write them, scored by validation loss. No constant is chosen on those held out."""

from functools import partial
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import data, models, pretrained, tasks
from benchmarks.tasks import TASKS, Splits, Task

USERS, ITEMS = 1000, 600


def _split(x: np.ndarray, y: np.ndarray, validation: int) -> Splits:
    x, y = (part.astype("float32" if part.dtype.kind == "f" else "int32") for part in (x, y))
    return (x[:-validation], y[:-validation]), (x[-validation:], y[-validation:])


def _stack(shape: tuple[int, ...], *stack: layers.Layer) -> keras.Model:
    return keras.Sequential([keras.Input(shape), *stack])


def _price_bands(data_dir: Path) -> Splits:
    train, test = data.housing(data_dir)
    edges = np.quantile(train[1], [0.25, 0.5, 0.75])
    return tuple((x, np.digitize(y[:, 0], edges).astype("int32")) for x, y in (train, test))


def _table_net() -> keras.Model:
    blocks = [
        [layers.Dense(width, "relu"), layers.BatchNormalization(), layers.Dropout(0.2)]
        for width in (128, 64)
    ]
    return _stack((8,), *blocks[0], *blocks[1], layers.Dense(4))


def _rare_shirts(data_dir: Path) -> Splits:
    """Shirts are 2% of the images."""

    def thin(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        kept = (y != 6) | (np.random.default_rng(0).random(len(y)) < 0.18)
        return x[kept], (y[kept, None] == 6).astype("float32")

    return tuple(thin(*split) for split in tasks.pixels("fashion_mnist", data_dir, pool=2))


def _detector() -> keras.Model:
    hidden = layers.Dense(64, "relu"), layers.Dense(32, "relu")
    return _stack((14, 14, 1), layers.Flatten(), *hidden, layers.Dense(1, "sigmoid"))


def _demand(data_dir: Path) -> Splits:
    """Made up: daily and weekly cycles that multiply, and correlated noise."""
    hours = np.arange(9000)
    noise = np.convolve(np.random.default_rng(0).normal(size=9000), 0.7 ** np.arange(30), "same")
    daily = np.maximum(np.sin(2 * np.pi * hours / 24), 0) * (1 + (hours // 24 % 7 < 5))
    rows = sliding_window_view(3 + daily + 0.1 * noise, 33)
    return _split(rows[:, :-1, None] - 3.5, rows[:, -1:], 1500)


def _ratings(data_dir: Path) -> Splits:
    """Made up: stars from five factors, with a few popular items."""
    random = np.random.default_rng(0)
    users, items = random.normal(size=(USERS, 5)), random.normal(size=(ITEMS, 5))
    who, what = (
        random.integers(USERS, size=90_000),
        (ITEMS * random.random(90_000) ** 2).astype(int),
    )
    stars = 3.5 + 0.4 * (users[who] * items[what]).sum(1) + 0.3 * items[what, 0]
    return _split(np.c_[who, what], random.normal(stars, 0.4)[:, None], 8000)


def _recommender() -> keras.Model:
    pair = keras.Input((2,), dtype="int32")
    user, item = layers.Embedding(USERS, 16)(pair[:, 0]), layers.Embedding(ITEMS, 16)(pair[:, 1])
    hidden = layers.Dense(32, "relu")(layers.Concatenate()([user, item, user * item]))
    return keras.Model(pair, layers.Dense(1)(hidden))


def _ripple(data_dir: Path) -> Splits:
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (6000, 2))
    y = np.cos(3 * np.hypot(*x.T)) * np.exp(-0.3 * x[:, 0])
    return _split(x, random.normal(y, 0.05)[:, None], 2000)


class Sample(layers.Layer):
    """A variational autoencoder's latent draw, and its KL term for each of 196 pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.seeds = keras.random.SeedGenerator()

    def call(self, mean: keras.KerasTensor, log_variance: keras.KerasTensor) -> keras.KerasTensor:
        divergence = ops.sum(ops.exp(log_variance) + mean**2 - 1 - log_variance, -1) / 2
        self.add_loss(ops.mean(divergence) / 196)
        noise = keras.random.normal(ops.shape(mean), seed=self.seeds)
        return mean + ops.exp(log_variance / 2) * noise


def _vae() -> keras.Model:
    inputs = keras.Input((196,))
    hidden = layers.Dense(128, "relu")(inputs)
    code = Sample()(layers.Dense(8)(hidden), layers.Dense(8)(hidden))
    return keras.Model(inputs, layers.Dense(196, "sigmoid")(layers.Dense(128, "relu")(code)))


def _flat_digits(data_dir: Path) -> Splits:
    train, test = (x.reshape(len(x), -1) for x, _ in tasks.pixels("mnist", data_dir, pool=2))
    return (train, train), (test[:4000], test[:4000])


def _noisy_clothes(data_dir: Path) -> Splits:
    clean = tasks.pixels("fashion_mnist", data_dir, pool=2)[0][0][:21_000]
    return _split(np.random.default_rng(0).normal(clean, 0.25), clean, 1000)


def _denoiser() -> keras.Model:
    return _stack(
        (14, 14, 1),
        layers.Conv2D(16, 3, 2, "same", activation="relu"),
        layers.Conv2D(16, 3, 1, "same", activation="relu"),
        layers.Conv2DTranspose(16, 3, 2, "same", activation="relu"),
        layers.Conv2D(1, 3, 1, "same", activation="sigmoid"),
    )


def _new_head(model: keras.Model) -> keras.Model:
    model.trainable = False
    features = model.layers[-3].output
    return keras.Model(model.inputs[0], layers.Dense(10)(layers.Dropout(0.1)(features)))


def _with_lora(model: keras.Model) -> keras.Model:
    for layer in model._flatten_layers():  # private, but attention's projections are nested
        if isinstance(layer, layers.Dense | layers.EinsumDense):
            layer.enable_lora(4)
    for weight in model.weights:
        weight.trainable = "lora" in weight.name
    return model


def _vision_transformer(width: int = 32) -> keras.Model:
    inputs = keras.Input((28, 28, 1))
    x = models.PositionEmbedding()(layers.Reshape((16, width))(layers.Conv2D(width, 7, 7)(inputs)))
    for _ in range(2):
        normal = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(2, width // 2)(normal, normal)
        x = x + layers.Dense(width)(layers.Dense(64, "gelu")(layers.LayerNormalization()(x)))
    return keras.Model(inputs, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def _large() -> keras.Model:
    """Eleven million weights, got as beginners get them: by flattening without pooling."""
    body = layers.Conv2D(64, 3, activation="relu"), layers.Flatten(), layers.Dense(256, "relu")
    return _stack((28, 28, 1), *body, layers.Dense(10))


def _few(name: str, rows: int, data_dir: Path, **options: int) -> Splits:
    (x, y), (x_test, y_test) = tasks.pixels(name, data_dir, **options)
    return (x[:rows], y[:rows]), (x_test[:2000], y_test[:2000])


def _few_prices(data_dir: Path) -> Splits:
    (x, y), (x_test, y_test) = data.housing(data_dir)
    return (x[:3000], y[:3000] / 1e5), (x_test, y_test / 1e5)


def _curve_net() -> keras.Model:
    return _stack((2,), layers.Dense(48, "tanh"), layers.Dense(48, "tanh"), layers.Dense(1))


def _forecaster() -> keras.Model:
    return _stack((32, 1), layers.LSTM(24), layers.Dense(1))


_tuning = TASKS["fine_tuning"]
_held_out = partial(Task, held_out=True)
_few_clothes = partial(_few, "fashion_mnist", 20_000)

JOBS = {
    "table": Task(_table_net, _price_bands, "label", 1500, 128),
    "imbalanced": Task(_detector, _rare_shirts, "probability", 1500, 64),
    "recommender": Task(_recommender, _ratings, "regress", 1500, 256),
    "denoiser": Task(_denoiser, _noisy_clothes, "regress", 480, 32),
    "lora": Task(
        _tuning.build, _tuning.load, "label", 300, 16, False, _tuning.pretraining, _with_lora
    ),
    "sixty_steps": Task(
        partial(models.mlp, (14, 14, 1), [128, 64], 10),
        partial(_few, "mnist", 4000, pool=2),
        "label",
        60,
        128,
    ),
    "large": Task(_large, _few_clothes, "label", 120, 64),
    "forecaster": _held_out(_forecaster, _demand, "regress", 900, 32),
    "curve_fit": _held_out(_curve_net, _ripple, "regress", 1800, 64),
    "vae": _held_out(_vae, _flat_digits, "probability", 1500, 64),
    "frozen_features": _held_out(
        models.small_cnn,
        partial(_few, "mnist", 10_000),
        "label",
        300,
        32,
        pretraining=TASKS["cnn"],
        adapt=_new_head,
    ),
    "small_table": _held_out(
        partial(models.mlp, (8,), [64, 32], 1), _few_prices, "regress", 180, 64
    ),
    "vision_transformer": _held_out(_vision_transformer, _few_clothes, "label", 480, 32),
}
# These need KerasHub and a download, so they run only when named.
PRETRAINED = {
    "minilm": Task(pretrained.text_model, pretrained.fortunes, "label", 120, 16),
    "resnet18": Task(pretrained.image_model, pretrained.photographs, "label", 90, 32),
}
EVERY = {**TASKS, **JOBS, **PRETRAINED}
