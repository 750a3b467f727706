"""The run that `test_resume` breaks. As a program, it is the process that gets killed."""

import os
import shutil
import signal
import sys
from pathlib import Path

import keras

from keras_adacomp import Adacomp, TwoPhase
from tests.training import problems

EPOCHS = 10
STOPS = {"warm-up": 1, "phase one": 5, "T1": 6, "phase two": 8}


def new_model(base=None):
    return problems.model(Adacomp(base=base), keras.layers.Dense(3))


def finish(model, *callbacks, **options):
    def successor(rate):
        decay = keras.optimizers.schedules.ExponentialDecay(rate / 2, 100, 0.5)
        return keras.optimizers.RMSprop(decay)

    problems.fit(model, *callbacks, TwoPhase(0.6, successor), epochs=EPOCHS, **options)
    return problems.weights(model)


def until_killed(folder):
    """Keep all three formats at each stop, and die in the middle of the epoch after the last."""

    def keep(epoch, logs):
        if epoch in STOPS.values():
            model.save(folder / f"{epoch}.keras")
            model.save_weights(folder / f"{epoch}.weights.h5")
            shutil.copytree(folder / "backup", folder / f"{epoch}.backup")

    model = new_model()
    kill = problems.Watch({8 * problems.STEPS + 7: lambda _: os.kill(os.getpid(), signal.SIGKILL)})
    keeper = keras.callbacks.LambdaCallback(on_epoch_begin=keep)
    finish(model, keras.callbacks.BackupAndRestore(folder / "backup"), keeper, kill)


if __name__ == "__main__":
    until_killed(Path(sys.argv[1]))
