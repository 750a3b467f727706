"""Counts the work in the form of the step that a GPU runs. It needs no GPU.

KERAS_BACKEND=jax python -m benchmarks.counts; KERAS_BACKEND=tensorflow python -m benchmarks.counts
"""

import functools
from typing import Any
from unittest import mock

import keras
import numpy as np

from benchmarks import models, records
from keras_adacomp import Adacomp
from keras_adacomp.training import branching

OPTIMIZERS = {
    "adam": keras.optimizers.Adam,
    "base_adam": functools.partial(Adacomp, base="adam"),
    "default": Adacomp,
}


def state(model: keras.Model) -> tuple[list, ...]:
    """What a step of `fit` takes and returns on JAX."""
    groups = model.trainable_variables, model.non_trainable_variables, model.optimizer.variables
    return tuple([v.value for v in group] for group in (*groups, model.metrics_variables))


def compiled_step(model: keras.Model, batch: tuple) -> Any:
    """As `fit` compiles it on JAX."""
    import jax

    return jax.jit(model.train_step, donate_argnums=0).lower(state(model), batch).compile()


def count(name: str) -> records.Record:
    """On JAX a wide model at a batch of one, so that nearly all of the memory is the weights'."""
    on_jax = keras.backend.backend() == "jax"
    model = models.mlp((1024,), [1024] * 3, 10) if on_jax else models.mlp((64,), [128, 128], 10)
    model.compile(OPTIMIZERS[name](), "mse", jit_compile=on_jax)
    batch = tuple(
        np.ones((1, shape[1]), "float32") for shape in (model.input_shape, model.output_shape)
    )
    model.train_on_batch(*batch)
    if on_jax:
        step, size = compiled_step(model, batch), 4 * model.count_params()
        passes = step.cost_analysis()["bytes accessed"] / size
        return {"passes": passes, "copies": step.memory_analysis().temp_size_in_bytes / size}
    import tensorflow as tf

    graph = tf.function(model.train_step, autograph=False).get_concrete_function(batch).graph
    free = "Const", "Identity", "Placeholder", "NoOp"
    return {"operations": sum(op.type not in free for op in graph.get_operations())}


if __name__ == "__main__":
    with mock.patch.object(branching, "can_branch", lambda: False):
        for name in OPTIMIZERS:
            key = {"backend": keras.backend.backend(), "optimizer": name}
            records.once("counts", key, functools.partial(count, name))
