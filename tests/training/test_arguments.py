"""Bad input fails at once, and the message names the remedy."""

import copy

import keras
import numpy as np
import pytest

from keras_adacomp import Adacomp, LossFeed, TwoPhase
from tests.training import problems
from tests.training.steps import CallsComputeLoss

SCHEDULE = keras.optimizers.schedules.CosineDecay(0.1, 100)


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        *(({"beta": beta}, "default, 5") for beta in (0.5, 0.55, 6, np.nan, "5", True)),
        *(({"learning_rate": r}, "Leave it out") for r in (0, -1, np.nan, np.inf, "0.1", 1e-60)),
        ({"learning_rate": SCHEDULE}, "TwoPhase"),
        ({"base": keras.optimizers.Adam(SCHEDULE)}, "TwoPhase"),
        ({"min_delta": -1}, "default, 1e-5"),
        ({"base": "adma"}, "such as 'adam'"),
        ({"base": "ftrl"}, "calibrate=False"),
        ({"base": keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())}, "inside a wrapper"),
    ],
)
def test_adacomp_refuses(arguments, remedy):
    with pytest.raises(ValueError, match=remedy):
        Adacomp(**arguments)


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        *(({"switch_at": at}, "Leave it out") for at in (0, -3, 0.0, 1.0, 1.5, np.nan, "1", True)),
        *(({"total_steps": steps}, "positive int") for steps in (0, 2.5)),
        ({"schedule": "exponential"}, "cosine"),
        ({"schedule": SCHEDULE}, "lambda rate"),
        ({"optimizer": "adma"}, "such as 'adam'"),
    ],
)
def test_two_phase_refuses(arguments, remedy):
    with pytest.raises(ValueError, match=remedy):
        TwoPhase(**arguments)


def test_a_switch_beyond_the_run_is_refused():
    with pytest.raises(ValueError, match="only 320 steps"):
        problems.fit(problems.model(Adacomp()), TwoPhase(320))


def test_callbacks_need_adacomp_and_keras_3():
    with pytest.raises(ValueError, match="base=your_optimizer"):
        problems.fit(problems.model("adam"), TwoPhase())
    with pytest.raises(TypeError, match="not tf_keras"):
        LossFeed().set_model(object())


@pytest.mark.backend
def test_no_loss_is_an_error_and_never_plain_sgd():
    weight, optimizer = keras.Variable([1.0]), Adacomp(0.1, calibrate=False)
    optimizer.observe_loss(1.0)
    optimizer.apply([keras.ops.ones(1)], [weight])
    with pytest.raises(RuntimeError, match="observe_loss"):
        optimizer.apply([keras.ops.ones(1)], [weight])
    assert weight.numpy() == pytest.approx(0.9)
    with pytest.raises(ValueError, match="Pass its mean"):
        optimizer.observe_loss(np.ones(3))


@pytest.mark.backend
@pytest.mark.parametrize("scaled", [False, True])
def test_a_step_that_gives_no_loss_names_the_callback(scaled):
    optimizer = keras.optimizers.LossScaleOptimizer(Adacomp()) if scaled else Adacomp()
    with pytest.raises(RuntimeError, match="LossFeed"):
        problems.fit(problems.model(optimizer, cls=CallsComputeLoss))


@pytest.mark.backend
@pytest.mark.parametrize("callbacks", [[], [LossFeed()]], ids=["plain", "callback"])
def test_a_used_adacomp_is_refused_for_another_model(callbacks):
    optimizer = Adacomp()
    problems.fit(problems.model(optimizer), epochs=1)
    with pytest.raises(ValueError, match="new Adacomp for each model"):
        problems.fit(problems.model(optimizer), *callbacks)


@pytest.mark.backend
def test_a_base_cannot_serve_two():
    base = keras.optimizers.Adam()
    first, second = (problems.model(Adacomp(base=base)) for _ in range(2))
    first.optimizer.build(first.trainable_variables)
    with pytest.raises((ValueError, RuntimeError), match="Pass a new instance"):
        problems.fit(second)


@pytest.mark.backend
@pytest.mark.skipif(problems.BACKEND != "jax", reason="only JAX takes the variables away")
def test_a_report_after_a_failed_step_says_why_there_is_none():
    model = problems.model(Adacomp(), cls=CallsComputeLoss)
    with pytest.raises(RuntimeError, match="LossFeed"):
        problems.fit(model)
    with pytest.raises(RuntimeError, match="a step failed"):
        model.optimizer.report()


def test_config_round_trip():
    optimizer = Adacomp(1, 2, keras.optimizers.SGD(momentum=0.5, use_ema=True), clipnorm=3.0)
    clone = keras.optimizers.deserialize(keras.optimizers.serialize(optimizer))
    assert clone.get_config() == optimizer.get_config()
    assert (clone.beta, clone.clipnorm, clone.use_ema) == (2, 3, True)
    assert clone.get_config()["base"]["config"]["momentum"] == 0.5


def test_two_phase_survives_the_copy_that_keras_tuner_makes():
    callback = copy.deepcopy(TwoPhase(7, keras.optimizers.Adam(0.25)))
    assert float(callback.optimizer.learning_rate.numpy()) == 0.25
