"""Records whether a training step makes the host wait for the GPU, beside stock Adam's step.

KERAS_BACKEND=jax python -m benchmarks.host_sync
"""

import re
import warnings

import keras
import numpy as np

from benchmarks import models, records
from benchmarks.counts import compiled_step
from keras_adacomp import Adacomp, TwoPhase


def _waits_on_jax(model: keras.Model, batch: tuple) -> int:
    """The operations in the compiled step for which XLA reads the device or calls the host."""
    program = compiled_step(model, batch).as_text()
    return len(re.findall(r" (?:conditional|while|outfeed|send)\(|python_\w*callback", program))


def _waits_on_torch(model: keras.Model, batch: tuple) -> int:
    """The synchronizing calls that CUDA reports in one step."""
    import torch

    batch = tuple(map(keras.ops.convert_to_tensor, batch))
    torch.cuda.set_sync_debug_mode("warn")
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.train_step(batch)
    torch.cuda.set_sync_debug_mode("default")
    return sum("synchroniz" in str(warning.message) for warning in caught)


def waits(ours: bool) -> records.Record:
    model = models.mlp((64,), [128, 128], 10)
    model.compile(Adacomp(beta=5) if ours else "adam", "mse")
    x = np.random.default_rng(0).normal(size=(6400, 64)).astype("float32")
    model.fit(x, x[:, :10], epochs=2, callbacks=[TwoPhase()] if ours else [], verbose=0)
    count = {"jax": _waits_on_jax, "torch": _waits_on_torch}[keras.backend.backend()]
    return {"waits": min(count(model, (x[:32], x[:32, :10])) for _ in range(3))}


def main() -> None:
    if records.device() != "gpu":
        raise SystemExit("This needs a GPU, on JAX or torch.")
    for ours in (False, True):
        key = {"backend": keras.backend.backend(), "ours": ours}
        records.once("host_sync", key, lambda: waits(ours))  # noqa: B023


if __name__ == "__main__":
    main()
