"""Searches of 30 trials on awkward curves, and over two to four hyperparameters.

python -m benchmarks.search.harder
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.datasets import load_digits

from benchmarks import records
from benchmarks.search.curves import SEEDS
from benchmarks.search.ledger import Ledger, Listener, Problem, Range, Values
from benchmarks.search.searchers import SEARCHERS

TRIALS = 30
COMPARED = ["ZoomingOracle", "Optuna TPE (10)", "Optuna TPE (3)", "KerasTuner random"]


@dataclass
class Formula(Problem):
    """A known function of the unit cube, with a best value of 1, times log-normal noise."""

    function: Callable[[np.ndarray, float], float]
    dimensions: int
    noise: float
    seed: int
    epochs = 1

    def __post_init__(self) -> None:
        names = ["learning_rate", "b", "c", "d"][: self.dimensions]
        self.ranges = [Range(name, 1e-6, 1) for name in names]

    def expected(self, values: Values) -> float:
        point = 1 + np.log10([values[each.name] for each in self.ranges]) / 6
        return self.function(point, (self.seed + 0.5) / SEEDS)

    def train(self, values: Values, trial: int, listener: Listener) -> None:
        luck = np.random.default_rng([self.seed, trial]).standard_normal()
        listener(0, self.expected(values) * math.exp(self.noise * luck))


def valley(x: np.ndarray, place: float) -> float:
    return 1 + min(0.15 * (6 * (x[0] - place)) ** 2, 3)


def cliff(x: np.ndarray, place: float) -> float:
    """The lowest error is at the very brink."""
    return 1 + 2 * (place - x[0]) if x[0] <= place else 1e28


def two_valleys(x: np.ndarray, place: float) -> float:
    """A broad decoy, and a narrower valley that is 20% better, 2.4 decades away."""
    decoy = place + (0.4 if place < 0.5 else -0.4)
    return min(0.2 + valley(x, decoy), 1 + 1.5 * (6 * (x[0] - place)) ** 2)


def branin(x: np.ndarray, place: float) -> float:
    a, b = 15 * x[0] - 5, 15 * x[1]
    bowl = (b - 5.1 * (a / (2 * math.pi)) ** 2 + 5 * a / math.pi - 6) ** 2
    return 1 + (bowl + 10 * (1 - 1 / (8 * math.pi)) * math.cos(a) + 10 - 0.397887) / 10


def hartmann(x: np.ndarray, place: float) -> float:
    widths = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    centres = 1e-4 * np.array(
        [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    )
    return 4.86278 - np.exp(-(widths * (x - centres) ** 2).sum(1)) @ [1, 1.2, 3, 3.2]


@functools.cache
def _digits() -> tuple[np.ndarray, np.ndarray]:
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    return (x[order] / 16 - 0.3).astype("float32"), np.eye(10, dtype="float32")[y[order]]


class Digits(Problem):
    """A 64-32-10 ReLU network on 8 x 8 digits, really trained, by SGD with momentum in NumPy."""

    epochs, training = 5, 1024

    def __init__(self, dimensions: int, seed: int) -> None:
        self.seed, shift = seed, 10 ** (3 * (seed + 0.5) / SEEDS)
        self.ranges = [
            Range("learning_rate", 1e-5 * shift, shift),
            Range("weight_decay", 1e-6, 1),
            Range("momentum", 0, 0.99, log=False),
            Range("batch_size", 16, 512),
        ][:dimensions]

    def loss(self, values: Values, trial: int) -> float:
        random, (x, y) = np.random.default_rng([self.seed, trial]), _digits()
        shapes = (64, 32), (32, 10)
        weights = [random.standard_normal(s, "float32") * math.sqrt(2 / s[0]) for s in shapes]
        speeds = [np.zeros_like(each) for each in weights]
        size = round(values.get("batch_size", 32))

        def forward(rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
            hidden = np.maximum(x[rows] @ weights[0], 0)
            logits = hidden @ weights[1]
            logits -= logits.max(1, keepdims=True)
            return hidden, logits - np.log(np.exp(logits).sum(1, keepdims=True))

        with np.errstate(all="ignore"):
            for _ in range(self.epochs):
                order = random.permutation(self.training)
                for rows in np.array_split(order, round(self.training / size)):
                    hidden, log_odds = forward(rows)
                    error = (np.exp(log_odds) - y[rows]) / len(rows)
                    slopes = x[rows].T @ (error @ weights[1].T * (hidden > 0)), hidden.T @ error
                    for weight, speed, slope in zip(weights, speeds, slopes, strict=True):
                        speed *= values.get("momentum", 0.9)
                        speed += slope + values["weight_decay"] * weight
                        weight -= values["learning_rate"] * speed
            held_out = slice(self.training, None)
            loss = float(-(forward(held_out)[1] * y[held_out]).sum(1).mean())
        return loss if math.isfinite(loss) else math.inf

    def expected(self, values: Values) -> float:
        """Ten runs with seeds that no search has seen."""
        return float(np.mean([self.loss(values, 1000 + run) for run in range(10)]))

    def train(self, values: Values, trial: int, listener: Listener) -> None:
        listener(0, self.loss(values, trial))


PROBLEMS = {
    "One valley, 10% noise": partial(Formula, valley, 1, 0.1),
    "A cliff at the best rate": partial(Formula, cliff, 1, 0.01),
    "Two valleys": partial(Formula, two_valleys, 1, 0.01),
    "Branin, 2 axes": partial(Formula, branin, 2, 0.01),
    "Hartmann, 3 axes": partial(Formula, hartmann, 3, 0.01),
    "Digits: rate, weight decay": partial(Digits, 2),
    "Digits: also momentum": partial(Digits, 3),
    "Digits: also batch size": partial(Digits, 4),
}


def measure(name: str, searcher: str, seeds: range = range(SEEDS)) -> records.Record:
    """The expected error of each seed's answer."""
    errors = []
    for seed in seeds:
        problem = PROBLEMS[name](seed)
        ledger = Ledger(problem, most_trials=TRIALS)
        ledger.run(SEARCHERS[searcher], seed)
        errors.append(float(problem.expected(ledger.values)))
    return {"errors": errors}


def main() -> None:
    for name in PROBLEMS:
        for searcher in COMPARED:
            key = {"problem": name, "searcher": searcher}
            records.once("search_harder", key, partial(measure, name, searcher))


if __name__ == "__main__":
    main()
