"""The networks that `fashion_mnist.py` trains. Both take standardized 28 x 28 x 1 images."""

import keras
from keras import layers


def small_network() -> keras.Model:
    """One hidden layer, which trains in a second or two."""
    head = [layers.Dense(64, "relu"), layers.Dense(10)]
    return keras.Sequential([keras.Input((28, 28, 1)), layers.Flatten(), *head])


def paper_cnn() -> keras.Model:
    """The Adacomp paper's CNN as its authors ran it: no dropout, and PyTorch's first kernels."""

    def start() -> dict:
        return {
            "kernel_initializer": keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
        }

    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 3, activation="relu", **start()),
            layers.Conv2D(64, 3, activation="relu", **start()),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(128, "relu", **start()),
            layers.Dense(10, **start()),
        ]
    )
