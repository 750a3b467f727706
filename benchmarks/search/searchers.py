"""Our searchers and their peers, each through its own library's code."""

import contextlib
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

from benchmarks.search.ledger import Ledger, Values
from keras_adacomp.tuning import BLiEOracle, ZoomingOracle
from keras_adacomp.tuning.bandit_oracle import PAUSED_AT
from keras_adacomp.tuning.supervisor import EPOCH, OBJECTIVE, PAUSABLE, PLANNED_EPOCHS, Supervisor

ERROR = kt.Objective("error", "min")
MANY = 1000


class _Tuner(kt.Tuner):
    """A plain tuner whose trials are the ledger's."""

    def run_trial(self, trial: Any, ledger: Ledger) -> float:
        orders = trial.hyperparameters.values

        def listener(epoch: int, error: float) -> bool:
            if isinstance(self.oracle, Supervisor):  # what ZoomingTuner's callback does
                news = {PLANNED_EPOCHS: ledger.problem.epochs, EPOCH: epoch + 1, PAUSABLE: 1}
                answer = self.oracle.update_trial(trial.trial_id, news | {OBJECTIVE: error})
                return answer.status != "RUNNING"
            return epoch + 1 == orders.get("tuner/epochs")

        self.ledger = ledger
        if PAUSED_AT in orders:
            return ledger.train(dict(orders), listener, orders[PAUSED_AT], int(trial.trial_id))
        return ledger.train(dict(orders), listener, orders.get("tuner/initial_epoch", 0))

    def on_trial_end(self, trial: Any) -> None:
        super().on_trial_end(trial)
        give_answer(self.oracle, self.ledger)


def give_answer(oracle: kt.Oracle, ledger: Ledger) -> None:
    for trial in oracle.get_best_trials():
        values = trial.hyperparameters.values
        stopped = (
            isinstance(oracle, Supervisor) and oracle.runs[trial.trial_id].outcome == "stopped"
        )
        epochs = oracle.runs[trial.trial_id].epochs if stopped else values.get("tuner/epochs")
        return ledger.answer(values, epochs)
    ledger.answer(None)


def keras_tuner(oracle: type, ledger: Ledger, seed: int, **options: Any) -> None:
    space = kt.HyperParameters()
    for each in ledger.problem.ranges:
        each.declare(space)
    # KerasTuner takes a seed of 0 for none, and its next seeds for the following draws.
    if oracle is kt.oracles.HyperbandOracle:
        options["max_epochs"] = ledger.problem.epochs
    search = oracle(objective=ERROR, hyperparameters=space, seed=1 + 1000 * seed, **options)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        search.verbose = 0
        _Tuner(search, directory=folder).search(ledger)


class Suggestions:
    """Lets Optuna answer a space that is declared in KerasTuner's words."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial

    def Float(self, name: str, low: float, high: float, sampling: str = "linear") -> float:
        return self.trial.suggest_float(name, low, high, log=sampling == "log")

    def Int(self, name: str, low: int, high: int, sampling: str = "linear") -> int:
        return self.trial.suggest_int(name, low, high, log=sampling == "log")

    def Choice(self, name: str, values: list) -> Any:
        return self.trial.suggest_categorical(name, values)

    def conditional_scope(self, *_: Any) -> contextlib.nullcontext:
        return contextlib.nullcontext()


def optuna_study(sampler: Any, startup: int, pruner: Any, ledger: Ledger, seed: int) -> None:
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
            pruned = epoch + 1 < ledger.problem.epochs and trial.should_prune()
            return pruned

        values = {each.name: each.declare(Suggestions(trial)) for each in ledger.problem.ranges}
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


def glance_then_finish(glance: int, total: int, ledger: Ledger, seed: int) -> None:
    """A few epochs for as many random configurations as fit, and then the best three in full."""
    random, problem = np.random.default_rng(seed), ledger.problem

    def look(values: Values) -> float:
        return ledger.train(values, lambda epoch, error: epoch + 1 == glance)

    count = (total - 3 * (problem.epochs - glance)) // glance
    drawn = [{r.name: r.at(random.random()) for r in problem.ranges} for _ in range(count)]
    ledger.answer(min(sorted(drawn, key=look)[:3], key=partial(ledger.train, start=glance)))


def _random(n_startup_trials: int, seed: int) -> samplers.RandomSampler:
    return samplers.RandomSampler(seed)


def _kt(oracle: type, **options: Any) -> Any:
    return partial(keras_tuner, oracle, **options)


def _optuna(sampler: Any, startup: int, pruner: Any = None) -> Any:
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
    "KerasTuner Hyperband": _kt(kt.oracles.HyperbandOracle, hyperband_iterations=MANY),
    "Optuna TPE (10), default pruner": _optuna(_TPE, 10, pruners.MedianPruner),
    "Optuna TPE (3), median pruner": _optuna(_TPE, 3, _MEDIAN),
    "Optuna TPE (3), halving pruner": _optuna(_TPE, 3, _HALVING),
    "Optuna GP (3), median pruner": _optuna(_GP, 3, _MEDIAN),
}
SEARCHERS = OURS | PUBLISHED | ADAPTIVE | BLIND | PRUNING


WIDE = {
    "ZoomingOracle": OURS["ZoomingOracle"],
    "Optuna TPE (10)": ADAPTIVE["Optuna TPE (10)"],
    "Optuna TPE (4)": _optuna(_TPE, 4),
    "Optuna TPE (4), halving pruner": _optuna(_TPE, 4, _HALVING),
    "Optuna TPE (4), median pruner": _optuna(_TPE, 4, _MEDIAN),
    "Random, halving pruner": _optuna(_random, 0, _HALVING),
    "KerasTuner Hyperband": PRUNING["KerasTuner Hyperband"],
    "Optuna GP (4)": _optuna(_GP, 4),
    "KerasTuner Bayesian": ADAPTIVE["KerasTuner Bayesian"],
    "Optuna GP (4), halving pruner": _optuna(_GP, 4, _HALVING),
}


def within(total: int) -> dict[str, Any]:
    """The searchers for a wide space. Those that can plan are told their budget in epochs."""
    return {
        "ZoomingTuner": within_epochs(total),
        "One epoch, then the best three": partial(glance_then_finish, 1, total),
        "Three epochs, then the best three": partial(glance_then_finish, 3, total),
        **WIDE,
    }


def blie(max_trials: int, max_total_epochs: int, alpha: float, beta: float) -> Any:
    return _kt(
        BLiEOracle, max_trials=max_trials, max_total_epochs=max_total_epochs, alpha=alpha, beta=beta
    )


def within_epochs(max_total_epochs: int) -> Any:
    return _kt(Supervisor, max_total_epochs=max_total_epochs)
