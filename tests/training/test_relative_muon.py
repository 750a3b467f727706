"""The default base against NumPy's singular values, and what it takes each weight for."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_adacomp import Adacomp, RelativeMuon
from keras_adacomp.training import kinds, orthogonal
from tests.training import problems


def rms(x):
    return np.sqrt(np.mean(x**2))


def turned(matrix):
    """Three passes of Muon's polynomial, applied to the singular values themselves."""
    left, values, right = np.linalg.svd(matrix.astype("float64"), full_matrices=False)
    values /= np.sum(values**4) ** 0.25
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return (result := left * values @ right) / rms(result)


def turn(kernels):
    results = orthogonal.turn(dict(enumerate(map(ops.convert_to_tensor, kernels))), 0.0)
    return [ops.convert_to_numpy(results[place]) for place in range(len(kernels))]


@pytest.mark.backend
def test_kernels_of_any_rank_are_turned_as_their_squarest_matrix():
    forms = {(5, 9): (5, 9), (9, 5): (9, 5), (3, 3, 2, 8): (9, 16), (12, 2, 5): (12, 10)}
    # Each shape comes twice, as kernels of one shape are turned together.
    random = np.random.default_rng(0)
    kernels = [random.normal(size=shape).astype("float32") for shape in [*forms] * 2]
    for kernel, result in zip(kernels, turn(kernels), strict=True):
        expected = turned(kernel.reshape(forms[kernel.shape])).reshape(kernel.shape)
        np.testing.assert_allclose(result, expected, atol=2e-3)


