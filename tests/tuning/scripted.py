"""Searches whose training is a Python function, so that tests know every score."""

import math
import warnings

import keras_tuner as kt

from keras_adacomp.tuning import SearchWarning
from keras_adacomp.tuning.supervisor import (
    EPOCH,
    OBJECTIVE,
    PAUSABLE,
    PLANNED_EPOCHS,
    TRAINING_LOSS,
)


def rate(hp):
    return hp.Float("learning_rate", 1e-6, 1, sampling="log")


def bowl(value, best=1e-2):
    return 1 + 0.2 * math.log10(value / best) ** 2


def rate_bowl(hp):
    return bowl(rate(hp))


class ScriptedTuner(kt.Tuner):
    """A plain tuner. `score(hp)` returns the result of a trial, or its loss after each epoch."""

    def __init__(self, oracle, folder, score, declare=rate, **options):
        oracle.verbose = 0
        self.score, self.seen, self.epochs = score, [], 0
        super().__init__(oracle, declare, directory=folder, project_name="search", **options)

    def run_trial(self, trial):
        self.seen.append(dict(trial.hyperparameters.values))
        result = self.score(trial.hyperparameters)
        if not isinstance(result, list):
            return result
        for epoch in range(self.seen[-1].get("tuner/paused_at", 0), len(result)):
            self.epochs += 1
            report = {PLANNED_EPOCHS: len(result), EPOCH: epoch + 1, PAUSABLE: 1}
            report |= {OBJECTIVE: result[epoch], TRAINING_LOSS: result[epoch]}
            if self.oracle.update_trial(trial.trial_id, report).status != "RUNNING":
                return min(result[: epoch + 1])
        return min(result)


def search(oracle, folder, score=rate_bowl, declare=rate, **options):
    tuner = ScriptedTuner(oracle, folder, score, declare, **options)
    with warnings.catch_warnings(action="ignore", category=SearchWarning):
        tuner.search()
    return tuner


def best_values(tuner):
    return tuner.get_best_hyperparameters()[0].values


def in_turn(*results):
    """A score that gives each result once, whatever the values."""
    remaining = iter(results)
    return lambda hp: next(remaining)
