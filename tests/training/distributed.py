"""The processes of `test_devices`. Each trains on its share of a batch, and saves the result."""

import json
import os
import sys

import keras
import numpy as np
import pytest

from keras_adacomp import Adacomp, TwoPhase
from tests.training import problems


def data():
    """One bad row, which only one replica sees."""
    x, y = problems.regression()
    x[5 * problems.BATCH + 1] = np.nan
    return x, y


def new_model():
    return problems.model(Adacomp(), keras.layers.Dense(3))


def two_phase():
    return TwoPhase(203, lambda rate: keras.optimizers.SGD(rate, momentum=0.5))


def train(model, *arguments, **options):
    problems.fit(model, two_phase(), data=arguments or data(), **options)
    return summary(model)


def summary(model):
    report = model.optimizer.report()
    return [report.learning_rate, report.skipped, *problems.weights(model).tolist()]


def mirrored():
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        model = new_model()
    result = train(model)
    for variable in (*model.weights, *model.optimizer.variables):
        np.testing.assert_array_equal(*variable.value.values)
    with model.distribute_strategy.scope():
        scaled = keras.optimizers.LossScaleOptimizer(Adacomp(base="adam"), 128.0)
        halves = problems.model(scaled, keras.layers.Dense(3, dtype="mixed_float16"))
    problems.fit(halves, TwoPhase())
    assert problems.unseen_loss(halves) < 1.3 * problems.NOISE
    with model.distribute_strategy.scope():
        muon = problems.model(Adacomp(base="muon"))
    alone = problems.model(Adacomp(base="muon"))
    for each in (muon, alone):
        problems.fit(each, epochs=1)
        problems.fit(each, TwoPhase(), epochs=1)  # traces the step again
    np.testing.assert_allclose(problems.weights(muon), problems.weights(alone), atol=1e-4)
    return result


def multi_worker():
    """By hand, since Keras's `fit` fails under this strategy with any optimizer."""
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        model = new_model()
    dataset = tf.data.Dataset.from_tensor_slices(data()).batch(problems.BATCH)
    with strategy.scope():
        stock = problems.model("sgd")
    with pytest.raises(ValueError, match="PerReplica"):
        stock.fit(dataset, verbose=0)

    callbacks = keras.callbacks.CallbackList(
        [two_phase()], model=model, epochs=problems.EPOCHS, steps=problems.STEPS
    )
    with strategy.scope():
        model.optimizer.build(model.trainable_variables)
    step = tf.function(lambda batch: strategy.run(model.train_step, (batch,)))
    batches = strategy.experimental_distribute_dataset(dataset)
    callbacks.on_train_begin()
    for epoch in range(problems.EPOCHS):
        callbacks.on_epoch_begin(epoch)
        for batch in batches:
            step(batch)
    model.optimizer.finalize_variable_values(model.trainable_variables)
    return summary(model)


def data_parallel():
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    assert len(keras.distribution.list_devices()) == 2
    return train(new_model())


def ddp():
    import torch

    torch.distributed.init_process_group("gloo", os.environ["STORE"], world_size=2, rank=RANK)
    share = [part[RANK::2] for part in data()]
    return train(new_model(), *share, batch_size=problems.BATCH // 2)


if __name__ == "__main__":
    RANK = int(sys.argv[2])
    result = globals()[sys.argv[1]]()
    with open(sys.argv[3], "w") as file:
        json.dump(result, file)
