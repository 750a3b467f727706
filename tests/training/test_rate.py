"""The rate is right whatever the base, the units and the weights, and ordinary jobs go well."""

import functools

import keras
import numpy as np
import pytest
from keras import layers

from examples.datasets import load_sample
from keras_adacomp import Adacomp, AdacompWarning, TwoPhase, find_learning_rate
from tests import reference
from tests.training import problems
from tests.training.problems import NOISE

pytestmark = pytest.mark.filterwarnings("error::keras_adacomp.AdacompWarning")


@functools.cache
def trained(base=None, rate=None, scale=1.0, shift=0.0):
    def loss(y, output):
        return scale * keras.losses.mean_squared_error(y, output) + shift

    model = problems.model(Adacomp(rate, base=base), layers.Dense(8, "tanh"), loss=loss)
    problems.fit(model, TwoPhase(), epochs=15)
    return problems.unseen_loss(model)


@pytest.mark.parametrize("base", [None, "sgd"])
def test_one_run_lands_in_the_good_part_of_a_sweep(base):
    @functools.cache
    def swept(rate):
        schedule = keras.optimizers.schedules.PolynomialDecay(rate, 15 * problems.STEPS, 0)
        model = problems.model(keras.optimizers.SGD(schedule), layers.Dense(8, "tanh"))
        problems.fit(model, epochs=15)
        return problems.unseen_loss(model)

    assert trained(base) < (swept(0.3) * swept(0.03)) ** 0.5


@pytest.mark.parametrize("rate", [1e-7, 100])
def test_a_bad_first_rate_does_no_harm(rate):
    assert trained("sgd", rate) == pytest.approx(trained("sgd"), rel=1e-4)


@pytest.mark.backend
@pytest.mark.parametrize("base", [None, "sgd"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, -1e-5), (1e6, 0)])
def test_the_units_of_the_loss_do_not_matter(base, scale, shift):
    assert trained(base, None, scale, shift) == pytest.approx(trained(base), rel=0.05)


@pytest.mark.parametrize("base", [None, "adam"])
def test_a_short_run_from_weights_that_are_all_zero(base):
    model = problems.model(Adacomp(base=base))
    model.set_weights([0 * weight for weight in model.get_weights()])
    problems.fit(model, TwoPhase(), epochs=3)
    assert problems.unseen_loss(model) < 3 * NOISE


@pytest.mark.backend
def test_a_fit_with_no_callback_ends_with_the_average():
    model, watch = problems.model(Adacomp()), problems.Watch()
    problems.fit(model, watch)
    for weight, expected in zip(model.get_weights(), reference.average(watch.weights), strict=True):
        np.testing.assert_allclose(weight, expected, atol=1e-5)
    assert str(model.optimizer.report()).startswith("Over 320 batches the loss went from")


def test_the_report_of_a_short_run_has_its_latest_losses():
    model, losses = problems.model(Adacomp()), []
    for batch in problems.batches()[:20]:
        losses.append(model.train_on_batch(*batch))
        model.reset_metrics()
        if len(losses) in (3, 20):
            assert model.optimizer.report().loss == pytest.approx(np.mean(losses[-10:]), rel=1e-4)


@pytest.mark.backend
@pytest.mark.parametrize("calibrate", [True, False])
def test_gradients_that_are_all_zero_are_reported(calibrate):
    model = problems.model(Adacomp(base="sgd", calibrate=calibrate), loss=lambda y, p: 1 + 0 * p)
    before = problems.weights(model)
    with pytest.warns(AdacompWarning, match="no progress" if calibrate else "stalled"):
        problems.fit(model, epochs=13)
    np.testing.assert_allclose(problems.weights(model), before, rtol=1e-6)


@pytest.mark.parametrize("base", [None, "sgd", "adam"])
def test_a_trained_model_is_never_left_damaged(base):
    x, y = problems.regression()
    best = np.linalg.lstsq(np.c_[x, np.ones(len(x))], y, rcond=None)[0]
    model = problems.model(Adacomp(base=base))
    model.set_weights([best[:-1], best[-1]])
    before = problems.unseen_loss(model)
    for _ in range(8):
        problems.fit(model, epochs=1)
        assert problems.unseen_loss(model) < 1.25 * before


@pytest.mark.backend
@pytest.mark.floor
def test_a_new_head_learns_while_its_trained_body_stays_near():
    random = np.random.default_rng(0)
    model = problems.model(Adacomp(), layers.Dense(64), layers.Dense(64))
    body = [random.normal(0, 0.1, weight.shape) for weight in model.weights[:4]]
    model.set_weights([*body, *model.get_weights()[4:]])
    problems.fit(model, TwoPhase(), epochs=4)
    assert problems.unseen_loss(model) < 1.5 * NOISE
    assert np.corrcoef(body[2].ravel(), model.get_weights()[2].ravel())[0, 1] > 0.98


