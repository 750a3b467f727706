"""Searches seven hyperparameters on YAHPO Gym's surrogate of LCBench.

python -m benchmarks.search.lcbench --data-dir DATA [SEARCHER ...]
"""

import argparse
import functools
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks import records
from benchmarks.search.ledger import Ledger, Listener, Problem, Range, Values
from benchmarks.search.searchers import within

EPOCHS = 25
TASKS = range(1, 35)
SEEDS = 3
BUDGETS = [5, 10, 20]  # in whole runs
RANDOM_CONFIGURATIONS = 20_000
# In the order of the surrogate's columns.
RANGES = [
    Range("batch_size", 16, 512, whole=True),
    Range("learning_rate", 1e-4, 0.1),
    Range("momentum", 0.1, 0.99, log=False),
    Range("weight_decay", 1e-5, 0.1, log=False),
    Range("num_layers", 1, 5, log=False, whole=True),
    Range("max_units", 64, 1024, whole=True),
    Range("max_dropout", 0, 1, log=False),
]


@functools.cache
def _surrogate(data_dir: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(data_dir / "lcbench" / "model.onnx", options)


class LCBench(Problem):
    ranges, epochs = RANGES, EPOCHS

    def __init__(self, task: int, data_dir: Path) -> None:
        self.task, self.surrogate = task, _surrogate(data_dir)
        scale = records.once("search_lcbench_scales", {"task": task}, self._scale)
        self.best, self.median = scale["best"], scale["median"]

    def _scale(self) -> records.Record:
        shares = np.random.default_rng(self.task).random((RANDOM_CONFIGURATIONS, len(RANGES)))
        drawn = [[each.at(u) for each, u in zip(RANGES, row, strict=True)] for row in shares]
        errors = np.concatenate([self._errors(part).min(1) for part in np.array_split(drawn, 500)])
        return {"best": float(errors.min()), "median": float(np.median(errors))}

    def _errors(self, rows: np.ndarray | list) -> np.ndarray:
        """The validation error of each configuration after each epoch."""
        epochs = np.tile(np.arange(1, EPOCHS + 1), len(rows))
        numbers = np.c_[epochs, np.repeat(rows, EPOCHS, 0)].astype("float32")
        inputs = {"x_cat": np.full((len(epochs), 1), self.task, "int32"), "x_cont": numbers}
        return 1 - self.surrogate.run(None, inputs)[0][:, 1].reshape(-1, EPOCHS) / 100

    def curve(self, values: Values) -> np.ndarray:
        return self._errors([[values[each.name] for each in RANGES]])[0]

    def train(self, values: Values, trial: int, listener: Listener) -> None:
        any(listener(epoch, float(error)) for epoch, error in enumerate(self.curve(values)))

    def excess(self, values: Values, epochs: int) -> float:
        """The regret: 0 for the best random configuration, and 1 for their median."""
        return float((self.curve(values)[:epochs].min() - self.best) / (self.median - self.best))


def measure(task: int, searcher: str, data_dir: Path) -> records.Record:
    """Each seed's regret at each budget. A searcher that plans runs anew for each budget."""
    problem, regrets = LCBench(task, data_dir), []
    # A Gaussian process for each of several hundred trials would take hours.
    budgets = BUDGETS[: 2 if "GP" in searcher and "pruner" in searcher else None]
    for seed in range(SEEDS):
        ledgers = {}
        for runs in budgets[::-1]:
            search = within(runs * EPOCHS)[searcher]
            if search not in ledgers:
                ledgers[search] = Ledger(problem, runs * EPOCHS)
                ledgers[search].run(search, 100 * task + seed)
            regrets.append(ledgers[search].excess_at(runs * EPOCHS))
    return {"regrets": np.reshape(regrets, (SEEDS, -1)).T[::-1].tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("searchers", nargs="*", default=list(within(1)))
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", type=int, default=TASKS[1::2])
    arguments = parser.parse_args()
    for searcher in arguments.searchers:
        for task in arguments.tasks:
            run = functools.partial(measure, task, searcher, arguments.data_dir)
            records.once("search_lcbench", {"task": task, "searcher": searcher}, run)


if __name__ == "__main__":
    main()
