"""The optimizer, across T1, in every mode in which a Keras optimizer works.

Options are checked against stock Keras optimizers that replay the same rates. Modes that should
change nothing are checked against the plain run, which is itself checked in that way.
"""

import functools
import re

import keras
import numpy as np
import pytest
from keras import layers, ops, optimizers

from benchmarks.loops import descend
from keras_adacomp import Adacomp, RelativeMuon, TwoPhase
from keras_adacomp.training import branching
from tests import reference
from tests.training import problems
from tests.training.problems import BACKEND, BATCH, EPOCHS, NOISE, STEPS
from tests.training.steps import CallsComputeLoss, OwnLoss

pytestmark = [
    pytest.mark.backend,
    pytest.mark.filterwarnings("error::keras_adacomp.AdacompWarning"),
]

SWITCH = 203
needs_groups = pytest.mark.skipif(
    not hasattr(optimizers, "MultiOptimizer"), reason="this Keras has no MultiOptimizer"
)


def two_phase():
    return TwoPhase(SWITCH, lambda rate: optimizers.SGD(rate, momentum=0.5))


def hidden(**options):
    return lambda: [layers.Dense(4, **options)]


def embedded():
    codes = layers.Lambda(lambda x: ops.cast(ops.clip(x * 2 + 5, 0, 9), "int32"), (6,))
    return [codes, layers.Embedding(12, 2), layers.Flatten()]


BASES = {
    "relative_muon": RelativeMuon,
    "adafactor": optimizers.Adafactor,
    "sgd": optimizers.SGD,
    "momentum": functools.partial(optimizers.SGD, momentum=0.9),
    "adam": optimizers.Adam,
    "adamw": functools.partial(optimizers.AdamW, weight_decay=0.1),
    "rmsprop": optimizers.RMSprop,
    "lion": optimizers.Lion,
    "muon": optimizers.Muon,
    "adagrad": optimizers.Adagrad,
    "nadam": optimizers.Nadam,
}
CASES = {
    **{name: {"base": base} for name, base in BASES.items()},
    "clipnorm": {"options": {"clipnorm": 0.1}},
    "clipvalue": {"options": {"clipvalue": 0.05}},
    "global_clipnorm": {"options": {"global_clipnorm": 0.1}},
    "weight_decay": {"options": {"weight_decay": 0.05}, "exclude": ["bias"]},
    "loss_scale_factor": {"options": {"loss_scale_factor": 128.0}},
    "constraint": {"layers": hidden(kernel_constraint=keras.constraints.MinMaxNorm(0, 0.5, 0.5))},
    "frozen": {"layers": hidden(trainable=False)},
    "embedding": {"layers": embedded},
}


# A base's update is Keras's own code, so the other backends take one base of each kind.
TENSORFLOW_ONLY = {"momentum", "adamw", "rmsprop", "lion", "adagrad", "nadam"}


@pytest.mark.parametrize(
    "name", [name for name in CASES if BACKEND == "tensorflow" or name not in TENSORFLOW_ONLY]
)
def test_each_step_is_the_stock_optimizers(name):
    case = {"base": optimizers.Adam, "options": {}, "exclude": None, "layers": list, **CASES[name]}

    def make(optimizer):
        if case["exclude"]:
            optimizer.exclude_from_weight_decay(var_names=case["exclude"])
        return problems.model(optimizer, *case["layers"]())

    model, watch = make(Adacomp(base=case["base"](), **case["options"])), problems.Watch()
    history = problems.fit(model, two_phase(), watch)
    assert history["loss"][-1] < history["loss"][0] * 0.9

    successor = optimizers.SGD(momentum=0.5, **case["options"])
    for stock, start in ((case["base"](**case["options"]), 0), (successor, SWITCH)):
        twin = make(stock)
        if start:
            twin.set_weights(watch.weights[start - 1])
        for step in range(start, start + 40):
            stock.learning_rate = float(watch.rates[step])
            twin.train_on_batch(*problems.batches()[step])
        for actual, expected in zip(watch.weights[step], twin.get_weights(), strict=True):
            np.testing.assert_allclose(actual, expected, atol=2e-5)


@functools.cache
def plain():
    model = problems.model(Adacomp())
    problems.fit(model, two_phase())
    assert problems.unseen_loss(model) < 1.2 * NOISE
    return problems.weights(model), model.optimizer.report()


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        return problems.batches(epochs=1)[index]


