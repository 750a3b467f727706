"""Calibration finds a good rate whatever it is given, and says when it could not."""

import functools

import keras
import numpy as np
import pytest
from keras import layers

from keras_adacomp import Adacomp, AdacompWarning, TwoPhase, find_learning_rate
from tests.training import problems
from tests.training.problems import NOISE

pytestmark = pytest.mark.backend


@functools.cache
def trained(rate=None, scale=1.0, shift=0.0):
    def loss(y, output):
        return scale * keras.losses.mean_squared_error(y, output) + shift

    model = problems.model(Adacomp(rate), layers.Dense(8, "tanh"), loss=loss)
    problems.fit(model, TwoPhase(), epochs=15)
    return problems.unseen_loss(model), model.optimizer.report()


def test_the_rate_is_near_the_limit_that_theory_gives():
    model = problems.model(Adacomp())
    problems.fit(model)
    # Gradient descent on these unit-variance inputs has curvature 2, and diverges above 1.
    assert 0.02 < model.optimizer.report().calibrated_rate < 0.7
    assert problems.unseen_loss(model) < 2 * NOISE


def test_one_run_lands_in_the_good_part_of_a_sweep():
    def swept(rate):
        schedule = keras.optimizers.schedules.PolynomialDecay(rate, 15 * problems.STEPS, 0)
        model = problems.model(keras.optimizers.SGD(schedule), layers.Dense(8, "tanh"))
        problems.fit(model, epochs=15)
        return problems.unseen_loss(model)

    best, a_decade_lower = swept(0.3), swept(0.03)
    assert trained()[0] < (best * a_decade_lower) ** 0.5


@pytest.mark.parametrize("rate", [1e-7, 100])
def test_a_bad_first_rate_does_no_harm(rate):
    assert trained(rate)[0] == pytest.approx(trained()[0], rel=1e-4)


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (1, -100)])
def test_the_units_of_the_loss_do_not_matter(scale, shift):
    loss, report = trained(scale=scale, shift=shift)
    assert loss == pytest.approx(trained()[0], rel=0.03)
    assert report.calibrated_rate * scale == pytest.approx(trained()[1].calibrated_rate, rel=0.2)


def test_a_run_shorter_than_a_calibration():
    model = problems.model(Adacomp(base="adam"))
    problems.fit(model, TwoPhase(), epochs=2)
    assert model.optimizer.report().calibration_steps < 40
    assert problems.unseen_loss(model) < 3 * NOISE


def test_weights_that_are_all_zero():
    model = problems.model(Adacomp())
    model.set_weights([0 * weight for weight in model.get_weights()])
    problems.fit(model, TwoPhase())
    assert problems.unseen_loss(model) < 1.2 * NOISE


def test_gradients_that_are_all_zero_are_reported():
    model = problems.model(Adacomp(), loss=lambda y, output: 1 + 0 * output)
    before = problems.weights(model)
    with pytest.warns(AdacompWarning, match="no progress"):
        problems.fit(model)
    np.testing.assert_array_equal(problems.weights(model), before)


@pytest.mark.parametrize("base", ["sgd", "adam"])
def test_a_trained_model_is_never_left_damaged(base):
    x, y = problems.regression()
    best = np.linalg.lstsq(np.c_[x, np.ones(len(x))], y)[0]
    model = problems.model(Adacomp(base=base))
    model.set_weights([best[:-1], best[-1]])
    before = problems.unseen_loss(model)
    with pytest.warns(AdacompWarning, match="no progress"):
        for _ in range(8):
            problems.fit(model, epochs=1)
            assert problems.unseen_loss(model) < 1.25 * before
    assert not model.optimizer.report().found_progress


def test_beta_governs_what_follows():
    reports = []
    for beta in (0.6, 5):
        model = problems.model(Adacomp(beta=beta))
        problems.fit(model, epochs=12)
        reports.append(model.optimizer.report())
    assert reports[0].calibrated_rate == reports[1].calibrated_rate
    assert reports[0].learning_rate < reports[1].learning_rate / 2


def test_find_learning_rate_is_calibration():
    model, twin = problems.model("adam"), problems.model(Adacomp(base="adam"))
    result = find_learning_rate(model, *problems.regression(), batch_size=16, shuffle=False)
    problems.fit(twin)
    assert float(result) == pytest.approx(twin.optimizer.report().calibrated_rate, rel=1e-3)
    assert result.found_progress and result.losses.min() < result.losses[0] / 10
    np.testing.assert_allclose(result.rates[1:] / result.rates[:-1], 1.05, rtol=1e-4)


@pytest.mark.parametrize("optimizer", [keras.optimizers.Adam, Adacomp])
def test_find_learning_rate_leaves_no_trace(optimizer):
    def run(search):
        extras = layers.BatchNormalization(), layers.Dropout(0.1, seed=3)
        model = problems.model(optimizer(), *extras, metrics=["mae"])
        problems.fit(model, epochs=4)
        if search:
            find_learning_rate(model, *problems.regression())
        metrics = {name: float(value) for name, value in model.get_metrics_result().items()}
        return metrics, problems.fit(model, epochs=1), problems.weights(model).tolist()

    assert run(search=True) == run(search=False)


def test_find_learning_rate_needs_a_compiled_model():
    with pytest.raises(ValueError, match="call `compile`"):
        find_learning_rate(keras.Sequential([layers.Dense(1)]), *problems.regression())
