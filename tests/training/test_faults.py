"""Bad batches are skipped, blow-ups are undone, and honest jumps in the loss are left alone."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_adacomp import Adacomp, AdacompWarning, LossFeed, TwoPhase
from keras_adacomp.training import branching
from tests.training import problems
from tests.training.problems import BATCH, NOISE

COUNTERS = ("state", "clock", "left")


def long_data(epochs=12):
    return [np.concatenate(part) for part in zip(*problems.batches(epochs=epochs), strict=True)]


def at(step, batches=1):
    return slice(step * BATCH, (step + batches) * BATCH)


def set_rate(factor):
    def action(model):
        model.optimizer.learning_rate = float(model.optimizer.learning_rate.numpy()) * factor

    return action


@pytest.fixture(params=["branches", "masks"])
def either_way(request, monkeypatch):
    if request.param == "masks":
        monkeypatch.setattr(branching, "can_branch", lambda: False)


@pytest.mark.backend
@pytest.mark.parametrize("calibrate", [True, False])
def test_a_bad_batch_changes_nothing(calibrate, either_way):
    def loss(y, output):  # at a target of 99: a finite loss with a NaN gradient
        return (output - y) ** 2 + keras.ops.sqrt(keras.ops.abs(y - 99) + 0 * output)

    optimizer = Adacomp(0.01, base="adamw", calibrate=calibrate, use_ema=True, weight_decay=0.1)
    model = problems.model(optimizer, loss=loss)
    for batch in problems.batches(epochs=1):
        model.train_on_batch(*batch)
    x, y = batch
    own = {id(variable) for variable in optimizer.variables if variable.name in COUNTERS}
    variables = [v for v in (*model.weights, *optimizer.variables) if id(v) not in own]
    before = [np.array(variable.numpy()) for variable in variables]
    for bad in ((x * np.nan, y), (x, y * np.inf), (x, 0 * y + 99)):
        model.train_on_batch(*bad)
    for variable, value in zip(variables, before, strict=True):
        np.testing.assert_array_equal(variable.numpy(), value)
    assert optimizer.report().skipped == 3


class RunningMean(layers.Layer):
    """A statistic under a name of its own."""

    def build(self, shape):
        self.centre = self.add_weight((), "zeros", trainable=False, name="centre")

    def call(self, x, training=False):
        if training:
            self.centre.assign(0.9 * self.centre + 0.1 * keras.ops.mean(x))
        return x + 0 * self.centre


@pytest.mark.backend
@pytest.mark.floor
def test_nan_rows_spare_batch_norm_the_metrics_and_terminate_on_nan(either_way):
    x, y = problems.regression()
    x[[100, -1], 0] = np.nan
    model = problems.model(Adacomp(), layers.BatchNormalization(momentum=0.9), RunningMean())
    with pytest.warns(AdacompWarning, match="skipped 16 batch"):
        history = problems.fit(model, keras.callbacks.TerminateOnNaN(), TwoPhase(), data=(x, y))
    assert np.isfinite(history["loss"]).all() and history["skipped"][-1] == 16
    assert problems.unseen_loss(model) < 10 * NOISE


@pytest.mark.backend
def test_an_epoch_that_was_all_skipped_is_not_the_best():
    x, y = problems.regression(BATCH * 4)
    epochs = [problems.batches((x * factor, y), epochs=1) for factor in (1, np.nan, 1)]
    data = (batch for epoch in epochs for batch in epoch)
    model, options = problems.model(Adacomp()), {"batch_size": None, "steps_per_epoch": 4}
    with pytest.warns(AdacompWarning, match="skipped 4 batch"):
        history = problems.fit(model, LossFeed(), data=(data,), epochs=3, **options)
    assert np.isnan(history["loss"]).tolist() == [False, True, False]


@pytest.mark.parametrize("base", [None, "sgd", "adam"])
def test_an_outlier_and_a_burst_of_nan_cost_no_training(base):
    x, y = long_data()
    y[at(260)] *= 1e6
    x[at(300, batches=6)] = np.nan
    model, watch = problems.model(Adacomp(base=base)), problems.Watch()
    with pytest.warns(AdacompWarning, match="skipped 7 batch"):
        problems.fit(model, watch, data=(x, y), epochs=1)
    np.testing.assert_array_equal(watch.weights[260][0], watch.weights[259][0])
    np.testing.assert_array_equal(watch.weights[305][0], watch.weights[299][0])
    assert watch.rates[320] > 0.5 * watch.rates[259]
    assert problems.unseen_loss(model) < 3 * NOISE


@pytest.mark.backend
@pytest.mark.parametrize("step", [25, 400], ids=["warm-up", "decay"])
def test_a_blow_up_is_undone(step, either_way):
    model = problems.model(Adacomp(), layers.Dense(8))
    watch = problems.Watch({step: set_rate(1e4)})
    problems.fit(model, TwoPhase(), watch, epochs=12)
    assert model.optimizer.report().rollbacks == 1
    assert problems.unseen_loss(model) < 1.3 * NOISE


def test_a_jump_is_undone_wherever_it_falls_in_a_window():
    model = problems.model(Adacomp(), layers.Dense(8))
    problems.fit(model)
    start = model.get_weights(), [np.array(v.numpy()) for v in model.optimizer.variables]
    rate = model.optimizer.report().learning_rate
    for step in range(18):
        model.set_weights(start[0])
        model.optimizer.set_weights(start[1])
        problems.fit(model, problems.Watch({step + 1: set_rate(1e4)}), epochs=1)
        assert model.optimizer.report().rollbacks == 1
        assert model.optimizer.report().learning_rate < 1.2 * rate


@pytest.mark.backend
@pytest.mark.parametrize("batches_left", [1, 4])
def test_a_fit_that_ends_in_a_blow_up_leaves_good_weights_and_can_go_on(batches_left):
    model = problems.model(Adacomp(), layers.Dense(8))

    problems.fit(model, problems.Watch({len(problems.batches()) - batches_left: set_rate(1e4)}))
    assert problems.unseen_loss(model) < 3 * NOISE
    problems.fit(model, epochs=1)
    assert problems.unseen_loss(model) < 3 * NOISE


def test_a_loss_that_creeps_back_to_its_start_is_reported():
    x, y = long_data(epochs=25)
    creep = np.clip(np.linspace(-0.4, 1, len(y)), 0, 1)[:, None]
    y += (3.5 * creep**2 * np.random.default_rng(0).choice([-1, 1], y.shape)).astype("float32")
    with pytest.warns(AdacompWarning, match="back where training began"):
        problems.fit(problems.model(Adacomp(base="adam")), data=(x, y), epochs=1)


@pytest.mark.backend
def test_a_float16_blow_up_is_undone():
    model = problems.model(
        keras.optimizers.LossScaleOptimizer(Adacomp()), layers.Dense(8, dtype="mixed_float16")
    )
    problems.fit(model, TwoPhase(), problems.Watch({250: set_rate(1e9)}), epochs=12)
    assert model.optimizer.inner_optimizer.report().rollbacks == 1
    assert problems.unseen_loss(model) < 1.3 * NOISE


@pytest.mark.parametrize("change", ["targets", "weights"])
def test_a_loss_that_rightly_jumps_is_followed(change):
    x, y = long_data(epochs=16)
    weight = np.ones(len(x))
    if change == "targets":
        y[at(320, batches=320)] += 2
    else:
        weight[at(320, batches=320)] = 30
    model, watch = problems.model(Adacomp()), problems.Watch()
    problems.fit(model, watch, data=(x, y), sample_weight=weight, epochs=1)
    assert model.optimizer.report().rollbacks == 0
    assert watch.rates[350] > 0.5 * watch.rates[319]
    assert model.get_weights()[1] == pytest.approx(2.5 if change == "targets" else 0.5, abs=0.1)


def test_outliers_that_keep_coming_are_learned_from():
    x, y = long_data(epochs=25)
    y[:: BATCH * 25] += 40
    model = problems.model(Adacomp())
    problems.fit(model, TwoPhase(), data=(x, y), epochs=1)
    assert model.optimizer.report().skipped < 8  # of 40


@pytest.mark.backend
def test_weights_set_between_fits_are_not_rolled_back():
    model, watch = problems.model(Adacomp()), problems.Watch()
    problems.fit(model)
    model.set_weights([weight + 50 for weight in model.get_weights()])
    problems.fit(model, watch, epochs=1)
    assert min(kernel.min() for kernel, _ in watch.weights[:20]) > 10
    assert model.optimizer.report().rollbacks == 0


@pytest.mark.backend
def test_nor_are_those_set_between_batches(either_way):
    model = problems.model(Adacomp())
    for batch in problems.batches(epochs=4):
        model.train_on_batch(*batch)
    model.set_weights([0 * weight - 1 for weight in model.get_weights()])
    for batch in problems.batches()[:12]:
        model.train_on_batch(*batch)
    model.optimizer.finalize_variable_values(model.trainable_variables)
    assert problems.weights(model).max() < 0
    assert model.optimizer.report().skipped == 0


@pytest.mark.backend
@pytest.mark.parametrize("callbacks", [[], [LossFeed()]], ids=["plain", "callback"])
def test_a_run_of_nothing_but_nan_raises(callbacks):
    x, y = problems.regression()
    with pytest.raises(FloatingPointError, match="untrained.*NaN or inf in the inputs"):
        problems.fit(problems.model(Adacomp()), *callbacks, data=(x * np.nan, y))


def test_a_run_that_stalls_says_so_and_keeps_its_training():
    x, y = long_data()
    x[at(400, batches=80)] = np.nan
    model = problems.model(Adacomp())
    with pytest.warns(AdacompWarning, match="stalled: the last 80 batches"):
        problems.fit(model, data=(x, y), epochs=1)
    assert problems.unseen_loss(model) < 3 * NOISE
