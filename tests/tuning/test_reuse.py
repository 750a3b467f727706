"""A borrowed step must give what a fresh compile gives, or not be borrowed."""

import functools

import keras
import numpy as np
import pytest
from keras import layers
from keras.optimizers import SGD, Adam

from keras_adacomp.tuning import ZoomingTuner
from keras_adacomp.tuning.fingerprint import fingerprint
from keras_adacomp.tuning.reuse import StepReuse

X = np.random.default_rng(0).standard_normal((16, 3)).astype("float32")
Y = X.sum(1, keepdims=True)
COMPILES = keras.backend.backend() != "torch"
SETTINGS = {}


def network(optimizer, *extra, loss="mse"):
    inputs = keras.Input((3,))
    x = layers.Dropout(0.3)(layers.BatchNormalization()(layers.Dense(4)(inputs)))
    for layer in extra:
        x = layer(x)
    model = keras.Model(inputs, layers.Dense(1)(x))
    model.compile(optimizer, loss, metrics=["mae"])
    return model


def train(build, rate, reuse=None, callbacks=(), seed=0, **values):
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(seed)
    model, lender = build(rate), reuse or StepReuse()
    with lender.trial({"rate": rate, **values}):
        callbacks = [*callbacks, *([reuse] if reuse else [])]
        model.fit(X, Y, 8, 2, 0, callbacks, validation_data=(X, Y))
    return model


def assert_same(model, reference):
    for name, values in reference.history.history.items():
        np.testing.assert_allclose(model.history.history[name], values, rtol=1e-5)
    ours, theirs = (each.variables + each.optimizer.variables for each in (model, reference))
    for variable, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(variable.numpy(), expected.numpy(), rtol=1e-4, atol=1e-6)


def constant(rate):
    return network(SGD(rate, momentum=0.5))


def scheduled(rate):
    schedule = keras.optimizers.schedules.CosineDecay(0.0, 4, warmup_target=rate, warmup_steps=2)
    return network(SGD(schedule))


@pytest.mark.backend
@pytest.mark.parametrize("build", [constant, scheduled])
def test_a_borrowed_step_equals_a_rebuild_even_after_a_run_that_diverged(build):
    reuse = StepReuse()
    donor = train(build, 0.01, reuse)
    weights = donor.get_weights()
    assert not np.isfinite(train(build, 1e30, reuse).history.history["loss"][-1])
    borrower = train(build, 0.1, reuse, seed=1)
    assert reuse.reused == 2 * COMPILES
    assert_same(borrower, train(build, 0.1, seed=1))
    np.testing.assert_equal(donor.get_weights(), weights)


@pytest.mark.backend
def test_callbacks_may_change_the_rate_or_recompile_in_mid_run():
    class Meddle(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.model.optimizer.learning_rate = 0.05 / (1 + epoch)
            if epoch:
                self.model.make_train_function(force=True)

    reuse, meddle = StepReuse(), Meddle()
    train(constant, 0.01, reuse)
    assert_same(train(constant, 0.1, reuse, [meddle]), train(constant, 0.1, None, [meddle]))
    assert reuse.reused == COMPILES


def test_no_step_is_lent_when_two_values_differ_or_the_donor_has_changed():
    reuse = StepReuse()
    train(constant, 0.01, reuse, other=1)
    donor = train(constant, 0.1, reuse, other=2)
    donor.layers[1].trainable = False
    train(constant, 0.2, reuse, other=2)
    assert reuse.reused == 0


@pytest.mark.backend
def test_the_tuner_reuses_its_step(tmp_path):
    def build(hp):
        return constant(hp.Float("rate", 1e-3, 0.1, sampling="log"))

    tuner = ZoomingTuner(build, "loss", 3, directory=tmp_path)
    tuner.search(X, Y, verbose=0)
    assert tuner._reuse.reused == 2 * COMPILES


class Scale(layers.Layer):
    def __init__(self, factor=None):
        super().__init__()
        self.factor = factor

    def call(self, x):
        return x * (self.factor or SETTINGS["rate"])


class OwnOptimizer(SGD):
    pass


def through_a_global(rate):
    SETTINGS["rate"] = rate
    return network(SGD(0.1), Scale())


def weighted(y, prediction, weight):
    return weight * (y - prediction) ** 2


def tokens(build, rate):
    keras.backend.clear_session(free_memory=False)
    found = fingerprint(build(rate))
    return found and found.tokens


@pytest.mark.backend
@pytest.mark.skipif(not COMPILES, reason="torch has no compiled step to lend")
@pytest.mark.parametrize(
    "build",
    [
        lambda rate: network(Adam(rate, weight_decay=rate / 10)),
        lambda rate: network(SGD(lambda: rate)),
        lambda rate: network(SGD(rate), layers.Dropout(rate)),
        lambda rate: network(SGD(rate), Scale(rate)),
        lambda rate: network(SGD(rate), layers.Lambda(lambda x: x * rate)),
        lambda rate: network(SGD(rate), lambda x: x * np.full(4, rate, "float32")),
        lambda rate: network(
            SGD(rate), layers.Dense(2, kernel_regularizer=keras.regularizers.L2(rate))
        ),
        lambda rate: network(SGD(rate), loss=functools.partial(weighted, weight=rate)),
        lambda rate: network(SGD(rate), *[layers.ReLU()] * (rate > 0.15)),
        through_a_global,
    ],
)
def test_a_rate_that_reaches_anything_else_changes_the_fingerprint(build):
    assert tokens(build, 0.1) == tokens(build, 0.1) is not None
    assert tokens(build, 0.1) != tokens(build, 0.2)


def test_an_optimizer_from_outside_keras_is_never_trusted():
    assert tokens(lambda rate: network(OwnOptimizer(rate)), 0.1) is None
