"""Records the experiments of the Adacomp paper.

python -m benchmarks.paper [EXPERIMENT ...] [--small] [--data-dir DATA] [--methods METHOD ...]
"""

import argparse
import itertools
import multiprocessing
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import optimizers

from benchmarks import cifar_models, data, records
from examples.networks import paper_cnn
from keras_adacomp import Adacomp, AdacompWarning, TwoPhase
from keras_adacomp.training import branching
from keras_adacomp.training.rules.scalars import changed
from keras_adacomp.training.rules.state import State


class Run(NamedTuple):
    """One cell of an experiment. `images=None` is the whole training set."""

    dataset: str
    net: str
    method: str
    rate: float
    epochs: int
    beta: float
    batch_size: int = 64
    seed: int = 1
    images: int | None = None


class StaleLoss(Adacomp):
    """As in the authors' Fashion-MNIST script: Δ is against a loss from up to 10 steps ago."""

    def apply(self, grads: Sequence, trainable_variables: Sequence | None = None) -> None:
        stale = State.of(*branching.fetch(self.step.state)).window.last
        super().apply(grads, trainable_variables)
        state = State.of(*branching.fetch(self.step.state))
        window = changed(state.window, state.pace.age % 10 != 1, last=stale)
        self.step.state.assign(state._replace(window=window).vector())


# With PyTorch's defaults, which the paper used.
RIVALS: dict[str, Callable[[float], keras.Optimizer]] = {
    "sgd": optimizers.SGD,
    "momentum": partial(optimizers.SGD, momentum=0.9),
    "adagrad": partial(optimizers.Adagrad, initial_accumulator_value=0, epsilon=1e-20),
    "rmsprop": partial(optimizers.RMSprop, rho=0.99, epsilon=1e-16),
    "adadelta": partial(optimizers.Adadelta, rho=0.9, epsilon=1e-6),
    "adam": partial(optimizers.Adam, epsilon=1e-8),
    "adamax": partial(optimizers.Adamax, epsilon=1e-8),
}
OURS: dict[str, Callable[[Run], tuple[Adacomp, TwoPhase]]] = {
    "default": lambda run: (Adacomp(beta=5), TwoPhase()),
    "literal": lambda run: (
        Adacomp(run.rate, run.beta, calibrate=False),
        TwoPhase(schedule="step"),
    ),
    "script": lambda run: (
        StaleLoss(run.rate, run.beta, calibrate=False, global_clipnorm=10),
        TwoPhase(0.4, schedule="constant"),
    ),
}
COMPARED = ["default", "literal", *RIVALS]
FIRST_RATES = [1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0, 5.0, 15.0]
TABLE_3_RATES = [0.001, 0.01, 0.1, 1.0]


def _grid(first: Run, **axes: list) -> list[Run]:
    cells = itertools.product(*axes.values())
    return [first._replace(**dict(zip(axes, cell, strict=True))) for cell in cells]


_MNIST = Run("mnist", "paper_cnn", "default", 0.01, 10, 0.6)
_FASHION = _MNIST._replace(dataset="fashion_mnist", epochs=20)
_CIFAR = Run("cifar10", "lenet", "default", 0.01, 100, 5.0, 128)
EXPERIMENTS = {
    # Figures 1 and 2, and Table 2.
    "first_rates": _grid(_MNIST, method=COMPARED, rate=FIRST_RATES),
    # Figure 3.
    "batch_sizes": _grid(_MNIST, method=COMPARED, batch_size=[16, 32, 64, 128]),
    "seeds": _grid(_MNIST, method=COMPARED, seed=[1, 10, 30, 50]),
    # Figure A1.
    "beta": _grid(_MNIST, method=["literal"], beta=[0.6, 1.0, 2.0, 5.0], rate=[0.01, 1.0]),
    # Figures 4 and 5.
    "cifar10": _grid(
        _CIFAR, net=list(cifar_models.BODIES), method=COMPARED, rate=[0.005, 0.05, 0.5]
    ),
    # Table 3.
    "fashion_mnist": _grid(_FASHION, method=[*OURS, *RIVALS], rate=TABLE_3_RATES),
    "kmnist": _grid(_FASHION._replace(dataset="kmnist"), method=COMPARED, rate=TABLE_3_RATES),
    "cifar100": _grid(
        _CIFAR._replace(dataset="cifar100", net="resnet18", epochs=150),
        method=COMPARED,
        rate=TABLE_3_RATES,
    ),
}


def distinct(run: Run) -> Run:
    """The default takes no first rate, so one run stands for a whole row."""
    return run._replace(rate=_MNIST.rate) if run.method == "default" else run


def shrunk(run: Run) -> Run:
    """The size for a machine without a GPU."""
    dataset = "cifar10_10k" if run.dataset == "cifar10" else run.dataset
    return run._replace(dataset=dataset, epochs=2 if run.net == "paper_cnn" else 5, images=10_000)


def train(run: Run, data_dir: Path | None) -> records.Record:
    """The test accuracy after each epoch."""
    (x, y), (x_test, y_test) = data.images(run.dataset, data_dir)
    cnn = run.net == "paper_cnn"
    mean, deviation = (0.1307, 0.3081) if cnn else (0.473, 0.25)
    x, x_test = ((a.astype("float32") / 255 - mean) / deviation for a in (x[: run.images], x_test))
    keras.backend.clear_session()
    keras.utils.set_random_seed(run.seed)
    model = paper_cnn() if cnn else cifar_models.build(run.net, int(y.max()) + 1)
    optimizer, *callbacks = (
        OURS[run.method](run) if run.method in OURS else [RIVALS[run.method](run.rate)]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["accuracy"])
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=AdacompWarning):
        history = model.fit(
            x,
            y[: run.images],
            batch_size=run.batch_size,
            epochs=run.epochs,
            validation_data=(x_test, y_test),
            validation_batch_size=1000,
            callbacks=callbacks,
            verbose=0,
        ).history
    return {
        "accuracies": np.round(history["val_accuracy"], 4).tolist(),
        "rates": history.get("learning_rate"),
        "seconds": time.perf_counter() - start,
        "device": records.device(),
    }


def record(run: Run, data_dir: Path | None) -> None:
    key = {**run._asdict(), "backend": keras.backend.backend()}
    records.once("paper", key, lambda: train(run, data_dir))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", default=EXPERIMENTS, help=", ".join(EXPERIMENTS))
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--small", action="store_true", help="10,000 images; 2 epochs, CIFAR 5")
    parser.add_argument("--epochs", type=int, help="in place of the experiment's own")
    parser.add_argument("--methods", nargs="+", default=[*OURS, *RIVALS], choices=[*OURS, *RIVALS])
    parser.add_argument("--nets", nargs="+", default=["paper_cnn", *cifar_models.BODIES])
    parser.add_argument("--rates", nargs="+", type=float, help="only these first rates")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    arguments = parser.parse_args()
    runs = dict.fromkeys(
        distinct(shrunk(run) if arguments.small else run)
        for method in arguments.methods
        for name in arguments.experiments
        for run in EXPERIMENTS[name]
        if run.method == method and run.net in arguments.nets
        if run.rate in (arguments.rates or [run.rate])
    )
    runs = [run._replace(epochs=arguments.epochs or run.epochs) for run in runs]
    with multiprocessing.get_context("spawn").Pool(arguments.jobs) as pool:
        ended = pool.imap_unordered(partial(record, data_dir=arguments.data_dir), runs)
        for count, _ in enumerate(ended, 1):
            print(f"{count} of {len(runs)} runs", flush=True)


if __name__ == "__main__":
    main()
