"""One process of a parallel search: python -m tests.tuning.node FOLDER SCENARIO"""

import os
import signal
import sys
import time
from pathlib import Path

import keras
import keras_tuner as kt

from keras_adacomp.tuning import ZoomingOracle, ZoomingTuner

from .scripted import ScriptedTuner, rate, rate_bowl

TRIALS, EPOCHS, TOTAL_EPOCHS = 8, 4, 22


def take_part(folder):
    """Logs a trial, and holds the first until every worker has one, so that they overlap."""
    with open(folder / f"{os.environ['KERASTUNER_TUNER_ID']}.log", "a") as log:
        log.write("trial\n")
    deadline = time.monotonic() + 120
    while len(list(folder.glob("*.log"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.05)


def plain(folder):
    def score(hp):
        take_part(folder)
        if os.environ["KERASTUNER_TUNER_ID"] == "tuner1" and not (folder / "died").exists():
            (folder / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return rate_bowl(hp)

    ScriptedTuner(ZoomingOracle("val_loss", TRIALS, seed=0), folder, score).search()


def tuner(folder, broken=False):
    class Hypermodel(kt.HyperModel):
        def build(self, hp):
            model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
            model.compile(keras.optimizers.SGD(rate(hp)), "mse")
            return model

        def fit(self, hp, model, **options):
            take_part(folder)
            x = keras.ops.ones((4, 3 if broken else 1))
            return model.fit(x, x, **options)

    options = {"directory": folder, "project_name": "search", "max_total_epochs": TOTAL_EPOCHS}
    ZoomingTuner(Hypermodel(), "loss", seed=0, **options).search(epochs=EPOCHS, verbose=0)


if __name__ == "__main__":
    folder, scenario = Path(sys.argv[1]), sys.argv[2]
    plain(folder) if scenario == "plain" else tuner(folder, broken=scenario == "broken")