MODES = {
    "jit_compile": {"compile": {"jit_compile": True}},
    "eager": {"compile": {"run_eagerly": True}},
    "steps_per_execution": {"compile": {"steps_per_execution": 8}},
    "calls_compute_loss": {"compile": {"cls": CallsComputeLoss}},
    "observes_own_loss": {"compile": {"cls": OwnLoss}},
    "py_dataset": {"fit": {"data": (Batches(),), "batch_size": None}},
    "sample_weight": {
        "compile": {"loss_weights": 4.0},
        "fit": {"sample_weight": np.full(BATCH * STEPS, 0.25)},
    },
    "without_branches": {},
}


@pytest.mark.parametrize("name", MODES)
def test_modes_change_nothing(name, monkeypatch):
    if name == "jit_compile" and BACKEND == "torch":
        pytest.skip("torch.compile takes minutes; test_paper covers it")
    weights, report = plain()
    if name == "without_branches":  # as on a GPU
        monkeypatch.setattr(branching, "can_branch", lambda: False)
    model = problems.model(Adacomp(), **MODES[name].get("compile", {}))
    problems.fit(model, two_phase(), **MODES[name].get("fit", {}))
    np.testing.assert_allclose(problems.weights(model), weights, atol=2e-4)
    assert model.optimizer.report().mean_rate == pytest.approx(report.mean_rate, rel=0.02)


@pytest.mark.skipif(BACKEND != "jax", reason="reads JAX's program")
@pytest.mark.parametrize("on_gpu", [False, True])
def test_only_a_cpu_step_has_what_would_make_the_host_wait(on_gpu, monkeypatch):
    jax = pytest.importorskip("jax")
    monkeypatch.setattr(branching, "can_branch", lambda: not on_gpu)
    model = problems.model(Adacomp(), layers.Dense(4))
    model.train_on_batch(*problems.batches()[0])
    two_phase().set_model(model)
    groups = model.trainable_variables, [], model.optimizer.variables, model.metrics_variables
    state = tuple([variable.value for variable in group] for group in groups)
    program = jax.jit(model.train_step).lower(state, problems.batches()[0]).as_text()
    assert bool(re.search(r"stablehlo\.(while|case|if)\b|callback", program)) != on_gpu


@pytest.mark.parametrize("loop", ["train_on_batch", "by_hand"])
def test_loops_match_fit(loop):
    fitted, model = (problems.model(Adacomp(), layers.Dense(4)) for _ in range(2))
    problems.fit(fitted, epochs=7)
    step = model.train_on_batch if loop == "train_on_batch" else descend(model)
    for batch in problems.batches(epochs=7):
        step(*batch)
    model.optimizer.finalize_variable_values(model.trainable_variables)
    np.testing.assert_allclose(problems.weights(model), problems.weights(fitted), atol=1e-3)


