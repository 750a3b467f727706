"""Real trials that are paused and go on, and trials of several `fit` calls."""

import keras
import keras_tuner as kt
import numpy as np
import pytest

from keras_adacomp import Adacomp, TwoPhase
from keras_adacomp.tuning import SearchWarning, ZoomingTuner

X = np.random.default_rng(0).standard_normal((32, 3)).astype("float32")
Y = X.sum(1, keepdims=True) + np.sin(5 * X[:, :1])
FIT = {"x": X, "y": Y, "validation_data": (X, Y), "batch_size": 8, "shuffle": False, "verbose": 0}


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1, kernel_initializer="ones")

    def call(self, x):
        return self.dense(x)


class Cooling(keras.callbacks.Callback):
    """Keeps a count of its own, which a pause must not lose."""

    def on_train_begin(self, logs=None):
        self.count = 0

    def on_epoch_end(self, epoch, logs=None):
        self.count += 1
        self.model.optimizer.learning_rate = 0.1 / self.count


class Counted(kt.HyperModel):
    """Takes nothing but `callbacks`, and notes the epochs that each call really trains."""

    def __init__(self, optimizer=keras.optimizers.Adam, folds=1):
        super().__init__()
        self.optimizer, self.folds, self.trained = optimizer, folds, []

    def build(self, hp):
        model = Subclassed()
        model.compile(self.optimizer(hp.Choice("lr", [1e-4, 0.05])), "mse")
        return model

    def fit(self, hp, model, callbacks, verbose):
        scores = []
        for fold in range(self.folds):
            epochs = []
            note = keras.callbacks.LambdaCallback(on_epoch_end=lambda e, _, to=epochs: to.append(e))
            model = self.build(hp) if fold else model
            self.history = model.fit(**FIT, epochs=4, callbacks=[note, *callbacks]).history
            self.trained.append((hp["lr"], epochs))
            scores.append(min(self.history["val_loss"]))
        return float(np.mean(scores))


def search(hypermodel, folder, callbacks=(), **options):
    tuner = ZoomingTuner(hypermodel, "val_loss", 4, seed=0, directory=folder, **options)
    tuner.search(callbacks=list(callbacks), verbose=0)
    return tuner


def loss_of(model):
    return float(np.mean((keras.ops.convert_to_numpy(model(X)) - Y) ** 2))


@pytest.mark.backend
@pytest.mark.floor
@pytest.mark.filterwarnings("ignore::keras_adacomp.AdacompWarning")
@pytest.mark.parametrize(
    ("optimizer", "callback"),
    [(keras.optimizers.Adam, Cooling), (lambda rate: Adacomp(beta=5 - rate), TwoPhase)],
    ids=["adam", "adacomp"],
)
def test_a_trial_that_goes_on_equals_a_plain_fit_and_trains_no_epoch_twice(
    tmp_path, optimizer, callback
):
    searched = Counted(optimizer)
    tuner = search(searched, tmp_path, [callback()])
    best = tuner.oracle.get_best_trials()[0]
    legs = [epochs for rate, epochs in searched.trained if rate == best.hyperparameters["lr"]]
    assert legs[:2] == [[0], [1, 2, 3]]
    plain = searched.build(best.hyperparameters).fit(**FIT, epochs=4, callbacks=[callback()])
    assert tuner.oracle.runs[best.trial_id].curve == pytest.approx(plain.history["val_loss"])
    assert loss_of(tuner.get_best_models()[0]) == pytest.approx(best.score, rel=1e-4)


def test_an_epoch_before_the_pause_may_stay_the_best(tmp_path):
    ruin = keras.callbacks.LambdaCallback(on_epoch_end=lambda e, logs: logs.update(val_loss=1 + e))
    tuner = search(Counted(), tmp_path, [ruin])
    best = tuner.oracle.get_best_trials()[0]
    assert (best.score, tuner.oracle.runs[best.trial_id].epochs) == (1, 4)
    first = Counted().build(best.hyperparameters)
    first.fit(**FIT)
    assert loss_of(tuner.get_best_models()[0]) == pytest.approx(loss_of(first))


def test_a_trial_whose_pause_was_deleted_starts_over(tmp_path):
    class Forgetful(Counted):
        def fit(self, *args, **kwargs):
            for notes in tmp_path.glob("*/*/paused_*/notes.json"):
                notes.unlink()
            return super().fit(*args, **kwargs)

    tuner = search(Forgetful(), tmp_path)
    best = tuner.oracle.get_best_trials()[0]
    plain = Counted().build(best.hyperparameters).fit(**FIT, epochs=4)
    assert tuner.oracle.runs[best.trial_id].curve == pytest.approx(plain.history["val_loss"])


