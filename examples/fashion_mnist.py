"""Trains on Fashion-MNIST from three first rates and with none, then searches for a rate.

With no arguments it uses a bundled sample and a small network, and needs no network access.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import keras
import matplotlib.pyplot as plt
from datasets import load_idx, load_sample, load_tfds
from networks import paper_cnn, small_network

from keras_adacomp import Adacomp, AdacompWarning, RunTrace, TwoPhase, ZoomingTuner
from keras_adacomp.plots import plot_run, plot_search

RATES = (1e-5, 1e-2, 10.0)
# Each gives the optimizer and the callbacks for a first rate.
METHODS = {
    "SGD": lambda rate: (keras.optimizers.SGD(rate), []),
    "Adam": lambda rate: (keras.optimizers.Adam(rate), []),
    "Adacomp as published": lambda rate: (Adacomp(rate, calibrate=False), [TwoPhase()]),
}


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="the paper's CNN on the whole set")
    parser.add_argument("--data-dir", type=Path, help="read the whole set from its four IDX files")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--plot", type=Path, default=Path("fashion_mnist.png"))
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error("--epochs must be at least 1")
    if not arguments.plot.parent.is_dir():
        parser.error(f"--plot must be in a folder that exists; {arguments.plot.parent} does not")
    return arguments


def load(arguments):
    if arguments.data_dir:
        source, splits = f"the IDX files in {arguments.data_dir}", load_idx(arguments.data_dir)
    elif arguments.full:
        source, splits = "tensorflow-datasets", load_tfds("fashion_mnist")
    else:
        source, splits = "the bundled sample (--full trains on the whole set)", load_sample()
    train, test = (((x.astype("float32") / 255 - 0.286) / 0.353, y) for x, y in splits)
    print(f"Data: {len(train[1]):,} training and {len(test[1]):,} test images from {source}")
    return train, test


def main():
    arguments = parse()
    train, test = load(arguments)
    print(f"Device: {keras.distribution.list_devices()[0]}, on {keras.backend.backend()}")
    options = {"batch_size": 64, "epochs": arguments.epochs, "verbose": 0}
    # Some of these runs are meant to diverge, and the table shows which.
    warnings.simplefilter("ignore", AdacompWarning)

    def compiled(optimizer):
        model = paper_cnn() if arguments.full else small_network()
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(optimizer, loss, metrics=["accuracy"])
        return model

    def accuracy(model):
        return f"{model.evaluate(*test, batch_size=500, verbose=0)[1]:10.1%}"

    print(f"\nTest accuracy after {arguments.epochs} epochs")
    print(f"{'First rate':24}" + "".join(f"{rate:10g}" for rate in RATES) + "   s per run")
    for name, method in METHODS.items():
        start = time.perf_counter()
        print(f"{name:24}", end="")
        for rate in RATES:
            keras.utils.set_random_seed(0)
            optimizer, callbacks = method(rate)
            model = compiled(optimizer)
            model.fit(*train, callbacks=callbacks, **options)
            print(accuracy(model), end="", flush=True)
        print(f"{(time.perf_counter() - start) / len(RATES):12.1f}")

    start = time.perf_counter()
    keras.utils.set_random_seed(0)
    model, trace = compiled(Adacomp(beta=5)), RunTrace()  # the trace is only for the picture
    model.fit(*train, callbacks=[trace], **options)
    seconds = time.perf_counter() - start
    print(f"{'Adacomp(beta=5)':24}{accuracy(model)}{'with no rate given':>21}{seconds:11.1f}")

    def build(hp):
        return compiled(keras.optimizers.SGD(hp.Float("rate", 1e-5, 10, sampling="log")))

    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        tuner = ZoomingTuner(build, "val_accuracy", max_trials=8, seed=0, directory=folder)
        tuner.search(*train, validation_split=0.1, **options)
        print(
            f"{'SGD, Zooming search':24}{accuracy(tuner.get_best_models()[0])}"
            f"   at a rate of {tuner.get_best_hyperparameters()[0]['rate']:.2g},"
            f" from 8 trials in {time.perf_counter() - start:.0f} s"
        )

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    plot_run(trace, ax=left).set_title("Adacomp(beta=5)")
    plot_search(tuner, ax=right).set_title("Zooming search for SGD's rate")
    figure.savefig(arguments.plot)
    print(f"\nSaved {arguments.plot}")


if __name__ == "__main__":
    main()
