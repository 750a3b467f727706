"""Records 200 seeded runs with injected faults for each method, and their clean twins.

KERAS_BACKEND=jax python -m benchmarks.faults --data-dir DATA [METHOD ...]
"""

import dataclasses
import functools
import itertools
import warnings
from pathlib import Path

import keras
import numpy as np

from benchmarks import models, records, sweeps
from benchmarks.peers import PEERS
from benchmarks.tasks import TASKS, Task
from keras_adacomp import Adacomp, AdacompWarning, TwoPhase

METHODS = {
    "two_phase": Adacomp,
    "base_adam": lambda: Adacomp(base="adam"),
    "adam": lambda: PEERS["adam"](0),
    "prodigy": lambda: PEERS["prodigy"](0),
}
PROBLEMS = {
    "housing": dataclasses.replace(TASKS["housing"], steps=2000),
    "fashion": dataclasses.replace(
        TASKS["mlp"],
        build=functools.partial(models.mlp, (28, 28, 1), [24], 10),
        steps=1000,
        batch_size=32,
    ),
}
FAULTS = ["nan", "outliers", "jump", "all"]
SEEDS, STRIDE = 25, 10


@functools.cache
def _compiled(task: Task, method: str) -> tuple[keras.Model, list[np.ndarray]]:
    """One compiled model for all the runs, and its optimizer's first state."""
    model = task.build()
    task.compile(model, METHODS[method](), steps_per_execution=STRIDE)
    model.optimizer.build(model.trainable_variables)
    return model, [np.array(variable.numpy()) for variable in model.optimizer.variables]


def run(task: Task, method: str, data_dir: Path, seed: int, fault: str | None) -> records.Record:
    """Ten NaN rows; five rows 1e3 to 1e6 times too large; a rate 1e2 to 1e4 times too large."""
    model, first_state = _compiled(task, method)
    model.set_weights(task.model(data_dir, seed).get_weights())
    model.optimizer.set_weights(first_state)
    batches = itertools.islice(task.batches(data_dir, seed), task.steps)
    x, y = map(np.concatenate, zip(*batches, strict=True))
    random = np.random.default_rng([seed, FAULTS.index(fault) if fault else 0])
    if fault in ("nan", "all"):
        x[random.choice(len(x), 10)] = np.nan
    if fault in ("outliers", "all"):
        for row in random.choice(len(x), 5):
            x[row] *= 10 ** random.uniform(3, 6)
    jump_at, jump = STRIDE * random.integers(1, task.steps // STRIDE), 10 ** random.uniform(2, 4)

    class Jump(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch: int, logs: dict | None = None) -> None:
            if batch == jump_at and fault in ("jump", "all"):
                optimizer = self.model.optimizer
                optimizer.learning_rate = float(optimizer.learning_rate.numpy()) * jump

    ours = isinstance(model.optimizer, Adacomp)
    callbacks = [Jump(), TwoPhase()] if ours else [Jump()]
    model.fit(x, y, batch_size=task.batch_size, shuffle=False, callbacks=callbacks, verbose=0)
    x, y = task.data(data_dir)[1]
    return {"loss": model.evaluate(x, y, batch_size=400, verbose=0, return_dict=True)["loss"]}


def main() -> None:
    arguments = sweeps.parse(__doc__, list(METHODS))
    warnings.simplefilter("ignore", AdacompWarning)
    cells = arguments.methods, PROBLEMS, range(SEEDS), [None, *FAULTS]
    for method, name, seed, fault in itertools.product(*cells):
        records.once(
            "faults",
            {"method": method, "task": name, "seed": seed, "fault": fault},
            functools.partial(run, PROBLEMS[name], method, arguments.data_dir, seed, fault),
        )


if __name__ == "__main__":
    main()
