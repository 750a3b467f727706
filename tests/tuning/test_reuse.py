"""Whatever is reused between trials, each one scores what a plain `fit` scores."""

import os

import keras
import keras_tuner as kt
import numpy as np
import pytest

from keras_adacomp.tuning import ZoomingTuner

pytestmark = pytest.mark.backend

X = np.random.default_rng(0).standard_normal((16, 2)).astype("float32")
Y = X.sum(1, keepdims=True)


class Shrunk(kt.HyperModel):
    """Searches the weight of a penalty, which is kept in `place`."""

    def __init__(self, place):
        super().__init__()
        self.place = place

    def build(self, hp):
        value = hp.Float("weight", 0.01, 5, sampling="log")
        os.environ["PENALTY"] = str(value)
        self.variable = keras.Variable(value if self.place == "variable" else 0.0, trainable=False)
        weight = {"closure": lambda: value, "environment": lambda: float(os.environ["PENALTY"])}
        weight = weight.get(self.place, lambda variable=self.variable: variable.value)
        model = keras.Sequential(
            [keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="zeros")]
        )
        model.compile("sgd", lambda y, p: (y - p) ** 2 + weight() * p**2, metrics=["mae"])
        return model

    def fit(self, hp, model, callbacks=(), **_):
        if self.place == "callback":
            ramp = keras.callbacks.LambdaCallback(
                on_epoch_begin=lambda epoch, logs: self.variable.assign(hp["weight"] * (1 + epoch))
            )
            callbacks = [ramp, *callbacks]
        y = Y * hp["weight"] if self.place == "data" else Y
        return model.fit(X, y, 4, 2, 0, list(callbacks), shuffle=False)


@pytest.mark.parametrize("place", ["variable", "closure", "callback", "data", "environment"])
def test_each_trial_scores_as_a_plain_fit(place, tmp_path, monkeypatch):
    monkeypatch.setenv("PENALTY", "0")
    searched = Shrunk(place)
    tuner = ZoomingTuner(searched, "mae", 2, stop_early=False, seed=0, directory=tmp_path)
    tuner.search(verbose=0)
    trials = list(tuner.oracle.trials.values())
    for trial in trials:
        hp = trial.hyperparameters
        plain = min(searched.fit(hp, searched.build(hp)).history["mae"])
        assert trial.score == pytest.approx(plain, rel=1e-6)
    assert trials[0].score != pytest.approx(trials[1].score, rel=1e-4)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="the cache is JAX's")
def test_a_later_trial_compiles_nothing_and_the_cache_ends_with_the_search(tmp_path):
    import jax

    class Counting(Shrunk):
        def fit(self, *arguments, **options):
            history = super().fit(*arguments, **options)
            entries.append(sorted(os.listdir(jax.config.jax_compilation_cache_dir)))
            return history

    entries, users = [], jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        ZoomingTuner(Counting("data"), "mae", 3, directory=tmp_path).search(verbose=0)
        assert jax.config.jax_compilation_cache_dir is None
    finally:
        jax.config.update("jax_compilation_cache_dir", users)
    assert entries[1] == entries[2] and any("train_step" in name for name in entries[0])
