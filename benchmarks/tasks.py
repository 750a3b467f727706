"""The suite: seventeen small real tasks, of which four are held out from the search only."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import data, models
from examples.datasets import Split

EPOCHS = 10
CACHE = Path(__file__).parent / ".cache"
LENGTH, CHARACTERS, CONTEXT, WORDS = 32, 65, 3, 1000
Splits = tuple[Split, Split]


@dataclass(frozen=True)
class Task:
    """A model, its data and its budget.

    `kind` is "classify", which is scored by its error rate, or "label", "probability" or "regress".
    `adapt` changes a model once it has its pretrained weights.
    """

    build: Callable[[], keras.Model]
    load: Callable[[Path], Splits]
    kind: str
    steps: int
    batch_size: int
    held_out: bool = False
    pretraining: "Task | None" = None
    adapt: Callable[[keras.Model], keras.Model] = lambda model: model

    @functools.cache  # noqa: B019 (tasks live as long as the process)
    def data(self, data_dir: Path) -> Splits:
        """The training and validation splits."""
        return self.load(data_dir)

    def model(self, data_dir: Path, seed: int) -> keras.Model:
        """The model as a run with this seed finds it."""
        trained = CACHE / f"pretrained_{self.pretraining and self.pretraining.steps}.weights.h5"
        if self.pretraining and not trained.exists():
            model = self.pretraining.model(data_dir, seed=99)
            rate = keras.optimizers.schedules.CosineDecay(5e-3, self.pretraining.steps)
            self.compile(model, keras.optimizers.Adam(rate))
            self.pretraining.fit(model, data_dir, seed=99)
            CACHE.mkdir(exist_ok=True)
            model.optimizer = None
            model.save_weights(trained)
        keras.utils.set_random_seed(seed)
        model = self.build()
        if self.pretraining:
            model.load_weights(trained)
        return self.adapt(model)

    def loss(self) -> keras.losses.Loss:
        """What training minimizes."""
        if self.kind == "regress":
            return keras.losses.MeanSquaredError()
        if self.kind == "probability":
            return keras.losses.BinaryCrossentropy()
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def compile(self, model: keras.Model, optimizer: keras.Optimizer, **options: Any) -> None:
        """Compile with the task's loss and metric."""
        metrics = ["accuracy"] if self.kind == "classify" else None
        model.compile(optimizer, **{"loss": self.loss(), "metrics": metrics, **options})

    def batches(self, data_dir: Path, seed: int) -> Iterator[Split]:
        """Shuffled passes over the training split, without end."""
        (x, y), _ = self.data(data_dir)
        random = np.random.default_rng(seed)
        while True:
            order = random.permutation(len(x))[: len(x) - len(x) % self.batch_size]
            for rows in order.reshape(-1, self.batch_size):
                yield x[rows], y[rows]

    def fit(
        self, model: keras.Model, data_dir: Path, seed: int, share: float = 1, **options: Any
    ) -> dict[str, list[float]]:
        """Train for `share` of the task's steps, in ten epochs."""
        return model.fit(
            self.batches(data_dir, seed),
            epochs=EPOCHS,
            steps_per_epoch=round(self.steps * share / EPOCHS),
            shuffle=False,
            verbose=0,
            **options,
        ).history

    def error(self, logs: dict[str, Any], prefix: str = "") -> np.ndarray:
        """The error rate of a classifier and the loss of any other model."""
        if self.kind == "classify":
            return 1 - np.asarray(logs[f"{prefix}accuracy"])
        return np.asarray(logs[f"{prefix}loss"])


def pixels(name: str, data_dir: Path, scale: float = 255, pool: int = 1) -> Splits:
    def prepare(x: np.ndarray) -> np.ndarray:
        side = x.shape[1] // pool
        return x.reshape(len(x), side, pool, side, pool, -1).mean((2, 4), "float32") / scale

    (x, y), (x_test, y_test) = data.images(name, data_dir)
    return (prepare(x), y), (prepare(x_test), y_test)


