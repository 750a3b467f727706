"""Runs every searcher on the recorded learning curves, 20 seeds a task.

python -m benchmarks.search.replay [SEARCHER ...]
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import records
from benchmarks.search.curves import SEEDS, Replay
from benchmarks.search.ledger import BUDGETS, Ledger, Problem
from benchmarks.search.searchers import SEARCHERS
from benchmarks.tasks import TASKS


def measure(problem: Callable[[int], Problem], searcher: str) -> records.Record:
    """The mean log of error over best error at each budget, and each seed's cost of a first hit."""
    # Fitting a Gaussian process for each trial costs more than everything else together.
    most_epochs = 160 if "GP" in searcher or "Bayesian" in searcher else BUDGETS[-1]
    if "GP" in searcher and "pruner" in searcher:
        most_epochs = 80
    ledgers = [Ledger(problem(seed), most_epochs) for seed in range(SEEDS)]
    hits = [ledger.run(SEARCHERS[searcher], seed) for seed, ledger in enumerate(ledgers)]
    excesses = [[each.excess_at(b) for b in BUDGETS if b <= most_epochs] for each in ledgers]
    return {
        "first_hit": [hit["epochs"] if hit["hit"] else None for hit in hits],
        "log_excess": np.log1p(excesses).mean(0).round(4).tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("searchers", nargs="*", default=list(SEARCHERS))
    for searcher in parser.parse_args().searchers:
        for task in TASKS:
            key = {"task": task, "searcher": searcher}
            records.once("search_replay", key, partial(measure, partial(Replay, task), searcher))


if __name__ == "__main__":
    main()
