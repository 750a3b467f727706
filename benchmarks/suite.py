"""Records one run of each Adacomp setting on the task suite.

KERAS_BACKEND=jax python -m benchmarks.suite --data-dir DATA [SETTING ...]
"""

import dataclasses
import warnings
from pathlib import Path

import keras

from benchmarks import records, sweeps
from benchmarks.tasks import TASKS
from keras_adacomp import Adacomp, AdacompWarning, TwoPhase


@dataclasses.dataclass(frozen=True)
class Setting:
    """Adacomp's arguments, T1, the share of the task's steps, and a change to the loss."""

    arguments: dict
    switch_at: float | None = 0.6
    share: float = 1
    scale: float = 1
    shift: float = 0


SETTINGS = {
    "recommended": Setting({"base": "muon"}, 0.3),
    "recommended_half": Setting({"base": "muon"}, 0.3, share=0.5),
    "base_adam": Setting({"base": "adam"}),
    "base_adam_one_phase": Setting({"base": "adam"}, None),
    "base_sgd": Setting({"beta": 5}),
    "paper": Setting({"learning_rate": 1e-2, "calibrate": False}),
    "hint_1e-7": Setting({"learning_rate": 1e-7}),
    "hint_100": Setting({"learning_rate": 100}),
    "loss_1e-6": Setting({}, scale=1e-6),
    "loss_1e6": Setting({}, scale=1e6),
    "loss_negative": Setting({}, shift=-100),
}


def run(name: str, setting: Setting, data_dir: Path, seed: int) -> records.Record:
    task, optimizer = TASKS[name], Adacomp(**setting.arguments)
    loss = task.loss()

    def changed(y: keras.KerasTensor, output: keras.KerasTensor) -> keras.KerasTensor:
        return setting.scale * loss(y, output) + setting.shift

    record = sweeps.train(
        task,
        optimizer,
        data_dir,
        seed,
        loss=changed if (setting.scale, setting.shift) != (1, 0) else None,
        share=setting.share,
        callbacks=[TwoPhase(setting.switch_at)] if setting.switch_at else [],
    )
    report = dataclasses.asdict(optimizer.report())
    kept = ("calibrated_rate", "calibration_steps", "mean_rate", "skipped", "rollbacks")
    return {**record, **{field: report[field] for field in kept}}


def main() -> None:
    arguments = sweeps.parse(__doc__, list(SETTINGS))
    warnings.simplefilter("ignore", AdacompWarning)
    for method in arguments.methods:
        for name in arguments.tasks:
            for seed in arguments.seeds:
                records.once(
                    "suite",
                    {"task": name, "method": method, "seed": seed},
                    lambda: run(name, SETTINGS[method], arguments.data_dir, seed),  # noqa: B023
                )


if __name__ == "__main__":
    main()