_fashion = partial(pixels, "fashion_mnist")
_small_mnist = partial(pixels, "mnist", pool=2)


def _reconstruction(data_dir: Path) -> Splits:
    train, test = (x.reshape(len(x), -1) for x, _ in _fashion(data_dir))
    return (train, train), (test[:2_000], test[:2_000])


def _standard_prices(data_dir: Path) -> Splits:
    (x, y), (x_test, y_test) = data.housing(data_dir)
    return (x, (y - y.mean()) / y.std()), (x_test, (y_test - y.mean()) / y.std())


def _characters(data_dir: Path, start: float = 0, stop: float = 1) -> Splits:
    _, codes = np.unique(list(data.shakespeare(data_dir)), return_inverse=True)
    codes = codes[int(start * len(codes)) : int(stop * len(codes))].astype("int32")
    rows = np.random.default_rng(0).permutation(sliding_window_view(codes, LENGTH + 1)[::LENGTH])
    return (rows[1_000:, :-1], rows[1_000:, 1:]), (rows[:1_000, :-1], rows[:1_000, 1:])


def _words(data_dir: Path) -> Splits:
    words = re.findall(r"\w+|[^\w\s]", data.shakespeare(data_dir).lower())
    known = {word: code for code, (word, _) in enumerate(Counter(words).most_common(WORDS - 1), 1)}
    codes = np.array([known.get(word, 0) for word in words], "int32")
    rows = np.random.default_rng(0).permutation(sliding_window_view(codes, CONTEXT + 1))
    return (rows[10_000:, :-1], rows[10_000:, -1]), (rows[:10_000, :-1], rows[:10_000, -1])


def _dense(widths: list[int], outputs: int = 10, side: int = 28) -> Callable[[], keras.Model]:
    return partial(models.mlp, (side, side, 1), widths, outputs)


_transformer = partial(models.transformer, LENGTH, CHARACTERS, pre_norm=True)
_regressor = partial(models.mlp, (8,), [64, 64], 1)

TASKS = {
    "linear": Task(_dense([]), _fashion, "classify", 3000, 128),
    "mlp": Task(_dense([96, 96]), _fashion, "classify", 2000, 128),
    "raw_pixels": Task(_dense([96, 96]), partial(_fashion, scale=1), "classify", 2000, 128),
    "deep_mlp": Task(_dense([48] * 10), _fashion, "classify", 2000, 128),
    "cnn": Task(models.small_cnn, _fashion, "classify", 1500, 64),
    "autoencoder": Task(
        partial(models.mlp, (784,), [64, 32, 64], 784), _reconstruction, "regress", 2000, 64
    ),
    "resnet": Task(models.small_resnet, partial(pixels, "cifar10_10k"), "classify", 1000, 32),
    "gru": Task(partial(models.gru, LENGTH, CHARACTERS), _characters, "label", 1000, 16),
    "pre_norm": Task(_transformer, _characters, "label", 1200, 16),
    "post_norm": Task(partial(_transformer, pre_norm=False), _characters, "label", 1200, 16),
    "fine_tuning": Task(
        _transformer,
        partial(_characters, start=0.8),
        "label",
        600,
        16,
        pretraining=Task(_transformer, partial(_characters, stop=0.8), "label", 4000, 16),
    ),
    "housing": Task(_regressor, _standard_prices, "regress", 5000, 64),
    "housing_dollars": Task(_regressor, data.housing, "regress", 5000, 64),
    "embedding": Task(
        partial(models.next_word, CONTEXT, WORDS), _words, "label", 2000, 128, held_out=True
    ),
    "wide": Task(_dense([2048], side=14), _small_mnist, "classify", 600, 128, held_out=True),
    "short": Task(models.small_cnn, partial(pixels, "mnist"), "classify", 300, 64, held_out=True),
    "long": Task(_dense([32, 32], side=14), _small_mnist, "classify", 30_000, 32, held_out=True),
}
