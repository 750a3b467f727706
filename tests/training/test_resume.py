"""A run that is killed and resumed in another process ends as an unbroken one does."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

from keras_adacomp import Adacomp, AdacompWarning, LossFeed, TwoPhase
from tests.training import problems, resumed

pytestmark = pytest.mark.backend

FIXTURES = Path(__file__).parent / "format_1"
FORMATS = ["keras", "weights.h5", "backup"]


@pytest.fixture(scope="module")
def unbroken():
    return resumed.finish(resumed.new_model())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    assert problems.start("tests.training.resumed", folder).wait() == -signal.SIGKILL
    return folder


def resume(path, epoch, *callbacks, base=None):
    model = resumed.new_model(base)
    if path.suffix == ".backup":
        return resumed.finish(model, keras.callbacks.BackupAndRestore(path), *callbacks)
    if path.suffix == ".keras":
        model = keras.saving.load_model(path)
        model.jit_compile &= problems.BACKEND != "torch"  # a minute's work, for a file from JAX
    else:
        model.load_weights(path)
    return resumed.finish(model, *callbacks, initial_epoch=epoch)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("stop", resumed.STOPS)
def test_resume_is_exact(stop, form, folder, unbroken):
    epoch = resumed.STOPS[stop]
    np.testing.assert_allclose(resume(folder / f"{epoch}.{form}", epoch), unbroken, atol=1e-7)


def test_resume_is_exact_from_an_average_that_was_validated_with_no_callback(tmp_path):
    model, options = resumed.new_model(), {"validation_data": problems.regression(16), "epochs": 3}
    problems.fit(model, keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"), **options)
    loaded = keras.saving.load_model(tmp_path / "1.keras")
    problems.fit(loaded, initial_epoch=1, **options)
    np.testing.assert_allclose(problems.weights(loaded), problems.weights(model), atol=1e-7)


@pytest.mark.parametrize("callback", [True, False], ids=["exactly", "with no callback"])
def test_a_fit_in_parts_goes_on_from_the_newest_weights(callback):
    whole, parts = resumed.new_model(), resumed.new_model()
    callbacks, watches = [LossFeed()] * callback, [problems.Watch(), problems.Watch()]
    problems.fit(whole, *callbacks, watches[0], epochs=3)
    for epoch in range(3):
        problems.fit(parts, *callbacks, watches[1], initial_epoch=epoch, epochs=epoch + 1)
        if not epoch:
            lag = np.abs(parts.get_weights()[0] - watches[1].weights[-1][0]).max()
    if callback:
        np.testing.assert_array_equal(problems.weights(parts), problems.weights(whole))
    else:  # the second fit's first gradient is taken at the average
        np.testing.assert_allclose(*(watch.weights[40][0] for watch in watches), atol=lag / 3)
        assert problems.unseen_loss(parts) < 1.1 * problems.unseen_loss(whole)


@pytest.mark.skipif(problems.BACKEND != "tensorflow", reason="TensorFlow's own format")
@pytest.mark.floor
@pytest.mark.parametrize("built", [True, False])
def test_a_tensorflow_checkpoint_holds_every_variable(built, tmp_path):
    tf = pytest.importorskip("tensorflow")
    models = saved, restored = resumed.new_model(), resumed.new_model()
    problems.fit(saved, TwoPhase(optimizer="adam"), epochs=1)
    if built:
        restored.optimizer.build(restored.trainable_variables)
    TwoPhase(optimizer="adam").set_model(restored)
    first, second = (tf.train.Checkpoint(model=m, optimizer=m.optimizer) for m in models)
    second.restore(first.save(tmp_path / "checkpoint"))
    restored.optimizer.build(restored.trainable_variables)
    for pair in zip(saved.optimizer.variables, restored.optimizer.variables, strict=True):
        np.testing.assert_array_equal(*(variable.numpy() for variable in pair))


@pytest.mark.skipif(problems.BACKEND != "tensorflow", reason="TensorFlow's own format")
def test_a_tensorflow_checkpoint_of_format_1_gives_its_weights():
    tf = pytest.importorskip("tensorflow")
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(Adacomp(base="adam"), "mse")
    model.optimizer.build(model.trainable_variables)
    checkpoint = tf.train.Checkpoint(model=model, optimizer=model.optimizer)
    checkpoint.read(str(FIXTURES / "tensorflow")).expect_partial()
    np.testing.assert_allclose(problems.weights(model), [-0.313787, 0.148165, -0.001923], atol=1e-6)


def test_resume_under_loss_scaling(tmp_path):
    def run(*callbacks):
        model = problems.model(keras.optimizers.LossScaleOptimizer(Adacomp(), 2.0**130 / 16))
        problems.fit(model, *callbacks, TwoPhase(0.7, "adam"), epochs=10)
        return problems.weights(model)

    def interrupt(model):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(keras.callbacks.BackupAndRestore(tmp_path), problems.Watch({330: interrupt}))
    np.testing.assert_array_equal(run(keras.callbacks.BackupAndRestore(tmp_path)), run())


# An older Keras cannot read the layers of a `.keras` file that a newer one wrote.
@pytest.mark.parametrize(
    "form", [pytest.param(f, marks=[] if f == "keras" else [pytest.mark.floor]) for f in FORMATS]
)
def test_files_of_format_1_open_whole(form, tmp_path):
    """`last_weights` is where the first release ended, before there was an average to show."""
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    watch = problems.Watch()
    resume(tmp_path / f"8.{form}", 8, watch, base="adam")
    newest = np.concatenate([weight.ravel() for weight in watch.weights[-1]])
    np.testing.assert_allclose(newest, np.loadtxt(FIXTURES / "last_weights.txt"), atol=2e-4)
    assert (watch.reports[0].batches, watch.reports[0].phase) == (8 * problems.STEPS + 1, 2)


@pytest.mark.parametrize("name", ["calibrated", "published"])
def test_a_run_of_format_1_in_phase_one_goes_on_at_its_rate(name):
    """Each text file has the rates at which the first release went on from that model."""
    model, watch = keras.saving.load_model(FIXTURES / f"{name}.keras"), problems.Watch()
    model.jit_compile &= problems.BACKEND != "torch"
    problems.fit(model, watch, epochs=1)
    expected = np.loadtxt(FIXTURES / f"{name}.txt")
    count, tolerance = (5, 0.15) if name == "calibrated" else (40, 1e-4)
    np.testing.assert_allclose(watch.rates[:count], expected[:count], rtol=tolerance)
    assert watch.reports[0].batches == 7 * problems.STEPS + 1
    assert problems.unseen_loss(model) < 2 * problems.NOISE


def test_a_file_from_a_later_release_is_refused(tmp_path):
    path = shutil.copy(FIXTURES / "8.weights.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file["optimizer/vars/format"][()] = 99
    with pytest.raises(ValueError, match="Upgrade keras_adacomp"):
        resumed.new_model().load_weights(path)


def test_first_weights_that_are_loaded_for_the_next_fold_give_the_same_run(tmp_path):
    model, results = problems.model(Adacomp(), keras.layers.BatchNormalization()), []
    model.save_weights(tmp_path / "first.weights.h5")
    for _ in range(2):
        problems.fit(model, epochs=2)
        results.append(problems.weights(model))
        model.load_weights(tmp_path / "first.weights.h5")
    np.testing.assert_allclose(*results, atol=1e-6)


def test_state_that_is_refused_at_the_build_leaves_nothing_behind(tmp_path):
    saved, model = resumed.new_model("adam"), resumed.new_model()
    problems.fit(saved, epochs=1)
    saved.save_weights(tmp_path / "other.weights.h5")
    model.load_weights(tmp_path / "other.weights.h5")
    with pytest.warns(AdacompWarning, match="not loaded"):
        model.optimizer.build(model.trainable_variables)
    assert model.optimizer.report().batches == 0


def test_state_of_another_shape_is_left_out_with_a_warning():
    model = problems.model(Adacomp(base="sgd"), keras.layers.Dense(3))
    model.optimizer.build(model.trainable_variables)
    with pytest.warns(AdacompWarning, match="not loaded"):
        model.load_weights(FIXTURES / "8.weights.h5")
    assert model.optimizer.report().batches == 0
    assert problems.unseen_loss(model) < 0.1


SERVE = """
import sys
sys.modules["keras_adacomp"] = None
import keras, numpy as np
model = keras.saving.load_model(sys.argv[1], compile=False)
print(model.predict(np.ones((1, 6)), verbose=0).item())
"""


def test_a_saved_model_serves_without_this_package():
    printed = subprocess.check_output([sys.executable, "-c", SERVE, FIXTURES / "8.keras"])
    assert float(printed) == pytest.approx(2, abs=0.3)  # the true weights and bias add up to 2
