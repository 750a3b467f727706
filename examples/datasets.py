"""Image data for the examples, as (training, test) pairs of uint8 images and labels."""

import gzip
from pathlib import Path

import numpy as np

Split = tuple[np.ndarray, np.ndarray]


def load_sample() -> tuple[Split, Split]:
    """The 6,000 + 1,000 Fashion-MNIST images that ship with the examples."""
    with np.load(Path(__file__).parent / "data" / "fashion_mnist_sample.npz") as file:
        return (file["x_train"], file["y_train"]), (file["x_test"], file["y_test"])


def load_tfds(name: str) -> tuple[Split, Split]:
    """A whole data set through tensorflow-datasets, which downloads it the first time."""
    import tensorflow_datasets as tfds

    train, test = tfds.as_numpy(
        tfds.load(name, split=["train", "test"], batch_size=-1, as_supervised=True)
    )
    return train, test


def load_idx(folder: Path) -> tuple[Split, Split]:
    """The four IDX files of MNIST or Fashion-MNIST, gzipped or not."""
    train, test = (
        (
            _read_idx(folder, f"{part}-images-idx3-ubyte")[..., None],
            _read_idx(folder, f"{part}-labels-idx1-ubyte").astype("int32"),
        )
        for part in ("train", "t10k")
    )
    return train, test


def _read_idx(folder: Path, name: str) -> np.ndarray:
    for path, opener in ((folder / name, open), (folder / f"{name}.gz", gzip.open)):
        if path.is_file():
            try:
                with opener(path, "rb") as file:
                    content = file.read()
                shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
                return np.frombuffer(content, "uint8", offset=4 + shape.nbytes).reshape(shape)
            except (OSError, EOFError, IndexError, ValueError) as error:
                raise SystemExit(
                    f"{path} is not a whole IDX file ({error}). Download it again."
                ) from error
    raise SystemExit(f"{folder} has no {name} or {name}.gz. Give the folder of the four IDX files.")
