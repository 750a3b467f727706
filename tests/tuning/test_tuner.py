"""Searches that train real models."""

import math

import keras
import keras_tuner as kt
import numpy as np
import pytest

from keras_adacomp import Adacomp, TwoPhase
from keras_adacomp.tuning import LossArea, ZoomingOracle, ZoomingTuner

X = np.random.default_rng(0).standard_normal((64, 3)).astype("float32")
Y = X.sum(1, keepdims=True) + np.sin(5 * X[:, :1])


def build(hp, optimizer=keras.optimizers.SGD):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile(optimizer(hp.Float("learning_rate", 1e-4, 1e4, sampling="log")), "mse")
    return model


def fit(tuner, **options):
    tuner.search(X, Y, **{"validation_data": (X, Y), "epochs": 5, "verbose": 0, **options})
    return tuner


class Script(keras.callbacks.Callback):
    """Overwrites the logged loss, and stops when the script ends."""

    def __init__(self, *losses):
        super().__init__()
        self.losses = losses

    def on_epoch_end(self, epoch, logs):
        logs["loss"] = self.losses[epoch]
        self.model.stop_training = epoch + 1 == len(self.losses)


@pytest.mark.backend
@pytest.mark.floor
def test_a_search_returns_distinct_trained_models_and_keeps_only_their_checkpoints(tmp_path):
    tuner = fit(ZoomingTuner(build, "val_loss", 10, seed=0, directory=tmp_path), batch_size=16)
    report, models = tuner.report(), tuner.get_best_models(10)
    optimum = np.linalg.lstsq(np.c_[X, np.ones(64)], Y)[1][0] / 64
    assert report.best.mean < 1.1 * optimum
    assert sum(trial.epochs for trial in report.trials) < 10 * 5
    assert 1 < len(models) == len(list(tmp_path.glob("*/*/*.h5"))) < 10
    losses = [float(np.mean((keras.ops.convert_to_numpy(m(X)) - Y) ** 2)) for m in models]
    assert losses == pytest.approx([t.score for t in tuner.oracle.get_best_trials(10)], rel=1e-4)
    assert set(tuner.get_best_hyperparameters()[0].values) == {"learning_rate"}


@pytest.mark.backend
def test_replays_differ_and_a_seeded_search_repeats(tmp_path):
    def adam(hp):
        return build(hp, keras.optimizers.Adam)

    def scores(name):
        options = {"variant": "paper", "radius_scale": 10, "seed": 1, "directory": tmp_path / name}
        report = fit(ZoomingTuner(adam, "loss", 2, **options), epochs=1, batch_size=8).report()
        assert len(report.arms) == 1
        return [trial.score for trial in report.trials]

    first = scores("a")
    assert first[0] != first[1]
    assert scores("b") == first


@pytest.mark.backend
def test_loss_area_is_the_objective_under_a_plain_tuner(tmp_path):
    tuner = kt.Tuner(ZoomingOracle("loss_area", 1), build, directory=tmp_path)
    fit(tuner, epochs=3, callbacks=[Script(3.0, 2.0, 1.0), LossArea()])
    assert tuner.oracle.get_best_trials()[0].score == 6
    assert tuner.get_best_models()[0].built


@pytest.mark.parametrize(("losses", "area"), [((3.0, 2.0), 9), ((0.1, math.nan), None)])
def test_a_run_that_ends_early_gets_no_small_area(tmp_path, losses, area):
    tuner = ZoomingTuner(build, "loss_area", 1, directory=tmp_path)
    assert fit(tuner, epochs=4, callbacks=[Script(*losses)]).report().trials[0].score == area


