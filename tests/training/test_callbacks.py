"""Adacomp and TwoPhase beside Keras's callbacks, in either order."""

import csv

import keras
import keras_tuner
import numpy as np
import pytest
from keras import callbacks

from keras_adacomp import Adacomp, TwoPhase, ZoomingTuner
from tests import reference
from tests.training import problems
from tests.training.problems import BACKEND, NOISE


@pytest.mark.backend
@pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])
@pytest.mark.floor
def test_loggers_checkpoints_and_early_stopping(order, tmp_path, capsys):
    model, watch = problems.model(Adacomp(base="adam")), problems.Watch()
    others = [
        callbacks.CSVLogger(tmp_path / "log.csv"),
        callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True),
        callbacks.EarlyStopping(patience=9, restore_best_weights=True),
    ]
    validation = problems.regression(64, seed=2)
    history = problems.fit(
        model, *[TwoPhase(), *others, watch][::order], validation_data=validation, verbose=2
    )
    rows = list(csv.DictReader((tmp_path / "log.csv").open()))
    assert [float(row["phase"]) for row in rows] == [2] * 8
    np.testing.assert_allclose([float(r["learning_rate"]) for r in rows], watch.rates[39::40], 1e-6)
    shown = capsys.readouterr().out
    assert "learning_rate: " in shown and "rollbacks" not in shown
    assert history["rollbacks"] == [0] * 8
    epoch = np.argmin(history["val_loss"])
    best, average = model.get_weights()[0], reference.average(watch.weights[: 40 * (epoch + 1)])
    np.testing.assert_allclose(best, average[0], atol=1e-5)
    assert np.abs(best - watch.weights[40 * epoch + 39][0]).max() > 1e-4
    x, y = validation
    assert np.mean((x @ best + average[1] - y) ** 2) == pytest.approx(
        history["val_loss"][epoch], 1e-3
    )
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "best.keras").weights[0], best)


@pytest.mark.backend
@pytest.mark.floor
def test_validation_and_early_stopping_get_the_average_with_no_callback_of_ours():
    model, watch = problems.model(Adacomp()), problems.Watch()
    x, y = problems.regression(64, seed=2)
    stop = callbacks.EarlyStopping(patience=9, restore_best_weights=True)
    losses = problems.fit(model, stop, watch, validation_data=(x, y), epochs=5)["val_loss"]
    averages = [reference.average(watch.weights[:steps]) for steps in range(40, 201, 40)]
    np.testing.assert_allclose(losses, [np.mean((x @ k + b - y) ** 2) for k, b in averages], 1e-3)
    np.testing.assert_allclose(model.get_weights()[0], averages[np.argmin(losses)][0], atol=1e-5)

    model.compile("sgd", "mse")  # what was left on the model must not disturb another optimizer
    loss = problems.fit(model, validation_data=(x, y), epochs=1)["val_loss"][0]
    assert loss == pytest.approx(model.evaluate(x, y, verbose=0), rel=1e-5)


def test_validation_leaves_a_run_of_very_short_epochs_alone():
    data, models = problems.regression(64), [problems.model(Adacomp()) for _ in range(2)]
    problems.fit(models[0], data=data, epochs=4)
    problems.fit(models[1], data=data, epochs=4, validation_data=data)
    np.testing.assert_array_equal(*map(problems.weights, models))


@pytest.mark.skipif(BACKEND != "tensorflow", reason="loads TensorFlow on any backend")
def test_tensorboard_shows_the_rate_and_the_phase(tmp_path):
    import tensorflow as tf
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    board = callbacks.TensorBoard(tmp_path, write_graph=False)
    history = problems.fit(problems.model(Adacomp()), board, TwoPhase())
    events = EventAccumulator(str(tmp_path / "train")).Reload()
    for name in ("learning_rate", "phase"):
        logged = [tf.make_ndarray(event.tensor_proto) for event in events.Tensors(f"epoch_{name}")]
        np.testing.assert_allclose(logged, history[name])


@pytest.mark.backend
@pytest.mark.parametrize("calibrate", [True, False])
def test_assigned_rates_take_effect_in_both_phases(calibrate):
    def schedule(epoch, rate):
        return rate / 10 if epoch in (6, 10) else rate

    model, watch = problems.model(Adacomp(0.05, calibrate=calibrate)), problems.Watch()
    problems.fit(model, TwoPhase(0.7), callbacks.LearningRateScheduler(schedule), watch, epochs=12)
    for step in (240, 400):
        assert watch.rates[step] / watch.rates[step - 1] == pytest.approx(0.1, rel=0.2)
    assert watch.rates[420] < watch.rates[399] / 10