def test_accumulation_matches_the_larger_batch():
    whole = problems.model(Adacomp(base="adam"))
    problems.fit(whole, epochs=7)
    parts = problems.model(Adacomp(base="adam", gradient_accumulation_steps=2))
    problems.fit(parts, epochs=7, batch_size=BATCH // 2)
    rates = [model.optimizer.report().calibrated_rate for model in (whole, parts)]
    assert rates[1] == pytest.approx(rates[0], rel=0.01)
    np.testing.assert_allclose(problems.weights(parts), problems.weights(whole), atol=5e-3)


def test_ema_runs_on_across_the_switch():
    model, watch = problems.model(Adacomp(use_ema=True, ema_momentum=0.9)), problems.Watch()
    problems.fit(model, TwoPhase(310, optimizers.Adam(0.05), "constant"), watch)
    average = 0
    for kernel, _ in watch.weights:
        average = 0.9 * average + 0.1 * kernel
    np.testing.assert_allclose(model.get_weights()[0], average, atol=1e-5)
    assert np.abs(average - kernel).max() > 1e-3


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float64"])
@pytest.mark.floor
def test_precisions(policy):
    if policy == "float64" and BACKEND == "jax":
        pytest.skip("JAX needs a flag at start-up for float64")
    keras.config.set_dtype_policy(policy)
    try:
        optimizer = Adacomp()
        model = problems.model(optimizer)
    finally:
        keras.config.set_dtype_policy("float32")
    history = problems.fit(model, two_phase())
    assert history["phase"][-1] == 2
    np.testing.assert_allclose(problems.weights(model), plain()[0], atol=0.02)
    if policy == "mixed_float16":  # the first steps overflow, and never reach Adacomp
        assert 0 < STEPS * EPOCHS - optimizer.report().batches < 10


@pytest.mark.floor
def test_loss_scaling_needs_no_callback_and_changes_nothing(tmp_path):
    """A scale that is a power of two is exact in float32."""
    options = {"validation_data": problems.regression(16), "epochs": 2}
    usual = problems.model(Adacomp())
    scaled = problems.model(optimizers.LossScaleOptimizer(Adacomp(), 128.0))
    for _ in range(2):
        expected, actual = (problems.fit(model, **options) for model in (usual, scaled))
        np.testing.assert_allclose(actual["val_loss"], expected["val_loss"], rtol=1e-5)
        scaled.save(tmp_path / "scaled.keras")
        scaled = keras.saving.load_model(tmp_path / "scaled.keras")


# Only TensorFlow builds an optimizer within the first step.
@pytest.mark.parametrize("eager", [False, True] if BACKEND == "tensorflow" else [False])
def test_mixed_float16_needs_no_callback(eager):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = problems.model(Adacomp(), run_eagerly=eager)
    finally:
        keras.config.set_dtype_policy("float32")
    problems.fit(model, epochs=6)
    assert isinstance(model.optimizer, optimizers.LossScaleOptimizer)
    assert problems.unseen_loss(model) < 3 * NOISE


def test_data_of_unknown_length():
    tf = pytest.importorskip("tensorflow")
    data = tf.data.Dataset.from_tensor_slices(problems.regression()).batch(BATCH)
    data = data.filter(lambda x, y: True)
    model = problems.model(Adacomp(0.01, calibrate=False))
    with pytest.raises(ValueError, match="steps_per_epoch"):
        problems.fit(model, TwoPhase(0.5), data=(data,), batch_size=None, epochs=1)
    watch = problems.Watch()
    problems.fit(model, TwoPhase(0.7), watch, data=(data,), batch_size=None)
    assert [report.phase for report in watch.reports] == [1] * 224 + [2] * 96
    assert watch.rates[-1] == pytest.approx(watch.rates[224] / 96, rel=0.01)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="about TensorFlow's graphs")
def test_a_users_own_graph_code_runs_inside_the_step():
    tf = pytest.importorskip("tensorflow")

    @tf.function
    def capped(kernel):
        return tf.cond(tf.norm(kernel) > 1, lambda: kernel / tf.norm(kernel), lambda: kernel)

    model = problems.model(Adacomp(0.1, calibrate=False))
    kernel, bias = model.weights
    kernel.constraint = lambda kernel: capped(tf.convert_to_tensor(kernel))
    start = kernel.constraint(kernel).numpy()
    kernel.assign(start)

    @tf.function
    def step():
        of_unknown_rank = tf.numpy_function(lambda: np.full((6, 1), 10, "float32"), [], "float32")
        model.optimizer.observe_loss(1.0)
        model.optimizer.apply([of_unknown_rank, tf.ones(1)], [kernel, bias])

    step()
    np.testing.assert_allclose(kernel, (start - 1) / np.linalg.norm(start - 1), rtol=1e-5)


def test_several_outputs_and_class_weights():
    x, y = problems.regression()
    inputs = keras.Input((6,))
    model = keras.Model(inputs, [layers.Dense(1)(inputs), layers.Dense(1)(inputs)])
    model.compile(Adacomp(base="adam"), ["mse", "mse"])
    problems.fit(model, TwoPhase(), data=(x, [y, -y]))
    np.testing.assert_allclose(problems.weights(model), [*plain()[0], *-plain()[0]], atol=0.03)

    # With inputs that say nothing, the best logit is the log of the classes' weighted odds.
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model, labels = problems.model(Adacomp(), loss=loss), np.arange(len(x))[:, None] % 2
    problems.fit(model, TwoPhase(), data=(0 * x, labels), class_weight={0: 1, 1: 3})
    assert model.get_weights()[1] == pytest.approx(np.log(3), abs=0.02)


@needs_groups
def test_multi_optimizer():
    ours = Adacomp(base="adam")
    both = optimizers.MultiOptimizer(
        optimizers.OptimizerMap(ours, {".*bias": optimizers.SGD(0.05)})
    )
    model = problems.model(both)
    assert problems.fit(model, two_phase())["phase"][-1] == 2
    assert ours.report().batches == STEPS * EPOCHS
    np.testing.assert_allclose(problems.weights(model), plain()[0], atol=0.03)


