"""Records what `find_learning_rate` answers, seed by seed.

KERAS_BACKEND=jax python -m benchmarks.found_rates --data-dir DATA
"""

import argparse
import functools
import itertools
from pathlib import Path

import keras

from benchmarks import records
from benchmarks.tasks import TASKS
from keras_adacomp import find_learning_rate

NAMES, BASES, SEEDS = ("mlp", "cnn", "housing"), ("adam", "sgd"), 5


def answers(name: str, base: str, data_dir: Path) -> records.Record:
    task, rates = TASKS[name], []
    for seed in range(SEEDS):
        model = task.model(data_dir, seed)
        task.compile(model, keras.optimizers.get(base))
        found = find_learning_rate(model, task.batches(data_dir, seed), shuffle=False)
        rates.append(found.learning_rate)
    return {"rates": rates}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    data_dir = parser.parse_args().data_dir
    for name, base in itertools.product(NAMES, BASES):
        key = {"task": name, "base": base}
        records.once("found_rates", key, functools.partial(answers, name, base, data_dir))
