"""Records each method on jobs that are drawn at random.

KERAS_BACKEND=jax python -m benchmarks.ordinary [METHOD ...]
"""

import argparse
import functools
import warnings

import keras
import numpy as np

from benchmarks import drawn, records
from benchmarks.peers import PEERS
from keras_adacomp import Adacomp, AdacompWarning, TwoPhase

METHODS = {
    "default": lambda steps: Adacomp(beta=5),
    "base_adam": lambda steps: Adacomp(base="adam"),
    **{name: PEERS[name] for name in ("adam", "prodigy_cosine", "muon_0.01")},
}
# These methods' constants were chosen on lower seeds.
FIRST_SEED, JOBS = 4000, 300


def run(method: str, seed: int) -> records.Record:
    job = drawn.draw(seed)
    training, validation = drawn.data(job)
    model, batches = drawn.model(job), job.rows // job.batch_size
    model.compile(METHODS[method](job.epochs * batches), drawn.loss(job))
    options = {"batch_size": job.batch_size, "shuffle": job.order == "shuffled", "verbose": 0}
    if job.call == "two_phase" and isinstance(model.optimizer, Adacomp):
        options["callbacks"] = [TwoPhase()]
    if job.call == "early_stopping":
        options.update(
            callbacks=[keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)],
            validation_data=tuple(part[:1000] for part in validation),
            validation_batch_size=1000,
        )
    fits = min(job.epochs, 10) if job.call == "several_fits" else 1
    with warnings.catch_warnings(record=True, action="always", category=AdacompWarning) as seen:
        for epochs in np.array_split(np.arange(job.epochs), fits):
            model.fit(*training, epochs=len(epochs), **options)
    outputs = model.predict_on_batch(validation[0])
    keras.backend.clear_session(free_memory=False)
    warned = any(each.category is AdacompWarning for each in seen)
    return {"error": drawn.error(job, outputs), "warned": warned}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(METHODS), help=", ".join(METHODS))
    parser.add_argument("--seeds", nargs=2, type=int, default=[FIRST_SEED, FIRST_SEED + JOBS])
    arguments = parser.parse_args()
    for seed in range(*arguments.seeds):
        for method in arguments.methods:
            key = {"method": method, "seed": seed}
            records.once("ordinary", key, functools.partial(run, method, seed))


if __name__ == "__main__":
    main()