@pytest.mark.parametrize("calibrate", [False, True])
def test_a_gan_keeps_two_rates(calibrate):
    """Each player's rate follows its own loss."""
    players = [problems.model(Adacomp(0.05, calibrate=calibrate)) for _ in range(2)]
    generator, critic = players
    critic.loss = lambda sign, score: ops.softplus(-ops.multiply(sign, score))
    generator.loss = lambda x, shift: ops.softplus(-critic(ops.add(x, shift)))
    steps, seen = [descend(player, compiled=False) for player in players], [[], []]
    for x, _ in problems.batches(epochs=1):
        fake = x + ops.convert_to_numpy(generator(x))
        data = (x, x), (np.r_[x + 3, fake], np.repeat([[1], [-1]], BATCH, 0).astype("float32"))
        for player, step, batch, record in zip(players, steps, data, seen, strict=True):
            loss = float(ops.mean(player.loss(batch[1], player(batch[0]))))
            step(*batch)
            record.append((loss, player.optimizer.report().learning_rate))
    assert players[0].optimizer.report().loss != players[1].optimizer.report().loss
    for losses, rates in (np.transpose(record) for record in seen):
        if calibrate:
            expected = 0.0075 * np.sqrt(1000 / (100 + np.arange(10))) * np.arange(1, 11) / 10
            np.testing.assert_allclose(rates[:10], expected, rtol=1e-4)
        else:
            expected = reference.equation_9(rates[:-1], -np.diff(losses), beta=5)
            np.testing.assert_allclose(rates[1:], expected, rtol=1e-3)


@needs_groups
def test_groups_from_a_function_each_log_their_rate():
    groups = {"kernel": Adacomp(), "bias": Adacomp(base="sgd")}
    model = problems.model(optimizers.MultiOptimizer(lambda variable: groups[variable.name]))
    history = problems.fit(model, TwoPhase(), epochs=2)
    logged = [history[name][-1] for name in ("learning_rate", "learning_rate_1")]
    assert logged == pytest.approx([group.report().learning_rate for group in groups.values()])
    assert logged[0] != logged[1]


@pytest.mark.parametrize("floatx", ["float16", "bfloat16"])
def test_sixteen_bit_weights_train(floatx):
    keras.config.set_floatx(floatx)
    keras.config.set_dtype_policy(floatx)
    try:
        model = problems.model(Adacomp(), layers.Dense(4))
        problems.fit(model)
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy("float32")
    first, bias, second, last = (np.float32(weight) for weight in model.get_weights())
    np.testing.assert_allclose((first @ second)[:, 0], np.linspace(-1, 1.5, 6), atol=0.05)


def test_a_model_with_no_input_layer_trains():
    model = keras.Sequential([layers.Dense(4), layers.Dense(1)])
    model.compile(Adacomp(), "mse")
    problems.fit(model)
    assert problems.unseen_loss(model) < 1.3 * NOISE


@pytest.mark.skipif(BACKEND != "tensorflow", reason="about TensorFlow's kernels")
@pytest.mark.parametrize("base", [None, "adafactor"])
@pytest.mark.floor
def test_the_gpus_step_compiles_under_xla_and_touches_no_int32_variable(base, monkeypatch):
    tf = pytest.importorskip("tensorflow")
    monkeypatch.setattr(branching, "can_branch", lambda: False)
    model = problems.model(Adacomp(base=base), *embedded(), layers.Dense(4), jit_compile=True)
    losses = problems.fit(model, TwoPhase(), epochs=3)["loss"]
    assert losses[-1] < losses[0]
    traced = tf.function(model.train_step).get_concrete_function(problems.batches()[0])
    assert tf.int32 not in {variable.dtype for variable in traced.variables}


def test_the_state_is_adams_size_where_kernels_hold_the_weights():
    def size(optimizer):
        shapes = (100, 100), (100,), (100, 100), (100,), (100, 5), (5,)
        optimizer.build([keras.Variable(np.zeros(shape, "float32")) for shape in shapes])
        return sum(variable.numpy().size for variable in optimizer.variables)

    assert size(Adacomp()) < 1.1 * size(optimizers.Adam())
    assert size(Adacomp(calibrate=False)) < 64