def test_a_second_fit_learns_new_data():
    model, (x, y) = problems.model(Adacomp(), layers.Dense(4)), problems.regression()
    problems.fit(model, data=(x, -y), epochs=60)
    problems.fit(model, epochs=4)
    assert problems.unseen_loss(model) < 1.5 * NOISE


@pytest.mark.parametrize("base", [None, "adam", pytest.param("muon", marks=pytest.mark.backend)])
def test_a_class_of_one_in_five_hundred_is_learned(base):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(24_000, 6)).astype("float32"), random.random((24_000, 1)) < 0.002
    x[y[:, 0], :2] += 2
    hidden = [layers.Dense(16, "relu") for _ in range(2)]
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model = problems.model(Adacomp(base=base), *hidden, loss=loss)
    problems.fit(model, data=(x, y.astype("float32")), epochs=1)
    usual = random.normal(size=(500, 6)).astype("float32")
    low, high = (
        model.predict_on_batch(x) for x in (usual, usual[::-1] + np.float32([2, 2, 0, 0, 0, 0]))
    )
    assert np.mean(high > low.T) > 0.9  # the best possible is 0.977


def test_sgd_does_not_swing_while_early_stopping_would_take_that_for_the_end():
    (images, labels), _ = load_sample()
    x = images[:1024, ::3, ::3].reshape(1024, -1).astype("float32") / 255
    hidden = [layers.Dense(32, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((100,)), *hidden, layers.Dense(10, "softmax")])
    model.compile(Adacomp(base="sgd"), "sparse_categorical_crossentropy")
    losses = problems.fit(model, data=(x, labels[:1024]), batch_size=256, epochs=30)["loss"]
    assert np.diff(losses).clip(0).sum() < 0.5  # with no bound, the rises add up to 0.6 or more
    assert losses[-1] < 0.9


def test_a_tanh_network_with_one_output_leaves_its_plateau():
    x = np.random.default_rng(0).uniform(-1, 1, (1024, 1)).astype("float32")
    y, hidden = 2 + np.sin(6 * x), [layers.Dense(32, "tanh") for _ in range(2)]
    model = keras.Sequential([keras.Input((1,)), *hidden, layers.Dense(1)])
    model.compile(Adacomp(), "mse")
    problems.fit(model, data=(np.tile(x, (75, 1)), np.tile(y, (75, 1))), batch_size=64, epochs=1)
    assert np.mean((model.predict_on_batch(x) - y) ** 2) < 0.02 * y.var()


def test_the_first_long_fall_does_not_carry_on_past_the_bottom():
    x, y = problems.regression(256)
    model = problems.model(Adacomp(), layers.Dense(16, "relu"))
    losses = np.array(problems.fit(model, data=(10 * x + 20, y), batch_size=256, epochs=60)["loss"])
    waits = np.arange(60) - np.array([losses[: n + 1].argmin() for n in range(60)])
    # Where an `EarlyStopping` with a patience of 5 would end the run.
    stop = np.append(np.flatnonzero(waits >= 5), 59)[0]
    assert losses[: stop + 1].min() < 2 * losses.min()


@pytest.mark.parametrize("base", [None, "adam"])
def test_data_that_is_sorted_by_its_target_is_learned(base):
    x, y = problems.regression()
    order = np.argsort(y[:, 0])
    model = problems.model(Adacomp(base=base), layers.Dense(8))
    problems.fit(model, data=(x[order], y[order]), epochs=15)
    assert problems.unseen_loss(model) < 3 * NOISE


@pytest.mark.backend
def test_find_learning_rate_gives_the_peak_that_adacomp_would_take():
    model, twin = problems.model("adam"), problems.model(Adacomp(base="adam"))
    result = find_learning_rate(model, *problems.regression(), batch_size=16, shuffle=False)
    watch = problems.Watch()
    problems.fit(twin, TwoPhase(), watch, epochs=25)
    assert float(result) == pytest.approx(watch.rates[:80].max(), rel=1e-3)
    assert result.found_progress and result.losses.min() < result.losses[0] / 2


@pytest.mark.backend
@pytest.mark.floor
def test_a_generator_that_runs_out_gives_the_answer_of_its_arrays():
    model, once = problems.model("sgd"), (batch for batch in problems.batches(epochs=1))
    expected = find_learning_rate(model, *problems.regression(), batch_size=16, shuffle=False)
    assert float(find_learning_rate(model, once, shuffle=False)) == pytest.approx(float(expected))


@pytest.mark.backend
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
