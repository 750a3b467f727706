"""Records one run of each Adacomp setting on the task suite.

KERAS_BACKEND=jax python -m benchmarks.suite --data-dir DATA [SETTING ...]
"""

import dataclasses
import warnings
from pathlib import Path

from benchmarks import records, sweeps
from benchmarks.jobs import EVERY
from keras_adacomp import Adacomp, AdacompWarning, TwoPhase


@dataclasses.dataclass(frozen=True)
class Setting:
    """Adacomp's arguments, whether `TwoPhase` is passed, and the share of the task's steps."""

    arguments: dict
    planned: bool = True
    share: float = 1


SETTINGS = {
    "alone": Setting({"beta": 5}, planned=False),
    "two_phase": Setting({"beta": 5}),
    "half": Setting({"beta": 5}, share=1 / 2),
    "third": Setting({"beta": 5}, share=1 / 3),
    "base_adam": Setting({"base": "adam"}),
    "base_muon": Setting({"base": "muon"}),
    "base_sgd": Setting({"base": "sgd"}),
    "paper": Setting({"learning_rate": 1e-2, "calibrate": False}),
}


def run(name: str, setting: Setting, data_dir: Path, seed: int) -> records.Record:
    optimizer = Adacomp(**setting.arguments)
    callbacks = [TwoPhase()] if setting.planned else []
    with warnings.catch_warnings(record=True, action="always", category=AdacompWarning) as seen:
        record = sweeps.train(
            EVERY[name], optimizer, data_dir, seed, callbacks=callbacks, share=setting.share
        )
    report = dataclasses.asdict(optimizer.report())
    kept = {field: report[field] for field in ("trained_share", "skipped", "rollbacks")}
    return {**record, **kept, "warned": any(each.category is AdacompWarning for each in seen)}


def main() -> None:
    arguments = sweeps.parse(__doc__, list(SETTINGS))
    for name in arguments.tasks:
        for method in arguments.methods:
            for seed in arguments.seeds:
                records.once(
                    "suite",
                    {"task": name, "method": method, "seed": seed},
                    lambda: run(name, SETTINGS[method], arguments.data_dir, seed),  # noqa: B023
                )


if __name__ == "__main__":
    main()
