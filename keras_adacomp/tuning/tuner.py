"""The tuner that adds early stops, seeds and compile reuse to the Zooming oracle."""

from __future__ import annotations

import gc
import json
import random
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import keras_tuner as kt
import numpy as np
from keras_tuner.engine.trial import Trial

from . import description, pausing
from .arguments import nothing_to_search
from .bandit_oracle import SEED, UNUSED
from .doubts import MISJUDGED
from .loading import search_report
from .loss_area import LOSS_AREA, LossArea
from .project import BEST_WEIGHTS, BUILD_CONFIG
from .report import SearchReport, SearchWarning
from .reporter import Reporter
from .reuse import shared_compilations
from .supervisor import Supervisor

FIT_ARGUMENTS = "x", "y", "batch_size", "epochs"
ORACLE_ARGUMENTS = (
    "variant",
    "radius_scale",
    "hyperparameters",
    "allow_new_entries",
    "tune_new_entries",
    "max_retries_per_trial",
    "max_consecutive_failed_trials",
)


class ZoomingTuner(kt.Tuner):
    """Finds a learning rate, and other hyperparameters, in few training steps.

    It chooses trials as `ZoomingOracle` does. It also pauses trials and goes on with the most
    promising, gives each replay its own seed, and on JAX compiles a program only once.

    Args:
        hypermodel: A function from hyperparameters to a compiled model, or a `HyperModel`.
        objective: As for `ZoomingOracle`.
        max_trials: A budget in runs, counting replays and those cut short.
        max_total_epochs: A budget in epochs, over all runs.
        max_minutes: A budget in time. The first budget to run out ends the search.
        stop_early: With `False`, only a diverged run is cut short.
        keep_stopped: How many stopped runs keep their weights, and so can go on.
        seed: Makes the choices, and the seeds of the runs, repeatable.
        **kwargs: The other arguments of `ZoomingOracle` and `keras_tuner.Tuner`.

    Example:
        >>> import tempfile
        >>> def build(hp):
        ...     model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        ...     rate = hp.Float("learning_rate", 1e-5, 1, sampling="log")
        ...     model.compile(keras.optimizers.SGD(rate), "mse")
        ...     return model
        >>> tuner = ZoomingTuner(build, "loss", max_trials=1, directory=tempfile.mkdtemp())
        >>> tuner.search(keras.ops.ones((8, 2)), keras.ops.ones((8, 1)), epochs=2, verbose=0)
        >>> tuner.report().best.values
        {'learning_rate': 0.01}
    """

    def __init__(
        self,
        hypermodel: Any,
        objective: Any,
        max_trials: int | None = None,
        *,
        max_total_epochs: int | None = None,
        max_minutes: float | None = None,
        stop_early: bool = True,
        keep_stopped: int = 16,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        options = {name: kwargs.pop(name) for name in ORACLE_ARGUMENTS if name in kwargs}
        self._supervisor = Supervisor(
            objective,
            max_trials,
            max_total_epochs,
            max_minutes,
            stop_early,
            keep_stopped,
            seed=seed,
            **options,
        )
        super().__init__(self._supervisor, hypermodel, **kwargs)
        self._reporter: Reporter | None = None
        self._searched = False
        self._plain_fit = (
            type(self).run_trial is ZoomingTuner.run_trial
            and type(self.hypermodel).fit is kt.HyperModel.fit
        )
        if self._plain_fit and not self._supervisor.space.axes:
            raise nothing_to_search()

    def search(self, *args: Any, **kwargs: Any) -> None:
        """Runs the search. It takes the arguments of `model.fit`."""
        supervisor = self._supervisor
        epochs = kwargs.get("epochs", 1) - kwargs.get("initial_epoch", 0)
        supervisor.allowance.expect(epochs * self.executions_per_trial)
        is_worker = self.oracle is not supervisor
        if not is_worker:
            self._check_unchanged(args, kwargs)
        supervisor.verbose = kwargs.get("verbose", supervisor.verbose)
        if supervisor.verbose == 1 and (self._plain_fit or "verbose" in kwargs):
            supervisor.progress.alone, self._fit_options = True, {"verbose": 0}
        else:
            supervisor.progress.alone, self._fit_options = False, {}
        self._frozen, self._searched = False, True
        try:
            with shared_compilations():
                super().search(*args, **kwargs)
        finally:
            gc.unfreeze()
            supervisor.progress.close()
        if supervisor.error:  # on a chief, which first had to stop its workers
            raise supervisor.error
        if not is_worker and (best := self.get_best_hyperparameters()):
            self._remember("best", best[0].values)
            supervisor.save()

    def _check_unchanged(self, args: tuple, kwargs: dict[str, Any]) -> None:
        """Refuses to mix new trials with stored ones of another model, length or size of data."""
        store = self._supervisor.open()
        if self._plain_fit:
            args, kwargs = (
                (),
                {"epochs": 1, **dict(zip(FIT_ARGUMENTS, args, strict=False)), **kwargs},
            )
        arguments = description.of_arguments(args, kwargs)
        # Trials that all failed are no reason to refuse the script that mends them.
        if whole := [run for run in store.runs.values() if run.outcome in ("finished", "stopped")]:
            stored = store.descriptions.get("fit")
            if stored is None and self._plain_fit and whole[-1].planned_epochs:
                stored = {"epochs": str(whole[-1].planned_epochs + kwargs.get("initial_epoch", 0))}
            if how := description.difference(stored or {}, arguments):
                raise store.changed(how)
            self._check_model()
        else:
            store.descriptions.clear()
        store.descriptions["fit"] = arguments
        if "default" not in store.descriptions:
            self._remember("default", {})

    def _describe(self, values: dict[str, Any]) -> dict[str, Any]:
        hp = self._supervisor.get_space()
        hp.merge(self._supervisor.store.undeclared(hp.space))
        hp.values |= values
        return description.of_model(self._build_hypermodel(hp)) if self.hypermodel else {}

    def _remember(self, name: str, values: dict[str, Any]) -> None:
        found = {"values": values, "model": self._describe(values)}
        self._supervisor.store.descriptions[name] = found

    def _check_model(self) -> None:
        """Builds the default configuration and the best, and compares them with what they were."""
        store = self._supervisor.open()
        for name in {"default", "best"} & store.descriptions.keys():
            stored = store.descriptions[name]
            if how := description.difference(stored["model"], self._describe(stored["values"])):
                raise store.changed(f"model's {how}")

    def pre_create_trial(self) -> None:
        self._reporter = None

    def on_trial_end(self, trial: Trial) -> None:
        super().on_trial_end(trial)
        if not self._frozen:
            # KerasTuner collects garbage twice a trial, which can take longer than a small trial.
            # By now everything is imported, and this spares it the modules.
            gc.collect()
            gc.freeze()
            self._frozen = True

    def run_trial(self, trial: Trial, *args: Any, **kwargs: Any) -> Any:
        callbacks = list(kwargs.pop("callbacks", None) or [])
        objective, hp = self.oracle.objective, trial.hyperparameters
        if objective.name == LOSS_AREA and not any(isinstance(c, LossArea) for c in callbacks):
            callbacks.append(LossArea())
        if self._reporter is None:  # a subclass may call this once for each fold
            folder = Path(self.get_trial_dir(trial.trial_id))
            self._reporter = Reporter(self.oracle, trial, folder, self.distribution_strategy)
        reporter, kwargs = self._reporter, kwargs | self._fit_options
        _seed(hp.values[SEED])
        self._read: set[str] = set()
        try:
            results = super().run_trial(trial, *args, callbacks=[*callbacks, reporter], **kwargs)
        except Exception:
            # Code that comes after a skipped `fit` may miss what that would have left.
            if not (reporter.stopped and reporter.fits > 1):
                raise
            return reporter.last_result()
        if type(self).run_trial is ZoomingTuner.run_trial:  # or else it may read values itself
            unused = [name for name in hp.values if name not in self._read and "tuner/" not in name]
            hp.values[UNUSED] = json.dumps(unused)
        logged = results[0].history if isinstance(results[0], keras.callbacks.History) else None
        if logged is not None and not objective.has_value(logged):
            raise kt.errors.FatalValueError(
                f"The objective is {objective}, but training logged only {sorted(logged)}. Choose "
                'one of those, or pass validation data to `search` for a "val_" metric.'
            )
        if self._supervisor.allowance.max_total_epochs and not reporter.epochs:
            raise kt.errors.FatalValueError(
                "`max_total_epochs` cannot be kept, since no epoch was seen. Pass the `callbacks` "
                "that `HyperModel.fit` receives on to `model.fit`."
            )
        return results

    def _build_and_fit_model(self, trial: Trial, *args: Any, **kwargs: Any) -> Any:
        """Private in KerasTuner, but the only call that holds just `build` and `fit`."""
        hp = trial.hyperparameters
        hp.values = _Watched(hp.values, self._read)
        try:
            return super()._build_and_fit_model(trial, *args, **kwargs)
        finally:
            hp.values = dict(dict.items(hp.values))

    def get_best_models(self, num_models: int = 1) -> list[keras.Model]:
        """Returns the best weights of each of the best arms, best first. Later ones may be of runs
        that were stopped early."""
        if not self._searched:
            self._check_model()
        trials = self.oracle.get_best_trials(num_models)
        kept = [t for t in trials if Path(self.get_trial_dir(t.trial_id), BEST_WEIGHTS).exists()]
        if kept != trials and kept[:1] == trials[:1]:
            warnings.warn(
                f"{len(trials) - len(kept)} of the best {len(trials)} runs were stopped early and "
                "have no weights. Train them with `get_best_hyperparameters`, or search with a "
                "larger `keep_stopped`.",
                SearchWarning,
                stacklevel=2,
            )
            trials = kept
        return [self.load_model(trial) for trial in trials]

    def load_model(self, trial: Trial) -> keras.Model:
        if trial.trial_id in self._supervisor.store.misjudged:
            raise ValueError(MISJUDGED)
        model, folder = self._try_build(trial.hyperparameters), self.get_trial_dir(trial.trial_id)
        with kt.engine.tuner.maybe_distribute(self.distribution_strategy):
            if not model.built:
                pausing.build(model, json.loads(Path(folder, BUILD_CONFIG).read_text()))
            model.load_weights(Path(folder, BEST_WEIGHTS))
        return model

    def report(self) -> SearchReport:
        """Returns the answer so far: one row for each arm, the good range, and any warnings."""
        return search_report(self)

    def results_summary(self, num_trials: int = 10) -> None:
        """Prints the report, with the best `num_trials` arms."""
        print(self.report().summary(num_trials))


def _seed(seed: int) -> None:
    """As `keras.utils.set_random_seed`, which would import TensorFlow on every backend."""
    random.seed(seed)  # Keras draws the seeds of its layers from here
    np.random.seed(seed)
    if keras.backend.backend() == "tensorflow":
        keras.utils.set_random_seed(seed)
    elif keras.backend.backend() == "torch":
        import torch

        torch.manual_seed(seed)


class _Watched(dict):
    """Notes which values a trial reads. A `build` with one layer never asks for the second's."""

    def __init__(self, values: dict[str, Any], read: set[str]) -> None:
        super().__init__(values)
        self.read = read

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)

    def _all(self) -> dict[str, Any]:
        self.read.update(self.keys())
        return dict(super().items())

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def items(self) -> Any:
        return self._all().items()

    def copy(self) -> dict[str, Any]:
        return self._all()

    def __reduce__(self) -> tuple:
        return dict, (self._all(),)
