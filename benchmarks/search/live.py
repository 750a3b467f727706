"""Times real searches, interleaved, until the answer is within 2% of the best.

KERAS_BACKEND=jax python -m benchmarks.search.live --data-dir DATA
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import keras
import keras_tuner as kt

from benchmarks import records
from benchmarks.search.curves import Replay
from benchmarks.search.ledger import Ledger, Listener, Values
from benchmarks.search.searchers import MANY, SEARCHERS, give_answer
from benchmarks.tasks import EPOCHS, TASKS
from keras_adacomp.tuning import ZoomingTuner
from keras_adacomp.tuning.bandit_oracle import PAUSED_AT

LIVE_TASKS = ["mlp", "housing", "wide"]
# The quickest to a first hit in the replays of these tasks, without and with pruning.
PEERS = ["Optuna GP (3)", "Optuna TPE (3), halving pruner"]
SEEDS = range(1, 20, 4)


class Live(Replay):
    """Trains for real. The range, and the judging of an answer, come from the recorded curves."""

    def __init__(self, task: str, seed: int, data_dir: Path) -> None:
        super().__init__(task, seed)
        self.task, self.data_dir = TASKS[task], data_dir
        self.metric = "val_accuracy" if self.task.kind == "classify" else "val_loss"

    def build(self, rate: float) -> keras.Model:
        warm_up = round(0.03 * self.task.steps)
        schedule = keras.optimizers.schedules.CosineDecay(
            0.0, self.task.steps - warm_up, warmup_target=rate, warmup_steps=warm_up
        )
        model = self.task.build()
        self.task.compile(model, keras.optimizers.Adam(schedule))
        return model

    def fit(self, model: keras.Model, trial: int, callbacks: list) -> keras.callbacks.History:
        _, validation = self.task.data(self.data_dir)
        options = {"validation_data": validation, "validation_batch_size": 500}
        self.task.fit(model, self.data_dir, trial, callbacks=callbacks, **options)
        return model.history

    def train(self, values: Values, trial: int, listener: Listener) -> None:
        """The peers get a bare `fit`: no checkpoints, and no clearing up between trials."""
        keras.utils.set_random_seed(1000 * self.key[1] + trial)
        model = self.build(values["learning_rate"])

        def hear(epoch: int, logs: dict) -> None:
            model.stop_training = listener(epoch, float(self.task.error(logs, "val_")))

        self.fit(model, trial, [keras.callbacks.LambdaCallback(on_epoch_end=hear)])


def zooming_tuner(ledger: Ledger, seed: int) -> None:
    problem = ledger.problem

    class Hypermodel(kt.HyperModel):
        def build(self, hp: kt.HyperParameters) -> keras.Model:
            return problem.build(problem.ranges[0].declare(hp))

        def fit(self, hp: Any, model: keras.Model, callbacks: list, **_: Any) -> Any:
            paused_at = hp.values.get(PAUSED_AT, 0)
            history = problem.fit(model, ledger.trials, callbacks)
            ledger.trials += not paused_at
            ledger.epochs += len(history.epoch) - paused_at
            return history

    class Tuner(ZoomingTuner):
        def on_trial_end(self, trial: Any) -> None:
            super().on_trial_end(trial)
            give_answer(self.oracle, ledger)

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        tuner = Tuner(Hypermodel(), problem.metric, MANY, seed=seed, directory=folder)
        tuner.search(epochs=EPOCHS, verbose=0)


def measure(task: str, searcher: str, seed: int, data_dir: Path) -> records.Record:
    keras.backend.clear_session()
    ledger = Ledger(Live(task, seed, data_dir), most_trials=20, until_hit=True)
    return ledger.run(zooming_tuner if searcher == "ZoomingTuner" else SEARCHERS[searcher], seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    data_dir = parser.parse_args().data_dir
    for task in LIVE_TASKS:  # so that no searcher pays for loading data or importing modules
        Live(task, 0, data_dir).train({"learning_rate": 1e-3}, 0, lambda epoch, error: True)
    Ledger(Replay("mlp", 0), most_trials=5).run(SEARCHERS[PEERS[0]], 0)
    for seed in SEEDS:
        for task in LIVE_TASKS:
            for searcher in ["ZoomingTuner", *PEERS]:
                key = {"task": task, "searcher": searcher, "seed": seed}
                records.once("search_live", key, partial(measure, task, searcher, seed, data_dir))


if __name__ == "__main__":
    main()
