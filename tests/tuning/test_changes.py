"""A search is never mixed with a different one in the same folder."""

import keras
import numpy as np
import pytest

from keras_adacomp.tuning import ZoomingOracle, ZoomingTuner, search_report
from keras_adacomp.tuning.supervisor import Supervisor

from .scripted import ScriptedTuner, rate, rate_bowl, search

X = np.ones((4, 2), "float32")


def tuner(folder, trials, activation="relu", units=2, optimizer=keras.optimizers.SGD, loss="mse"):
    def build(hp):
        hidden = [keras.layers.Dense(units, activation), keras.layers.Lambda(lambda x: x)]
        model = keras.Sequential([keras.Input((2,)), *hidden, keras.layers.Dense(2)])
        model.compile(optimizer(rate(hp)), loss)
        return model

    return ZoomingTuner(build, "loss", trials, directory=folder)


def test_another_model_length_or_size_of_data_is_refused_and_nothing_is_lost(tmp_path):
    tuner(tmp_path, 1).search(X, X, epochs=2, verbose=0)
    stored = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for model, arguments, message in [
        ({}, {"epochs": 3}, "epochs was 2 and is now 3"),
        ({}, {"x": X[:2], "y": X[:2]}, "shape was"),
        ({"activation": "tanh"}, {}, "activation was relu and is now tanh"),
        ({"units": 3}, {}, "units was 2"),
        ({"optimizer": keras.optimizers.Adam}, {}, "optimizer was SGD"),
        ({"loss": "mae"}, {}, "loss was mse"),
    ]:
        with pytest.raises(ValueError, match=f"{message}.*overwrite=True"):
            tuner(tmp_path, 2, **model).search(**{"x": X, "y": X, "epochs": 2} | arguments)
    with pytest.raises(ValueError, match="activation was"):
        tuner(tmp_path, 1, "tanh").get_best_models()
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == stored
    tuner(tmp_path, 2).search(X, X, epochs=2, verbose=0)
    assert len(search_report(tmp_path / "untitled_project").trials) == 2


def test_other_epochs_inside_the_users_own_fit_are_refused(tmp_path):
    def score(epochs):
        return lambda hp: [rate_bowl(hp)] * epochs

    search(Supervisor("val_loss", 3, stop_early=False), tmp_path, score(2))
    with pytest.raises(ValueError, match="epochs were 2 and are now 3"):
        search(Supervisor("val_loss", 4, stop_early=False), tmp_path, score(3))
    assert len(search(Supervisor("val_loss", 4), tmp_path, score(2)).seen) == 1


def test_a_new_seed_is_used_for_the_runs_that_are_left(tmp_path):
    def last_seed(name, *seeds):
        for trials, seed in enumerate(seeds, 1):
            done = search(Supervisor("val_loss", trials, seed=seed), tmp_path / name)
        return done.seen[-1]["tuner/seed"]

    assert last_seed("a", 0, 5) == last_seed("b", 5) != last_seed("c", 0, None) == last_seed("d", 0)


def test_of_two_tuners_made_for_one_folder_the_later_search_is_refused(tmp_path):
    first, second = (ScriptedTuner(ZoomingOracle("val_loss", 2), tmp_path, rate_bowl) for _ in "ab")
    first.search()
    with pytest.raises(RuntimeError, match="Another search.*project_name"):
        second.search()
    assert search_report(tmp_path / "search") == search_report(first)


def test_a_search_whose_folder_is_taken_over_during_a_trial_writes_nothing_more(tmp_path):
    taken = []

    def score(hp):
        taken.append(search(ZoomingOracle("val_loss", 2), tmp_path))
        return 1e9

    with pytest.raises(RuntimeError, match="Another search"):
        search(ZoomingOracle("val_loss", 2), tmp_path, score)
    assert search_report(tmp_path / "search") == search_report(taken[0])
    assert search_report(taken[0]).best.mean < 10
