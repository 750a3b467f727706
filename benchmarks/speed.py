"""Records step time, compile time and peak memory against Adam.

KERAS_BACKEND=jax python -m benchmarks.speed [MODEL ...] [--cases CASE ...]
"""

import argparse
import itertools
import multiprocessing
import resource
import warnings
from functools import partial
from unittest import mock

import keras
import numpy as np

from benchmarks import cifar_models, models, records, timing
from keras_adacomp import Adacomp, AdacompWarning, TwoPhase
from keras_adacomp.training import branching

# Each model, and its batch size.
MODELS = {
    "tiny_mlp": (partial(models.mlp, (64,), [128, 128], 10), 64),
    "cnn": (models.small_cnn, 128),
    "126_variables": (partial(models.mlp, (32,), [32] * 62, 10), 64),
    "3m_weights": (partial(models.mlp, (1024,), [1024] * 3, 10), 128),
    "50m_weights": (partial(models.mlp, (4096,), [4096] * 3, 10), 128),
    "resnet18": (partial(cifar_models.build, "resnet18", 10), 128),
    "transformer": (partial(models.transformer, 256, 8192, True, 768), 32),
}
CASES = ["default", "base_adam", "two_phase", "train_on_batch", "loop", "other_form"]


def stepper(name: str, case: str, ours: bool) -> timing.Stepper:
    """Adam, or Adacomp as `case` has it: over Adam for "base_adam", and else the default."""
    if case == "other_form":  # "base_adam", masked where it would branch, and the other way round
        branches = branching.can_branch()
        flipped = mock.patch.object(branching, "can_branch", lambda: not branches)
        return flipped(stepper(name, "base_adam", ours))
    build, batch_size = MODELS[name]
    keras.utils.set_random_seed(0)
    model = build()
    base = "adam" if case == "base_adam" else None
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(Adacomp(base=base) if ours else keras.optimizers.Adam(), loss)
    random, classes = np.random.default_rng(0), model.output_shape[-1]
    draw = partial(random.integers, 0, classes) if name == "transformer" else random.normal
    batches = [
        (
            draw(size=(batch_size, *model.input_shape[1:])).astype(model.inputs[0].dtype),
            random.integers(0, classes, (batch_size, *model.output_shape[1:-1]), "int32"),
        )
        for _ in range(11)
    ]
    if case in ("train_on_batch", "loop"):
        return timing.by_hand(model, batches, own_step=case == "loop")
    return timing.by_fit(model, batches, [TwoPhase()] if ours and case == "two_phase" else [])


def step_time(name: str, case: str) -> records.Record:
    return timing.compare(*(stepper(name, case, ours) for ours in (False, True)))


def first_step(name: str, ours: bool) -> tuple[float, float]:
    """In a new process: the seconds to trace and compile, and the host's peak memory in MiB."""
    stepper("tiny_mlp", "train_on_batch", ours=False)(1)
    seconds = timing.compile_seconds(stepper(name, "default", ours))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def start_up(name: str) -> records.Record:
    # A spawned process would inherit this one's peak memory as its own.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    with context.Pool(1, maxtasksperchild=1) as pool:
        base, ours = (pool.apply(first_step, (name, ours)) for ours in (False, True))
    return {"base_seconds": base[0], "seconds": ours[0], "base_mib": base[1], "mib": ours[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--cases", nargs="+", default=CASES, choices=[*CASES, "start_up"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", AdacompWarning)
    device = records.device()
    for name, case in itertools.product(arguments.models, arguments.cases):
        key = {"backend": keras.backend.backend(), "device": device, "model": name, "case": case}
        run = partial(start_up, name) if case == "start_up" else partial(step_time, name, case)
        records.once("speed", key, run)
        keras.backend.clear_session()


if __name__ == "__main__":
    main()