@pytest.mark.backend
@pytest.mark.parametrize("rows", [300, orthogonal.STACKED // 100])
def test_a_wide_kernel_is_turned_in_bands_and_zeros_stay_zeros(rows):
    wide = np.random.default_rng(0).normal(size=(rows, 131)).astype("float32")
    zeros, result = turn([0 * wide, wide])
    np.testing.assert_allclose(result[:, :66], turned(wide[:, :66]), atol=2e-3)
    np.testing.assert_allclose(
        result[:, 66:], turned(wide[:, 66:]), atol=0.04
    )  # one row is padding
    assert not zeros.any()


@pytest.mark.backend
@pytest.mark.floor
def test_steps_match_numpy():
    model = problems.model(RelativeMuon(0.02), layers.Dense(4))
    weights, random = model.get_weights(), np.random.default_rng(0)
    floors, gains = [rms(weights[0]) / 2, 1, max(rms(weights[2]), 0.5) / 2, 0.3], [None, 0.5, 4, 2]
    momenta, squares = [0] * 4, [0] * 4
    for step in range(1, 61):
        kept = min((step - 1) / (step + 7), 0.87)
        grads = [random.normal(size=weight.shape).astype("float32") for weight in weights]
        model.optimizer.apply(list(map(ops.convert_to_tensor, grads)), model.trainable_variables)
        for i, grad in enumerate(grads):
            momenta[i] = kept * momenta[i] + (1 - kept) * grad
            squares[i] = 0.999 * squares[i] + 0.001 * grad**2
            ahead = kept * momenta[i] + (1 - kept) * grad
            adam = ahead / np.sqrt(squares[i] / (1 - 0.999**step))
            direction = gains[i] * adam if gains[i] else turned(ahead)
            decay = 0.05 * weights[i] * (grad.ndim > 1)
            weights[i] = weights[i] - 0.02 * (max(rms(weights[i]), floors[i]) * direction + decay)
    for actual, expected in zip(model.get_weights(), weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def deep(sizes, activation):
    keras.utils.set_random_seed(0)
    starts = [keras.initializers.RandomUniform(-size, size) for size in sizes]
    hidden = [layers.Dense(32, activation, kernel_initializer=start) for start in starts[:-1]]
    head = layers.Dense(1, kernel_initializer=starts[-1])
    model = keras.Sequential([keras.Input((2,)), *hidden, head])
    model.compile(Adacomp(), "mse")
    return model


@pytest.mark.parametrize(
    ("sizes", "activation", "frequency"),
    [([0.02] * 5, "relu", 3), ([0.5, 0.014, 0.014, 0.014], lambda x: ops.sin(30 * x), 12)],
    ids=["they mute each other", "their layers amplify them"],
)
def test_kernels_that_start_small_learn(sizes, activation, frequency):
    x = np.random.default_rng(0).uniform(-1, 1, (6400, 2)).astype("float32")
    y = np.cos(frequency * np.hypot(*x.T))[:, None]
    model = deep(sizes, activation)
    model.fit(x, y, epochs=3, verbose=0)
    assert np.mean((model.predict_on_batch(x) - y) ** 2) < 0.02 * y.var()


def test_a_bias_before_batch_normalization_does_not_drift_on_rounding():
    keras.utils.set_random_seed(0)
    block = layers.Dense(16), layers.BatchNormalization(), layers.ReLU()
    model = keras.Sequential([keras.Input((4,)), *block, layers.Dense(1)])
    model.compile(Adacomp(), "mse")
    x = np.random.default_rng(0).normal(size=(3200, 4)).astype("float32")
    model.fit(x, np.abs(x[:, :1]), epochs=3, verbose=0)
    # Its true gradient is zero. The shift after the statistics does the work.
    assert rms(block[0].bias.numpy()) < 0.01 * rms(block[1].beta.numpy())


@pytest.mark.parametrize("input_size", [0.01, 1])
def test_a_bias_steps_in_proportion_to_what_its_kernel_adds(input_size):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((32,)), hidden := layers.Dense(32), layers.Dense(1)])
    model.compile(RelativeMuon(0.01), "mse")
    x = np.random.default_rng(0).choice([-input_size, input_size], (1, 32)).astype("float32")
    added = input_size * rms(hidden.kernel.numpy()) * 32**0.5
    model.train_on_batch(x, np.ones((1, 1)))
    # Adam's first direction is ±1, and a vector's gain is a half.
    expected = 0.01 * 0.5 * min(added / 0.25, 1)
    np.testing.assert_allclose(np.abs(hidden.bias.numpy()), expected, rtol=0.02)


def mixed_model():
    tokens = keras.Input((5,), dtype="int32")
    x = layers.Embedding(20, 8, name="words")(tokens)
    x = layers.MultiHeadAttention(2, 4, name="attention")(x, x)
    x = layers.LSTM(12, name="lstm")(
        layers.Conv1D(8, 2, name="conv")(layers.LayerNormalization()(x))
    )
    x = layers.Dense(16, name="hidden")(x)
    return keras.Model(tokens, [layers.Dense(3, name="kind")(x), layers.Dense(1, name="size")(x)])


def test_roles_are_guessed_and_can_be_overruled():
    def having(role, **patterns):
        pairs = zip(variables, kinds.roles(variables, **patterns), strict=True)
        return {variable.path for variable, found in pairs if found == role}

    variables = mixed_model().trainable_variables
    assert having("output") == {"kind/kernel", "size/kernel"}
    assert having("output_bias") == {"kind/bias", "size/bias"}
    assert having("embedding") == {"words/embeddings"}
    assert "attention/query/bias" in having("vector")
    assert {"lstm/lstm_cell/recurrent_kernel", "attention/key/kernel"} < having("kernel")
    assert having("output", outputs=["hidden"]) == {"hidden/kernel"}
    assert having("embedding", embeddings=[]) == set()


@pytest.mark.parametrize("cell", [layers.LSTM, layers.GRU, layers.SimpleRNN])
def test_a_recurrent_layer_below_the_head_is_hidden(cell):
    stack = cell(8, return_sequences=True), cell(8), layers.Dense(3)
    roles = kinds.roles(keras.Sequential([keras.Input((5, 8)), *stack]).trainable_variables)
    assert roles == ["kernel", "kernel", "vector"] * 2 + ["output", "output_bias"]


@pytest.mark.parametrize("name", ["glorot_uniform", "he_normal", "orthogonal", "zeros", "ones"])
def test_no_initializer_looks_trained(name):
    keras.utils.set_random_seed(0)
    dense = [layers.Dense(units, kernel_initializer=name) for units in (2, 3, 5, 200, 300, 7, 1)]
    for model in (keras.Sequential([keras.Input((3,)), *dense]), mixed_model()):
        variables = model.trainable_variables
        assert not any(kinds.trained(variables, kinds.roles(variables)))


def test_a_bias_of_faint_noise_or_of_the_odds_of_a_class_does_not():
    faint = keras.initializers.RandomNormal(stddev=1e-6)
    odds = keras.initializers.Constant([-4, -1, -0.5])
    stack = layers.Dense(8, bias_initializer=faint), layers.Dense(3, bias_initializer=odds)
    model = keras.Sequential([keras.Input((6,)), *stack])
    assert not any(kinds.trained(model.weights, kinds.roles(model.weights)))


@pytest.mark.backend
@pytest.mark.parametrize("from_a_file", [False, True])
def test_structure_or_a_moved_bias_looks_trained_even_after_the_build(from_a_file, tmp_path):
    model = problems.model(Adacomp(), layers.Dense(40), layers.Dense(40))
    model.optimizer.build(model.trainable_variables)
    weights, random = model.get_weights(), np.random.default_rng(0)
    weights[1] = random.normal(0, 0.01, 40)
    weights[2] += 0.15 * np.outer(*random.normal(size=(2, 40)))
    model.set_weights(weights)
    if from_a_file:
        model.save(tmp_path / "untouched.keras")
        model = keras.saving.load_model(tmp_path / "untouched.keras")
    problems.fit(model, epochs=1)
    assert model.optimizer.step.base.optimizer.is_trained.numpy().tolist() == [1, 1, 1, 0, 0, 0]
    assert model.optimizer.report().trained_share not in (None, pytest.approx(0.01))


@pytest.mark.backend
def test_lora_trains_from_zero():
    model = problems.model(Adacomp(), layers.Dense(4))
    for layer in model.layers[1:]:
        layer.enable_lora(1)
    problems.fit(model)
    assert problems.unseen_loss(model) < 1.5 * problems.NOISE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"momentum": 1}, "below 1"),
        ({"trained": "body"}, "list of"),
        ({"trained": ["x/y"]}, "No trainable"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        RelativeMuon(**arguments).build([keras.Variable([1.0])])
