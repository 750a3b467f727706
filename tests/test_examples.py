"""The examples run offline, as their users run them, and print what they promise."""

import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from examples.datasets import load_idx, load_sample

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(script, folder, *arguments):
    command = [sys.executable, EXAMPLES / script, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, text=True, stdout=subprocess.PIPE).stdout


def percentages(output, label):
    (line,) = (line for line in output.splitlines() if line.startswith(label))
    return [float(number) for number in re.findall(r"([\d.]+)%", line)]


def write_idx(folder, opener=open, suffix=""):
    for part, arrays in zip(("train", "t10k"), load_sample(), strict=True):
        for kind, array in zip(("images-idx3", "labels-idx1"), arrays, strict=True):
            array = array.squeeze().astype("uint8")
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            with opener(folder / f"{part}-{kind}-ubyte{suffix}", "wb") as file:
                file.write(header + array.tobytes())


def test_fashion_mnist(tmp_path):
    output = run("fashion_mnist.py", tmp_path, "--epochs", 3)
    assert "bundled sample" in output and "Device: " in output
    assert min(percentages(output, "Adacomp(beta=5)")) > 75
    assert min(percentages(output, "Adam")) < 30
    assert percentages(output, "SGD, Zooming")[0] > 70
    assert (tmp_path / "fashion_mnist.png").stat().st_size > 10_000


AS_ON_A_GPU = """
import functools, runpy, sys
import keras
from keras_adacomp.training import branching
branching.can_branch = lambda: False
keras.Model.compile = functools.partialmethod(keras.Model.compile, jit_compile=True)
sys.path.insert(0, sys.argv.pop(1))
runpy.run_module("fashion_mnist", run_name="__main__")
"""


def test_fashion_mnist_under_xla_with_the_step_of_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    command = [sys.executable, "-c", AS_ON_A_GPU, EXAMPLES, "--epochs", "1"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert percentages(output, "Adacomp(beta=5)")[0] > 75


def test_regression(tmp_path):
    errors = re.findall(r"off by \$ *([\d,]+)", run("regression.py", tmp_path))
    adam, ours = (int(error.replace(",", "")) for error in errors)
    assert ours < adam / 4


def test_custom_loop(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    assert percentages(run("custom_loop.py", tmp_path), "Test accuracy")[0] > 78


@pytest.mark.parametrize("form", [(open, ""), (gzip.open, ".gz")], ids=["plain", "gzipped"])
def test_idx_files_are_read(form, tmp_path):
    write_idx(tmp_path, *form)
    for read, written in zip(sum(load_idx(tmp_path), ()), sum(load_sample(), ()), strict=True):
        np.testing.assert_array_equal(read, written)


def test_missing_and_cut_idx_files_are_named(tmp_path):
    with pytest.raises(SystemExit, match="no train-images"):
        load_idx(tmp_path)
    write_idx(tmp_path)
    path = tmp_path / "t10k-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(SystemExit, match="t10k-images-idx3-ubyte is not a whole"):
        load_idx(tmp_path)
