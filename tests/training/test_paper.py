"""With `calibrate=False`, a `fit` is Equation 9 and Algorithm 1 to the letter."""

import keras
import numpy as np
import pytest

from keras_adacomp import Adacomp, AdacompWarning, TwoPhase
from keras_adacomp.training.rules import equation
from tests import reference
from tests.training import problems

pytestmark = pytest.mark.backend

DATA = problems.regression(rows=150)  # nine batches of 16, and one of 6
EPOCHS = 4
BATCHES = problems.batches(DATA, EPOCHS)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def run(*callbacks, rate=0.03, beta=5, **options):
    model = problems.model(Adacomp(rate, beta, calibrate=False), **options)
    first, watch = problems.weights(model), problems.Watch()
    history = problems.fit(model, *callbacks, watch, data=DATA, epochs=EPOCHS)
    return first, problems.weights(model), watch.rates, history


@pytest.mark.parametrize("switch", [None, 17])
@pytest.mark.parametrize("mode", [{"run_eagerly": True}, {}, {"jit_compile": True}], ids=str)
def test_losses_rates_and_weights_match_numpy(mode, switch):
    if problems.BACKEND == "torch" and "jit_compile" in mode and not switch:
        pytest.skip("torch.compile is slow, and the run with a switch covers this one")
    first, last, rates, history = run(*[TwoPhase(switch)] if switch else [], beta=0.6, **mode)
    losses, expected_rates, expected = reference.algorithm_1(BATCHES, first, 0.03, 0.6, switch)
    close(rates, expected_rates)
    close(last, expected)
    sizes = [len(x) for x, _ in BATCHES[:10]]
    close(history["loss"], np.average(losses.reshape(EPOCHS, 10), axis=1, weights=sizes))


@pytest.mark.parametrize("schedule", reference.SCHEDULES)
@pytest.mark.floor
def test_schedules_start_from_the_mean_rate(schedule):
    first, last, rates, history = run(TwoPhase(0.6, schedule=schedule))
    _, expected_rates, expected = reference.algorithm_1(BATCHES, first, 0.03, 5, 24, schedule)
    close(rates, expected_rates)
    close(last, expected)
    close(history["learning_rate"], expected_rates[9::10])
    assert history["phase"] == [1, 1, 2, 2]


@pytest.mark.parametrize("steps_per_execution", [1, 4])
@pytest.mark.parametrize("successor", ["name", "instance", "function"])
def test_the_switch_to_another_optimizer_is_on_the_very_step(successor, steps_per_execution):
    given = []

    def function(rate):
        given.append(rate)
        return keras.optimizers.Adam(rate / 10)

    optimizer = {"name": "adam", "instance": keras.optimizers.Adam(0.02), "function": function}
    first, last, _, _ = run(
        TwoPhase(13, optimizer[successor]), steps_per_execution=steps_per_execution
    )
    mean = reference.algorithm_1(BATCHES, first, 0.03, 5)[1][:13].mean()
    rate = {"name": 0.001, "instance": 0.02, "function": mean / 10}[successor]
    close(last, reference.algorithm_1(BATCHES, first, 0.03, 5, 13, adam_rate=rate)[2])
    for wrong in (12, 14, None):
        other = reference.algorithm_1(BATCHES, first, 0.03, 5, wrong, adam_rate=rate)[2]
        assert np.abs(last - other).max() > 1e-4
    if given:
        close(given[-1], mean)


def test_a_successor_keeps_its_own_schedule():
    def successor(rate):
        return keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(rate, 1, 0.9))

    _, _, rates, _ = run(TwoPhase(15, successor, "constant"))
    close(rates[15:], rates[:15].mean() * 0.9 ** np.arange(25))


def test_gradient_accumulation_is_one_larger_batch():
    model = problems.model(Adacomp(0.03, calibrate=False, gradient_accumulation_steps=4))
    first = problems.weights(model)
    problems.fit(model, TwoPhase(96, schedule="constant"), epochs=1, batch_size=4)
    expected = reference.algorithm_1(problems.batches(epochs=1), first, 0.03, 5, 24, "constant")[2]
    close(problems.weights(model), expected)


@pytest.mark.parametrize("beta", [0.5501, 0.6, 5])
def test_the_rule_matches_the_paper_and_stays_positive(beta):
    random = np.random.default_rng(0)
    rate = (10 ** random.uniform(-30, 30, 5000)).astype("float32")
    delta = (random.choice([-1, 0, 1], 5000) * 10 ** random.uniform(-8, 30, 5000)).astype("float32")
    tensors = map(keras.ops.convert_to_tensor, (rate, delta))
    actual = keras.ops.convert_to_numpy(equation.next_rate(*tensors, beta, 1e-5))
    expected = reference.equation_9(rate.astype(float), delta.astype(float), beta)
    assert (actual > 0).all() and np.isfinite(actual).all()
    np.testing.assert_allclose(actual / rate, expected.clip(1e-30, 1e30) / rate, atol=1e-6)


def test_a_rate_that_keeps_halving_stays_positive_and_is_reported():
    model = problems.model(Adacomp(1e-9, calibrate=False))
    with pytest.warns(AdacompWarning, match="collapsed"):
        problems.fit(model, data=problems.regression(16), epochs=200)
    assert model.optimizer.report().learning_rate == pytest.approx(1e-30, abs=0, rel=1e-5)