@pytest.mark.backend
@pytest.mark.filterwarnings("ignore::keras_adacomp.AdacompWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda build, **options: ZoomingTuner(build, "val_loss", 2, **options),
        lambda build, **options: kt.Tuner(ZoomingOracle("val_loss", 2), build, **options),
    ],
    ids=["ZoomingTuner", "kt.Tuner"],
)
def test_adacomp_and_two_phase_train_in_a_search_as_they_do_alone(tmp_path, make):
    def adacomp(hp):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile(Adacomp(beta=hp.Float("beta", 1, 10)), "mse")
        return model

    options = {"epochs": 2, "batch_size": 2, "shuffle": False}
    tuner = fit(make(adacomp, directory=tmp_path), callbacks=[TwoPhase()], **options)
    second = tuner.oracle.trials["1"]
    alone = adacomp(second.hyperparameters).fit(
        X, Y, validation_data=(X, Y), verbose=0, callbacks=[TwoPhase()], **options
    )
    assert second.score == pytest.approx(min(alone.history["val_loss"]))
    predicted = keras.ops.convert_to_numpy(tuner.get_best_models()[0](X))
    best = tuner.oracle.get_best_trials()[0].score
    assert np.mean((predicted - Y) ** 2) == pytest.approx(best, rel=1e-4)


def test_overfitting_is_not_divergence(tmp_path):
    def overfit(epoch, logs):
        logs.update(loss=1 / (1 + epoch), val_loss=[0.5, 0.4, 2.0][epoch])

    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=overfit)]
    tuner = ZoomingTuner(build, "val_loss", 1, directory=tmp_path)
    assert fit(tuner, epochs=3, callbacks=callbacks).report().best.mean == 0.4


def test_a_plain_tuner_averages_executions(tmp_path):
    scores = iter([1.0, 3.0])

    class Twice(kt.HyperModel):
        def build(self, hp):
            return build(hp)

        def fit(self, hp, model, *args, **kwargs):
            return next(scores)

    tuner = kt.Tuner(ZoomingOracle("loss", 1), Twice(), executions_per_trial=2, directory=tmp_path)
    assert fit(tuner).oracle.report().best.mean == 2


def test_an_objective_that_is_not_logged_stops_the_search_at_the_first_trial(tmp_path):
    tuner = ZoomingTuner(build, "val_accuracy", 6, directory=tmp_path)
    with pytest.raises(ValueError, match=r"logged only \['loss', 'val_loss'\]"):
        fit(tuner, epochs=1)
    assert len(tuner.oracle.trials) == 1


def test_a_budget_in_epochs_that_cannot_be_kept_is_refused(tmp_path):
    class Deaf(kt.HyperModel):
        def build(self, hp):
            return build(hp)

        def fit(self, hp, model, *args, **kwargs):
            return 1.0

    tuner = ZoomingTuner(Deaf(), "loss", max_total_epochs=5, directory=tmp_path)
    with pytest.raises(ValueError, match="whole search"):
        fit(tuner, epochs=6)
    with pytest.raises(ValueError, match="no epoch was seen"):
        fit(tuner, epochs=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_stopped": 0}, "above 0"),
        ({"hypermodel": lambda hp: keras.Sequential()}, "no hyperparameter"),
        ({"directory": "none://bucket"}, "local or mounted"),
    ],
)
def test_bad_arguments_are_refused_at_once(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        usual = {"hypermodel": build, "objective": "loss", "max_trials": 2, "directory": tmp_path}
        ZoomingTuner(**usual | options)


def test_a_hyperparameter_that_a_trial_never_reads_is_not_listed(tmp_path):
    def stacked(hp):
        depth = hp.Int("depth", 1, 2, default=2)
        hidden = [keras.layers.Dense(hp.Int(f"units_{n}", 2, 9)) for n in range(depth)]
        model = keras.Sequential([keras.Input((3,)), *hidden, keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    tuner = fit(ZoomingTuner(stacked, "loss", 3, seed=0, directory=tmp_path), epochs=1)
    listed = [arm.values for arm in tuner.report().arms]
    assert {values["depth"] for values in listed} == {1, 2}
    assert all(len(values) == 1 + values["depth"] for values in listed)
    assert [hp.values for hp in tuner.get_best_hyperparameters(3)] == listed