def test_folds_that_are_not_needed_are_not_trained_and_stopped_runs_are_returned(tmp_path):
    searched = Counted(folds=2)
    tuner = search(searched, tmp_path)
    assert [epochs for rate, epochs in searched.trained if rate == 1e-4][:2] == [[0], []]
    good = [epochs for rate, epochs in searched.trained if rate == 0.05]
    assert good[:4] == [[0], [], [1, 2, 3], [0, 1, 2, 3]]
    hp = tuner.get_best_hyperparameters()[0]
    assert tuner.report().best.mean == pytest.approx(searched.fit(hp, searched.build(hp), [], 0))
    first, second = map(loss_of, tuner.get_best_models(2))
    assert first < second
    stopped = tuner.oracle.get_best_trials(2)[1].trial_id
    next(tmp_path.glob(f"*/trial_{stopped}/*.h5")).unlink()
    with pytest.warns(SearchWarning, match="keep_stopped"):
        assert len(tuner.get_best_models(2)) == 1


def test_executions_are_averaged(tmp_path):
    def build(hp):
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(hp.Float("lr", 1e-3, 0.1, sampling="log")), "mse")
        return model

    tuner = ZoomingTuner(build, "val_loss", 1, executions_per_trial=2, directory=tmp_path)
    tuner.search(**FIT, epochs=2)
    curve = tuner.oracle.runs["0"].curve
    assert len(set(curve)) == 4
    assert tuner.report().best.mean == pytest.approx((min(curve[:2]) + min(curve[2:])) / 2)


@pytest.mark.floor
def test_callbacks_that_fit_makes_itself_go_on_with_their_patience_weights_and_file(tmp_path):
    class Impatient(Counted):
        def fit(self, hp, model, callbacks, verbose):
            worse = keras.callbacks.LambdaCallback(on_epoch_end=lambda e, logs: logs.update(own=e))
            stop = keras.callbacks.EarlyStopping(
                "own", patience=3, mode="min", restore_best_weights=True
            )
            log = keras.callbacks.CSVLogger(tmp_path / f"{hp['lr']}.csv")
            history = model.fit(**FIT, epochs=6, callbacks=[*callbacks, worse, stop, log])
            self.trained.append((hp["lr"], history.epoch, loss_of(model)))
            return history

    searched = Impatient()
    search(searched, tmp_path)
    paused, whole = [each[1:] for each in searched.trained if each[0] == 0.05][:2]
    assert (paused[0], whole[0]) == ([0], [0, 1, 2, 3])
    assert whole[1] == pytest.approx(paused[1])
    assert len((tmp_path / "0.05.csv").read_text().split()) == 5


def test_folds_in_a_tuners_own_run_trial_are_kept_apart(tmp_path):
    class Folds(ZoomingTuner):
        def run_trial(self, trial, **options):
            curves = []
            for shift in 0, 5:
                data = FIT | {"validation_data": (X, Y + shift), "epochs": 4}
                curves.append(super().run_trial(trial, **data)[0].history["val_loss"])
            return float(np.mean(np.min(curves, 1)))

    tuner = Folds(Counted().build, "val_loss", max_total_epochs=12, seed=0, directory=tmp_path)
    tuner.search(epochs=4, verbose=0)
    hp, plain = tuner.get_best_hyperparameters()[0], []
    for shift in 0, 5:
        data = FIT | {"validation_data": (X, Y + shift), "epochs": 4}
        plain.append(min(Counted().build(hp).fit(**data).history["val_loss"]))
    assert tuner.report().best.mean == pytest.approx(np.mean(plain))
    assert sum(trial.epochs for trial in tuner.report().trials) <= 12


def test_two_stages_finish_within_the_budget_although_the_skipped_one_leaves_no_file(tmp_path):
    class Stages(Counted):
        def fit(self, hp, model, callbacks, verbose):
            model.fit(**FIT, epochs=4, callbacks=callbacks)
            path = tmp_path / f"{hp['lr']}.weights.h5"
            saving = keras.callbacks.ModelCheckpoint(path, save_weights_only=True)
            history = model.fit(**FIT, initial_epoch=4, epochs=8, callbacks=[*callbacks, saving])
            model.load_weights(path)
            return history

    report = search(Stages(), tmp_path, max_total_epochs=10).report()
    assert "failed" not in {trial.outcome for trial in report.trials}
    assert report.best and sum(trial.epochs for trial in report.trials) <= 10
