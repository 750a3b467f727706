"""Fits prices in dollars, where Adam's default rate is far too low, with no rate chosen.

python examples/regression.py
"""

import keras
import numpy as np

from keras_adacomp import Adacomp, RunTrace
from keras_adacomp.plots import plot_run

random = np.random.default_rng(0)
x = random.normal(size=(6_000, 6)).astype("float32")
price = 2e5 + 5e4 * x[:, :1] + 4e4 * np.sin(2 * x[:, 1:2]) + random.normal(0, 5e3, (len(x), 1))


def train(optimizer, *callbacks):
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(32, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((6,)), *hidden, keras.layers.Dense(1)])
    model.compile(optimizer, "mse")
    model.fit(x[1_000:], price[1_000:], epochs=10, callbacks=list(callbacks), verbose=0)
    error = model.evaluate(x[:1_000], price[:1_000], verbose=0) ** 0.5
    print(f"{type(optimizer).__name__:8} is off by ${error:7,.0f}; the noise is $5,000")


train(keras.optimizers.Adam())
optimizer, trace = Adacomp(beta=5), RunTrace()
train(optimizer, trace)
print(optimizer.report())
plot_run(trace).figure.savefig("regression.png")
print("Saved regression.png")