def test_reduce_on_plateau_takes_effect():
    model, watch = problems.model(Adacomp()), problems.Watch()
    reduce = callbacks.ReduceLROnPlateau("loss", factor=0.01, patience=6, min_delta=1e9)
    problems.fit(model, reduce, watch)
    assert watch.rates[280:].max() < watch.rates[279] / 50


@pytest.mark.backend
def test_a_schedule_that_the_first_step_would_overwrite_is_refused():
    with pytest.raises(ValueError, match="calibrate=False"):
        problems.fit(problems.model(Adacomp()), callbacks.LearningRateScheduler(lambda _: 0.5))


@pytest.mark.backend
@pytest.mark.parametrize("again", [[], [TwoPhase(optimizer="adam")]], ids=["plain", "two phases"])
def test_a_second_fit_trains(again):
    model, watch = problems.model(Adacomp()), problems.Watch()
    problems.fit(model, TwoPhase(optimizer="adam"))
    x, y = problems.regression()
    history = problems.fit(model, *again, watch, data=(x, y + 1))
    assert (history["phase"][0], history["phase"][-1]) == (1, 2 if again else 1)
    assert model.get_weights()[1] == pytest.approx(1.5, abs=0.1)


@pytest.mark.backend
@pytest.mark.parametrize("base", ["sgd", "adam"], ids=["no slots", "slots"])
def test_each_fit_follows_its_own_schedule(base):
    model = problems.model(Adacomp(0.01, base=base, calibrate=False))
    for schedule, last in (("constant", 1), ("linear", 1 / 20)):
        watch = problems.Watch()
        problems.fit(model, TwoPhase(20, schedule=schedule), watch, epochs=1)
        assert watch.rates[39] / watch.rates[20] == pytest.approx(last, rel=1e-4)


@pytest.mark.backend
def test_a_checkpoint_that_comes_first_has_the_average_without_validation(tmp_path):
    model, watch = problems.model(Adacomp()), problems.Watch()
    checkpoint = callbacks.ModelCheckpoint(tmp_path / "{epoch}.weights.h5", save_weights_only=True)
    problems.fit(model, checkpoint, TwoPhase(), watch, epochs=3)
    model.load_weights(tmp_path / "1.weights.h5")
    np.testing.assert_allclose(
        model.weights[0].numpy(), reference.average(watch.weights[:40])[0], atol=1e-5
    )


def test_a_run_that_stopped_early_does_not_plan_the_next():
    model, watch = problems.model(Adacomp()), problems.Watch()
    stop = problems.Watch({119: lambda model: setattr(model, "stop_training", True)})
    problems.fit(model, TwoPhase(), stop, epochs=4)
    problems.fit(model, watch, epochs=1)
    assert watch.rates[-1] > watch.rates[0] / 2


def test_a_later_first_epoch_of_unknown_length_ends_its_decay():
    data = pytest.importorskip("tensorflow").data.Dataset.from_tensor_slices(problems.regression())
    data, watch = data.batch(problems.BATCH).filter(lambda x, y: True), problems.Watch()
    options = {"data": (data,), "batch_size": None, "initial_epoch": 10, "epochs": 13}
    problems.fit(problems.model(Adacomp()), TwoPhase(), watch, **options)
    assert watch.rates[-1] < watch.rates[40] / 30


@pytest.mark.backend
def test_the_average_keeps_a_constraint():
    unit = keras.layers.Dense(3, kernel_constraint=keras.constraints.UnitNorm())
    problems.fit(problems.model(Adacomp(), unit), epochs=1)
    np.testing.assert_allclose(np.linalg.norm(unit.kernel.numpy(), axis=0), 1, atol=1e-5)


def test_total_steps_span_several_fits():
    whole, parts = problems.model(Adacomp()), problems.model(Adacomp())
    problems.fit(whole, TwoPhase(), epochs=4)
    for _ in range(2):
        problems.fit(parts, TwoPhase(total_steps=4 * problems.STEPS), epochs=2)
    np.testing.assert_array_equal(problems.weights(parts), problems.weights(whole))


@pytest.mark.floor
def test_inside_a_search(tmp_path):
    def build(hp):
        return problems.model(Adacomp(), keras.layers.Dense(hp.Choice("units", [2, 4])))

    objective = keras_tuner.Objective("loss", "min")
    tuner = ZoomingTuner(build, objective, max_trials=2, directory=tmp_path, seed=1)
    tuner.search(*problems.regression(), batch_size=16, epochs=8, callbacks=[TwoPhase()], verbose=0)
    assert problems.unseen_loss(tuner.get_best_models()[0]) < 2 * NOISE
