"""What every searcher is given: a problem to train on, and one account of its costs."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Values = dict[str, float]
# Hears the epoch's number, from 0, and its error. Returns whether to stop.
Listener = Callable[[int, float], bool]
TOLERANCE = 0.02
BUDGETS = [*range(10, 100, 2), *range(100, 301, 10)]  # the epochs at which answers are compared


@dataclass(frozen=True)
class Range:
    name: str
    low: float
    high: float
    log: bool = True
    whole: bool = False

    def at(self, share: float) -> float:
        linear = self.low + (self.high - self.low) * share
        value = self.low * (self.high / self.low) ** share if self.log else linear
        return round(value) if self.whole else value

    def declare(self, hp: Any) -> float:
        kind = hp.Int if self.whole else hp.Float
        return kind(self.name, self.low, self.high, sampling="log" if self.log else "linear")


class Problem:
    ranges: list[Range]
    epochs: int

    def train(self, values: Values, trial: int, listener: Listener) -> None:
        """Trains until the end or until the listener stops it."""
        raise NotImplementedError

    def excess(self, values: Values, epochs: int) -> float:
        """How far the expected error after so many epochs is above the best, if known."""
        return math.nan


class Done(BaseException):
    """Ends a search. No searcher catches it, as they do ordinary exceptions."""


@dataclass
class Ledger:
    """Counts every trial and epoch, stopped ones too, and ends the search.

    A search runs until it has used `most_epochs` or `most_trials` or, with `until_hit`, until its
    answer is within 2% of the best.
    """

    problem: Problem
    most_epochs: float = math.inf
    most_trials: float = math.inf
    until_hit: bool = False
    trials: int = 0
    epochs: int = 0
    hit: dict[str, float] | None = None
    answers: list[tuple[int, float]] = field(default_factory=list)  # epochs spent, and excess
    values: Values | None = None
    started: tuple[float, float] = field(
        default_factory=lambda: (time.perf_counter(), time.process_time())
    )

    def train(
        self,
        values: Values,
        listener: Listener | None = None,
        start: int = 0,
        trial: int | None = None,
    ) -> float:
        """Returns a run's best error. One resumed at epoch `start` pays only from there.

        `trial` is the number of the run that it goes on with, if the luck is to be the same.
        """
        errors = []

        def hear(epoch: int, error: float) -> bool:
            if epoch < start:
                errors.extend([] if trial is None else [error])
                return False
            self.epochs += 1
            errors.append(error)
            return bool(listener and listener(epoch, error))

        self.problem.train(values, self.trials if trial is None else trial, hear)
        self.trials += trial is None or not start
        return min((error for error in errors if math.isfinite(error)), default=math.inf)

    def cost(self) -> dict[str, float]:
        return {
            "trials": self.trials,
            "epochs": self.epochs,
            "seconds": time.perf_counter() - self.started[0],
            "cpu_seconds": time.process_time() - self.started[1],
        }

    def answer(self, values: Values | None, epochs: int | None = None) -> None:
        """Takes the searcher's best so far, and for how long it has trained that."""
        self.values = values
        excess = self.problem.excess(values, epochs or self.problem.epochs) if values else math.inf
        self.answers.append((self.epochs, excess))
        if self.hit is None and excess <= TOLERANCE:
            self.hit = self.cost()
        spent = self.epochs >= self.most_epochs or self.trials >= self.most_trials
        if spent or (self.until_hit and self.hit):
            raise Done

    def excess_at(self, epochs: float) -> float:
        return next((excess for cost, excess in self.answers[::-1] if cost <= epochs), math.inf)

    def run(self, searcher: Callable[["Ledger", int], None], seed: int) -> dict[str, Any]:
        """Returns the cost of getting within 2%, or the whole cost if that never happened."""
        with contextlib.suppress(Done):
            searcher(self, seed)
        return {"hit": self.hit is not None, **(self.hit or self.cost())}
