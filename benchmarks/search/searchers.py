"""Our searchers and their peers, each through its own library's code."""

import itertools
import math
import tempfile
import warnings
from functools import partial
from typing import Any

import hyperopt
import keras_tuner as kt
import numpy as np
import optuna
from optuna import pruners, samplers

from benchmarks.search.ledger import Ledger
from benchmarks.tasks import EPOCHS
from keras_adacomp.tuning import BLiEOracle, ZoomingOracle
from keras_adacomp.tuning.supervisor import OBJECTIVE, PLANNED_EPOCHS, Supervisor

ERROR = kt.Objective("error", "min")
MANY = 1000


class _Tuner(kt.Tuner):
    """A plain tuner whose trials are the ledger's."""

    def run_trial(self, trial: Any, ledger: Ledger) -> float:
        orders = trial.hyperparameters.values

        def listener(epoch: int, error: float) -> bool:
            if isinstance(self.oracle, Supervisor):  # what ZoomingTuner's callback does
                report = {PLANNED_EPOCHS: ledger.problem.epochs, OBJECTIVE: error}
                return self.oracle.update_trial(trial.trial_id, report).status == "STOPPED"
            return epoch + 1 == orders.get("tuner/epochs")

        self.ledger = ledger
        return ledger.train(dict(orders), listener, orders.get("tuner/initial_epoch", 0))

    def on_trial_end(self, trial: Any) -> None:
        super().on_trial_end(trial)
        give_answer(self.oracle, self.ledger)


def give_answer(oracle: kt.Oracle, ledger: Ledger) -> None:
    best = [trial.hyperparameters.values for trial in oracle.get_best_trials()]
    values = best[0] if best else None
    ledger.answer(values, min((values or {}).get("tuner/epochs", EPOCHS), EPOCHS))


def keras_tuner(oracle: type, ledger: Ledger, seed: int, **options: Any) -> None:
    space = kt.HyperParameters()
    for each in ledger.problem.ranges:
        each.declare(space)
    # KerasTuner takes a seed of 0 for none, and its next seeds for the following draws.
    search = oracle(objective=ERROR, hyperparameters=space, seed=1 + 1000 * seed, **options)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        search.verbose = 0
        _Tuner(search, directory=folder).search(ledger)


def optuna_study(sampler: type, startup: int, pruner: Any, ledger: Ledger, seed: int) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        study_name=str(seed),
        sampler=sampler(n_startup_trials=startup, seed=seed),
        pruner=pruner() if pruner else pruners.NopPruner(),
    )

    def objective(trial: optuna.Trial) -> float:
        pruned = False

        def listener(epoch: int, error: float) -> bool:
            nonlocal pruned
            trial.report(error, epoch + 1)
            pruned = epoch + 1 < EPOCHS and trial.should_prune()
            return pruned

        values = {
            each.name: trial.suggest_float(each.name, each.low, each.high, log=each.log)
            for each in ledger.problem.ranges
        }
        error = ledger.train(values, listener)
        if pruned:
            raise optuna.TrialPruned
        return error

    def answer(study: optuna.Study, _: Any) -> None:
        finished = study.get_trials(False, [optuna.trial.TrialState.COMPLETE])
        ledger.answer(study.best_params if finished else None)

    with warnings.catch_warnings(action="ignore"):
        study.optimize(objective, MANY, callbacks=[answer])


def hyperopt_tpe(startup: int, ledger: Ledger, seed: int) -> None:
    space = {
        each.name: hyperopt.hp.loguniform(each.name, math.log(each.low), math.log(each.high))
        if each.log
        else hyperopt.hp.uniform(each.name, each.low, each.high)
        for each in ledger.problem.ranges
    }

    def answer(trials: hyperopt.Trials) -> tuple[bool, list]:
        ledger.answer(trials.argmin)
        return False, []

    hyperopt.fmin(
        ledger.train,
        space,
        partial(hyperopt.tpe.suggest, n_startup_jobs=startup),
        MANY,
        rstate=np.random.default_rng(seed),
        verbose=False,
        early_stop_fn=answer,
    )


