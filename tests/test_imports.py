"""What importing the package costs, and what it says to a legacy optimizer."""

import subprocess
import sys

import keras
import pytest

from keras_adacomp import Adacomp

# Keras and KerasTuner may import TensorFlow themselves, so it is hidden as if not installed.
WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None
import keras, numpy as np
from keras_adacomp import Adacomp, TwoPhase
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.compile(Adacomp(0.1, calibrate=False), "mse")
x = np.ones((4, 1))
print(model.fit(x, x, epochs=5, callbacks=[TwoPhase()], verbose=0).history["phase"][-1])
"""


@pytest.mark.backend
@pytest.mark.skipif(keras.backend.backend() == "tensorflow", reason="for the other backends")
def test_other_backends_need_no_tensorflow():
    assert subprocess.check_output([sys.executable, "-c", WITHOUT_TENSORFLOW]).split() == [b"2.0"]


def test_a_tf_keras_optimizer_is_told_the_fix():
    legacy = type("Legacy", (), {"__module__": "tf_keras.src.engine"})()
    with pytest.raises(ValueError, match="use `keras.optimizers`"):
        Adacomp(base=legacy)
