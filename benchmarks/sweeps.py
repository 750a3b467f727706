"""Records the Adam and SGD sweeps and the peers on the task suite.

KERAS_BACKEND=jax python -m benchmarks.sweeps --data-dir DATA [METHOD ...]
"""

import argparse
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import keras

from benchmarks import records
from benchmarks.jobs import EVERY, JOBS, PRETRAINED
from benchmarks.peers import PEERS, SWEEPS
from benchmarks.tasks import CACHE, EPOCHS, TASKS, Task


def train(
    task: Task,
    optimizer: keras.Optimizer,
    data_dir: Path,
    seed: int,
    curve: bool = False,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **options: Any,
) -> records.Record:
    """One `fit`, and its final validation error; with `curve`, the error after each epoch too."""
    _, validation = task.data(data_dir)
    model = task.model(data_dir, seed)
    start = time.perf_counter()
    task.compile(model, optimizer)
    if curve:
        options.update(validation_data=validation, validation_batch_size=500)
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    history = task.fit(model, data_dir, seed, callbacks=[*callbacks, clock], **options)
    # The first epoch holds the compiling, so its training is timed by the others.
    epoch = (ends[-1] - ends[0]) / (EPOCHS - 1)
    if getattr(optimizer, "final_weights", None) and model.non_trainable_weights:
        # Schedule-Free's authors ask for this: the statistics belong to other weights.
        for _, (x, _) in zip(range(50), task.batches(data_dir, seed), strict=False):
            model(x, training=True)
    logs = model.evaluate(*validation, batch_size=500, verbose=0, return_dict=True)
    record = {
        "error": float(task.error(logs)),
        "training_seconds": EPOCHS * epoch,
        "compile_seconds": ends[0] - start - epoch,
    }
    if curve:
        record.update(steps=task.steps, curve=task.error(history, "val_").tolist())
    keras.backend.clear_session()
    return record


def sweep(name: str, method: str, data_dir: Path, seeds: Sequence[int]) -> None:
    """Walk outwards in half decades until the best rate has worse ones on both sides."""
    task = EVERY[name]
    adam = method == "adam_cosine"
    replayed = adam and name in TASKS

    def error(position: int, seed: int) -> float:
        rate = float(f"{10 ** (position / 2):.3g}")
        record = records.once(
            "tasks",
            {"task": name, "method": method, "rate": rate, "seed": seed},
            lambda: train(task, SWEEPS[method](task.steps, rate), data_dir, seed, curve=replayed),
        )
        return record["error"] or math.inf

    # The search benchmark replays Adam's curves, so that sweep also covers the hopeless rates.
    starts = [-12, -10, -8, -6, -4, -2, 0, 2] if replayed else [-6, -4, -2]
    if name in PRETRAINED:
        starts = [-7, -6]
    if error(starts[0], seeds[0]) == math.inf:
        starts += range(-20, starts[0], 2)
    for seed in seeds:
        errors = {position: error(position, seed) for position in starts}
        while True:
            best = min(errors, key=lambda position: (errors[position], position))
            reach = 2 if seed == seeds[0] and name not in PRETRAINED else 1
            missing = set(range(best - reach, best + reach + 1)) - set(errors)
            if not missing:
                break
            errors.update({position: error(position, seed) for position in sorted(missing)})
        # Adam at 1e-3 and 3e-3 are peers too.
        starts = [best, -6, -5] if adam and name not in PRETRAINED else [best]


def parse(description: str, methods: Sequence[str]) -> argparse.Namespace:
    """The command line that the suite's scripts share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("methods", nargs="*", default=methods, help=", ".join(methods))
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", default=[*TASKS, *JOBS], choices=list(EVERY))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    jax.config.update("jax_compilation_cache_dir", str(CACHE))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return parser.parse_args()


def peer(name: str, method: str, data_dir: Path, seed: int) -> None:
    """One run of a peer with its own defaults."""
    task = EVERY[name]
    records.once(
        "tasks",
        {"task": name, "method": method, "seed": seed},
        lambda: train(task, PEERS[method](task.steps), data_dir, seed),
    )


def main() -> None:
    arguments = parse(__doc__, [*SWEEPS, *PEERS])
    for method in arguments.methods:
        for name in arguments.tasks:
            if method in SWEEPS:
                sweep(name, method, arguments.data_dir, arguments.seeds)
                continue
            for seed in arguments.seeds:
                peer(name, method, arguments.data_dir, seed)


if __name__ == "__main__":
    main()