def refining_grid(ledger: Ledger, seed: int) -> None:
    """The middle, then the quarters, then the eighths, and so on."""
    (rate,), results = ledger.problem.ranges, []
    for depth in itertools.count(1):
        for odd in np.random.default_rng(seed).permutation(range(1, 2**depth, 2)):
            value = rate.at(odd / 2**depth)
            results.append((ledger.train({rate.name: value}), value))
            ledger.answer({rate.name: min(results)[1]})


def even_grid(ledger: Ledger, seed: int) -> None:
    """An even grid of every size in turn, each charged for its own points alone."""
    (rate,) = ledger.problem.ranges
    for size in itertools.count(1):
        ledger.trials = ledger.epochs = 0
        values = [{rate.name: rate.at((cell + 0.5) / size)} for cell in range(size)]
        ledger.answer(min(values, key=ledger.train))


def _kt(oracle: type, **options: Any) -> Any:
    return partial(keras_tuner, oracle, **options)


def _optuna(sampler: type, startup: int, pruner: Any = None) -> Any:
    return partial(optuna_study, sampler, startup, pruner)


_TPE, _GP = samplers.TPESampler, samplers.GPSampler
_MEDIAN = partial(pruners.MedianPruner, n_startup_trials=1)
_HALVING = partial(pruners.SuccessiveHalvingPruner, min_resource=1)

OURS = {
    "ZoomingOracle": _kt(ZoomingOracle, max_trials=MANY),
    "ZoomingTuner": _kt(Supervisor, max_trials=MANY),
}
PUBLISHED = {
    "Zooming, paper": _kt(ZoomingOracle, max_trials=MANY, variant="paper"),
    "Zooming, paper, radius/10": _kt(
        ZoomingOracle, max_trials=MANY, variant="paper", radius_scale=0.1
    ),
}
# The number in a name is the count of random start-up trials.
ADAPTIVE = {
    "KerasTuner Bayesian": _kt(kt.oracles.BayesianOptimizationOracle, max_trials=MANY),
    "Optuna TPE (10)": _optuna(_TPE, 10),
    "Optuna TPE (3)": _optuna(_TPE, 3),
    "Optuna GP (10)": _optuna(_GP, 10),
    "Optuna GP (3)": _optuna(_GP, 3),
    "HyperOpt (20)": partial(hyperopt_tpe, 20),
    "HyperOpt (3)": partial(hyperopt_tpe, 3),
}
BLIND = {
    "KerasTuner random": _kt(kt.oracles.RandomSearchOracle, max_trials=MANY),
    "Log grid, refining": refining_grid,
    "Log grid": even_grid,
}
PRUNING = {
    "KerasTuner Hyperband": _kt(
        kt.oracles.HyperbandOracle, max_epochs=EPOCHS, hyperband_iterations=MANY
    ),
    "Optuna TPE (10), default pruner": _optuna(_TPE, 10, pruners.MedianPruner),
    "Optuna TPE (3), median pruner": _optuna(_TPE, 3, _MEDIAN),
    "Optuna TPE (3), halving pruner": _optuna(_TPE, 3, _HALVING),
    "Optuna GP (3), median pruner": _optuna(_GP, 3, _MEDIAN),
}
SEARCHERS = OURS | PUBLISHED | ADAPTIVE | BLIND | PRUNING


def blie(max_trials: int, max_total_epochs: int, alpha: float, beta: float) -> Any:
    return _kt(
        BLiEOracle, max_trials=max_trials, max_total_epochs=max_total_epochs, alpha=alpha, beta=beta
    )


def within_epochs(max_total_epochs: int) -> Any:
    return _kt(Supervisor, max_total_epochs=max_total_epochs)
