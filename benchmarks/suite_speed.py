"""Records the default's step and compile time against Adam's, on each task of the suite.

KERAS_BACKEND=jax python -m benchmarks.suite_speed --data-dir DATA
"""

import argparse
import functools
import itertools
import warnings
from pathlib import Path

import keras

from benchmarks import records, timing
from benchmarks.jobs import JOBS
from benchmarks.tasks import TASKS, Task
from keras_adacomp import Adacomp, AdacompWarning


def measure(task: Task, data_dir: Path) -> records.Record:
    batches, runs = list(itertools.islice(task.batches(data_dir, 0), 50)), []
    for optimizer in (keras.optimizers.Adam(), Adacomp(beta=5)):
        model = task.model(data_dir, 0)
        task.compile(model, optimizer)
        runs.append(timing.by_fit(model, batches))
    base_seconds, seconds = map(timing.compile_seconds, runs)
    return {"base_seconds": base_seconds, "seconds": seconds, **timing.compare(*runs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    data_dir = parser.parse_args().data_dir
    warnings.simplefilter("ignore", AdacompWarning)
    for name, task in (TASKS | JOBS).items():
        records.once("suite_speed", {"task": name}, functools.partial(measure, task, data_dir))
        keras.backend.clear_session()


if __name__ == "__main__":
    main()
