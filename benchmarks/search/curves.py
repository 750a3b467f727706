"""Replays the task suite's recorded Adam runs as a problem that costs nothing to train."""

import functools
from collections import defaultdict

import numpy as np
from scipy.interpolate import PchipInterpolator

from benchmarks import records
from benchmarks.search.ledger import Listener, Problem, Range, Values
from benchmarks.tasks import EPOCHS, TASKS

DECADES = 6
SEEDS = 20
# Stands for a run that was not finite, so that curves can be interpolated towards it.
OVERFLOW = 1e30


class Landscape:
    """A task's log error by rate and epoch: for each recorded seed, and their mean."""

    def __init__(self, task: str) -> None:
        runs: dict[float, dict[int, np.ndarray]] = defaultdict(dict)
        for record in records.read("tasks"):
            if (record["task"], record["method"]) == (task, "adam_cosine"):
                curve = np.log([error or OVERFLOW for error in record["curve"]])
                runs[np.log10(record["rate"])][record["seed"]] = curve
        self.exponents = sorted(runs)
        means = np.array([np.mean(list(runs[e].values()), 0) for e in self.exponents])
        table = [
            [runs[e].get(seed, mean) for seed in sorted(set().union(*runs.values()))]
            for e, mean in zip(self.exponents, means, strict=True)
        ]
        self.mean = PchipInterpolator(self.exponents, means)
        self.seeds = PchipInterpolator(self.exponents, table)
        best = means.min(1).argmin()
        self.best_exponent, self.best = self.exponents[best], means[best].min()
        # Drawing among n seeds understates their variance by 1/n. This much more noise restores
        # it, and keeps any two runs from being equal.
        count = len(table[best])
        self.scatter = (table[best] - means[best]) / np.sqrt(count * (count - 1))

    def _exponent(self, rate: float) -> float:
        """Beyond the recorded rates, the outermost run repeats."""
        return np.clip(np.log10(rate), self.exponents[0], self.exponents[-1])

    def expected(self, rate: float) -> np.ndarray:
        return self.mean(self._exponent(rate))

    def draw(self, rate: float, random: np.random.Generator) -> np.ndarray:
        curve = random.choice(self.seeds(self._exponent(rate)))
        errors = np.exp(curve + random.standard_normal(len(self.scatter)) @ self.scatter)
        return np.where(errors < OVERFLOW / 10, errors, np.nan)


landscape = functools.cache(Landscape)


class Replay(Problem):
    """Six decades, placed by the seed so that the best rate falls anywhere in them."""

    epochs = EPOCHS

    def __init__(self, task: str, seed: int) -> None:
        self.landscape, self.key = landscape(task), [list(TASKS).index(task), seed]
        place = (seed % SEEDS + np.random.default_rng(self.key).random()) / SEEDS
        low = self.landscape.best_exponent - place * DECADES
        self.ranges = [Range("learning_rate", 10**low, 10 ** (low + DECADES))]

    def train(self, values: Values, trial: int, listener: Listener) -> None:
        random = np.random.default_rng([*self.key, trial + 1])
        for epoch, error in enumerate(self.landscape.draw(values["learning_rate"], random)):
            if listener(epoch, float(error)):
                break

    def excess(self, values: Values, epochs: int) -> float:
        expected = self.landscape.expected(values["learning_rate"])[:epochs].min()
        return float(np.expm1(expected - self.landscape.best))
