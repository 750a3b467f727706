"""A hand-written TensorFlow loop. The one added line is `observe_loss`.

python examples/custom_loop.py
"""

import keras
import tensorflow as tf
from datasets import load_sample
from networks import small_network

from keras_adacomp import Adacomp

if keras.backend.backend() != "tensorflow":
    raise SystemExit("This loop is TensorFlow's. Run it with KERAS_BACKEND=tensorflow.")

keras.utils.set_random_seed(0)
train, (x_test, y_test) = ((x.astype("float32") / 255, y) for x, y in load_sample())
batches = tf.data.Dataset.from_tensor_slices(train).shuffle(6_000).batch(64, drop_remainder=True)
model, optimizer = small_network(), Adacomp(beta=5)
loss_function = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@tf.function(jit_compile=True)
def step(x, y):
    with tf.GradientTape() as tape:
        loss = loss_function(y, model(x, training=True))
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.observe_loss(loss)
    optimizer.apply(gradients, model.trainable_variables)


for epoch in range(1, 9):
    for batch in batches:
        step(*batch)
    print(f"Epoch {epoch}: rate {optimizer.report().learning_rate:.2g}")

# `fit` does this itself: it puts the average of the weights in the model, and warns of any trouble.
optimizer.finalize_variable_values(model.trainable_variables)
print(f"Test accuracy: {(model(x_test).numpy().argmax(1) == y_test).mean():.1%}")
