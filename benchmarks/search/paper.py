"""The tables of "Learning Rate Optimization for Deep Neural Networks Using Lipschitz Bandits".

KERAS_BACKEND=jax python -m benchmarks.search.paper table1 table2 table3 table4 [--small]
"""

import argparse
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import records
from benchmarks.search.ledger import Ledger, Listener, Problem, Range, Values
from benchmarks.search.paper_models import Cifar, TeacherStudent
from benchmarks.search.searchers import SEARCHERS, blie, within_epochs

Experiment = Iterator[tuple[records.Record, Callable[[], records.Record]]]
RATES = Range("learning_rate", 0, 1, log=False)
LOG_RATES = Range("learning_rate", 1e-4, 1)
# The paper searches [0, 1] on a linear scale. Only the last of these departs from that.
AREA_SEARCHERS = {
    "HyperOpt": ("HyperOpt (20)", RATES),
    "Zooming, paper": ("Zooming, paper", RATES),
    "Zooming, paper, radius/10": ("Zooming, paper, radius/10", RATES),
    "Default": ("ZoomingOracle", RATES),
    "Default, log range": ("ZoomingOracle", LOG_RATES),
}
CIFAR_SEARCHERS = ["HyperOpt", "Zooming, paper, radius/10", "Default"]
BLIE_SETTINGS = (0.1, 1), (0.1, 2), (1, 1)


class Trace(Problem):
    """The paper's "best trace" objective: the area under the training loss."""

    epochs = 1

    def __init__(self, run: Callable[[float, int], dict], rates: Range) -> None:
        self.run, self.ranges, self.runs = run, [rates], {}

    def train(self, values: Values, trial: int, listener: Listener) -> None:
        run = self.run(values["learning_rate"], trial)
        self.runs.setdefault(values["learning_rate"], []).append(run)
        listener(0, run["area"])


def _best_trace(run: Callable, searcher: str, evaluations: int, seed: int) -> tuple[float, list]:
    """Returns the chosen rate, or NaN if there is none, and its runs."""
    name, rates = AREA_SEARCHERS[searcher]
    problem = Trace(run, rates)
    ledger = Ledger(problem, most_trials=evaluations)
    ledger.run(SEARCHERS[name], seed)
    rate = ledger.values["learning_rate"] if ledger.values else math.nan
    return rate, problem.runs.get(rate, [])


def _mean_of_best_trace(run: Callable, searcher: str, evaluations: int, seed: int) -> dict:
    rate, runs = _best_trace(run, searcher, evaluations, seed)
    means = {name: float(np.mean([each[name] for each in runs])) for name in ("area", "accuracy")}
    return {"rate": rate, **means}


def table1(small: bool, data_dir: Path | None) -> Experiment:
    """The share of searches whose chosen rate diverges on a student that they have not seen."""

    def measure(inputs: int, hidden: int, searcher: str) -> records.Record:
        diverged: dict[str, list] = {"five": [], "ten": []}
        for seed in range(10 if small else 50):
            task = TeacherStudent(inputs, hidden, seed)
            for evaluations, found in zip((5, 10), diverged.values(), strict=True):
                rate, _ = _best_trace(task.run, searcher, evaluations, seed)
                found.append(math.isnan(rate) or task.run(rate, 1000)["diverged"])
        return {"diverged": {name: float(np.mean(found)) for name, found in diverged.items()}}

    for inputs, hidden in (10, 10), (20, 5), (5, 20):
        for searcher in AREA_SEARCHERS:
            key = {"d": inputs, "k": hidden, "searcher": searcher}
            yield key, partial(measure, inputs, hidden, searcher)


def table2(small: bool, data_dir: Path | None) -> Experiment:
    for depth in 1, 3, 5:
        task = Cifar(f"mlp{depth}", "cifar10", 5 if small else 50, small, data_dir)
        for searcher in CIFAR_SEARCHERS:
            for evaluations in 5, 10:
                key = {"layers": depth, "evaluations": evaluations, "searcher": searcher}
                yield key, partial(_mean_of_best_trace, task.run, searcher, evaluations, depth)


def table3(small: bool, data_dir: Path | None) -> Experiment:
    for dataset in ["cifar10"] if small else ["cifar10", "cifar100"]:
        task = Cifar("resnet20", dataset, 5 if small else 200, small, data_dir)
        for searcher in CIFAR_SEARCHERS:
            evaluations = 20 if searcher == "HyperOpt" else 3  # as many as the paper's needed
            key = {"dataset": dataset, "evaluations": evaluations, "searcher": searcher}
            yield key, partial(_mean_of_best_trace, task.run, searcher, evaluations, 0)


def table4(small: bool, data_dir: Path | None) -> Experiment:
    """Equal totals of epochs. A Zooming trial is the total over the paper's count of samples."""

    def measure(task: Cifar, searcher: Callable, total: int) -> records.Record:
        task.ranges, task.errors = [RATES], {}
        ledger = Ledger(task, most_epochs=total)
        ledger.run(searcher, 0)
        error = task.errors[ledger.values["learning_rate"]] if ledger.values else math.nan
        return {"samples": ledger.trials, "accuracy": 1 - error}

    for net, dataset, total, samples in (
        ("resnet20", "cifar10", 300, 3),
        ("resnet20", "cifar10", 600, 3),
        ("resnet56", "cifar10", 400, 2),
        ("resnet56", "cifar100", 600, 3),
    ):
        if small and dataset == "cifar100":
            continue
        epochs = total // 20 if small else total
        task = Cifar(net, dataset, epochs // samples, small, data_dir)
        searchers = {
            "Zooming, paper, radius/10": SEARCHERS["Zooming, paper, radius/10"],
            "Default": within_epochs(epochs),
            **{f"BLiE {a:g}, {b:g}": blie(20, epochs, a, b) for a, b in BLIE_SETTINGS},
        }
        for name, searcher in searchers.items():
            key = {"net": net, "dataset": dataset, "total": total, "searcher": name}
            yield key, partial(measure, task, searcher, epochs)


def main() -> None:
    tables = {table.__name__: table for table in (table1, table2, table3, table4)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=list(tables))
    parser.add_argument("--small", action="store_true", help="a size that suits one CPU core")
    parser.add_argument("--data-dir", type=Path, help="without it, tensorflow-datasets downloads")
    arguments = parser.parse_args()
    for table in arguments.tables:
        for key, run in tables[table](arguments.small, arguments.data_dir):
            records.once("search_paper", {"table": table, "small": arguments.small, **key}, run)


if __name__ == "__main__":
    main()
