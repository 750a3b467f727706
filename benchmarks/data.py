"""Data sets as NumPy arrays, from a folder of local files or through tensorflow-datasets."""

import functools
from pathlib import Path

import numpy as np

from examples.datasets import Split, load_idx, load_tfds


@functools.cache
def images(name: str, data_dir: Path | None) -> tuple[Split, Split]:
    """Training and test images, uint8 with a channel axis, and their labels.

    `data_dir` holds `<name>.npz` (x_train, y_train, x_test, y_test) or, for Fashion-MNIST,
    the four IDX files. Without it the set is downloaded.
    """
    if name == "cifar10_10k" and data_dir is None:
        (x, y), (x_test, y_test) = load_tfds("cifar10")
        return (x[:10_000], y[:10_000]), (x_test[:2_000], y_test[:2_000])
    if data_dir is None:
        return load_tfds(name)
    if name == "fashion_mnist":
        return load_idx(data_dir)
    with np.load(data_dir / f"{name}.npz") as file:
        train, test = (
            (x.reshape(*x.shape[:3], -1), y.reshape(-1).astype("int32"))
            for x, y in ((file[f"x_{part}"], file[f"y_{part}"]) for part in ("train", "test"))
        )
    return train, test


def housing(data_dir: Path) -> tuple[Split, Split]:
    """California housing: eight standardized features, and the price in dollars."""
    table = np.genfromtxt(
        data_dir / "california_housing.csv", delimiter=",", skip_header=1, usecols=range(9)
    )
    table = np.random.default_rng(0).permutation(table[~np.isnan(table).any(axis=1)])
    x, y = table[:, :8], table[:, 8:].astype("float32")
    x = ((x - x[4_000:].mean(axis=0)) / x[4_000:].std(axis=0)).astype("float32")
    return (x[4_000:], y[4_000:]), (x[:4_000], y[:4_000])


def shakespeare(data_dir: Path) -> str:
    """The 1.1 MB of plays that Karpathy collected."""
    return (data_dir / "shakespeare.txt").read_text(encoding="utf-8")
