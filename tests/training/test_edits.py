"""Weights that the user edits or freezes stay so, although the average comes and goes."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_adacomp import Adacomp, LossFeed
from tests import reference
from tests.training import problems
from tests.training.problems import BACKEND

pytestmark = pytest.mark.backend


def table_model(rows):
    keras.utils.set_random_seed(0)
    body = [layers.Embedding(rows, 16), layers.Flatten(), layers.Dense(1)]
    model = keras.Sequential([keras.Input((4,), dtype="int32"), *body])
    model.compile(Adacomp(), "mse")
    return model


def tokens(rows):
    """Of the rows below 50. The last of each four is padding, which is row 1."""
    random = np.random.default_rng(0)
    x = random.integers(2, 50, (rows, 4), "int32")
    x[:, 3] = 1
    return x, (np.sin(x[:, :1]) + 2).astype("float32")


class SetsRow(keras.callbacks.Callback):
    def __init__(self, row, when):
        super().__init__()
        self.row = row
        setattr(self, when, self.edit)

    def edit(self, *_, **__):
        table, *others = map(np.array, self.model.get_weights())
        table[self.row] = 0.25
        self.model.set_weights([table, *others])


def test_an_edit_to_one_row_is_kept():
    model, data = table_model(5000), tokens(320)
    # The padding's row goes on being trained. Row 777 is not, so one early edit must last.
    for row, when in ((1, "on_epoch_end"), (1, "on_train_batch_end"), (777, "on_epoch_begin")):
        problems.fit(model, SetsRow(row, when), data=data, epochs=1)
        np.testing.assert_allclose(model.get_weights()[0][row], 0.25, rtol=1e-6)


def test_rounding_is_not_taken_for_an_edit():
    """A large table, far from zero, is the hardest case for a sum."""
    model, watch = table_model(50_000), problems.Watch()
    table, kernel, bias = model.get_weights()
    model.set_weights([table + 1, kernel, bias])
    problems.fit(model, watch, data=tokens(320), epochs=1)
    for weight, expected in zip(model.get_weights(), reference.average(watch.weights), strict=True):
        np.testing.assert_allclose(weight, expected, atol=1e-5)


@pytest.mark.skipif(BACKEND == "jax", reason="there Keras needs a new optimizer after freezing")
@pytest.mark.parametrize("callbacks", [[], [LossFeed()]], ids=["plain", "callback"])
def test_a_layer_that_is_frozen_later_stays_still(callbacks):
    model = problems.model(Adacomp(), body := layers.Dense(4))
    problems.fit(model, *callbacks, epochs=1)
    body.trainable, before, loss = False, body.get_weights(), problems.unseen_loss(model)
    model.compile(model.optimizer, "mse")
    problems.fit(model, *callbacks, epochs=2)
    for weight, expected in zip(body.get_weights(), before, strict=True):
        np.testing.assert_array_equal(weight, expected)
    assert problems.unseen_loss(model) < loss
