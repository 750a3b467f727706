"""A run that is killed and resumed in another process ends as an unbroken one does."""

import shutil
import signal
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

from keras_adacomp import Adacomp, AdacompWarning, TwoPhase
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


def resume(path, epoch):
    if path.suffix == ".backup":
        return resumed.finish(resumed.new_model(), keras.callbacks.BackupAndRestore(path))
    if path.suffix == ".keras":
        model = keras.saving.load_model(path)
        model.jit_compile &= problems.BACKEND != "torch"  # a minute's work, for a file from JAX
    else:
        model = resumed.new_model()
        model.load_weights(path)
    return resumed.finish(model, initial_epoch=epoch)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("stop", resumed.STOPS)
def test_resume_is_exact(stop, form, folder, unbroken):
    epoch = resumed.STOPS[stop]
    np.testing.assert_allclose(resume(folder / f"{epoch}.{form}", epoch), unbroken, atol=1e-7)


def test_a_fit_in_parts_is_exact():
    whole, parts = resumed.new_model(), resumed.new_model()
    problems.fit(whole, epochs=6)
    for epoch in range(6):
        problems.fit(parts, initial_epoch=epoch, epochs=epoch + 1)
    np.testing.assert_array_equal(problems.weights(parts), problems.weights(whole))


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


@pytest.mark.parametrize("form", FORMATS)
def test_files_of_format_1_open_whole(form, tmp_path):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    expected = np.loadtxt(FIXTURES / "last_weights.txt")
    np.testing.assert_allclose(resume(tmp_path / f"8.{form}", 8), expected, atol=2e-4)


def test_a_file_from_a_later_release_is_refused(tmp_path):
    path = shutil.copy(FIXTURES / "8.weights.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file["optimizer/vars/format"][()] = 99
    with pytest.raises(ValueError, match="Upgrade keras_adacomp"):
        resumed.new_model().load_weights(path)


def test_state_of_another_shape_is_left_out_with_a_warning():
    model = problems.model(Adacomp(base="sgd"), keras.layers.Dense(3))
    model.optimizer.build(model.trainable_variables)
    with pytest.warns(AdacompWarning, match="not loaded"):
        model.load_weights(FIXTURES / "8.weights.h5")
    assert model.optimizer.report().batches == 0
    assert problems.unseen_loss(model) < 0.1


def test_a_saved_model_serves_without_this_package():
    with keras.saving.custom_object_scope({}), pytest.MonkeyPatch.context() as patch:
        patch.delitem(keras.saving.get_custom_objects(), "keras_adacomp>Adacomp")
        patch.setattr(Adacomp, "from_config", None)
        model = keras.saving.load_model(FIXTURES / "8.keras", compile=False)
    assert problems.unseen_loss(model) < 0.1
