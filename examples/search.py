"""Searches the rate, the momentum and the batch size of a Fashion-MNIST classifier.

python examples/search.py
"""

import tempfile

import keras
import keras_tuner as kt
import matplotlib.pyplot as plt
from datasets import load_sample

from keras_adacomp import ZoomingTuner
from keras_adacomp.plots import plot_hyperparameters, plot_search, plot_search_progress


class Classifier(kt.HyperModel):
    def build(self, hp):
        layers = [keras.layers.Dense(32, "relu"), keras.layers.Dense(10, "softmax")]
        model = keras.Sequential([keras.Input((784,)), *layers])
        optimizer = keras.optimizers.SGD(
            hp.Float("learning_rate", 1e-4, 10, sampling="log"),
            momentum=hp.Choice("momentum", [0.0, 0.9]),
        )
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    def fit(self, hp, model, *args, **kwargs):
        return model.fit(*args, batch_size=hp.Choice("batch_size", [128, 256, 512]), **kwargs)


def main():
    train, test = ((x.reshape(len(x), -1).astype("float32") / 255, y) for x, y in load_sample())
    with tempfile.TemporaryDirectory() as folder:  # give a real folder to be able to resume
        tuner = ZoomingTuner(Classifier(), "val_loss", max_trials=16, seed=0, directory=folder)
        tuner.search(*train, validation_split=0.2, epochs=8, verbose=0)
        tuner.results_summary()
        _, accuracy = tuner.get_best_models()[0].evaluate(*test, verbose=0)
    print(f"Test accuracy of the best model: {accuracy:.1%}")

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    plot_search(tuner, ax=left)
    plot_search_progress(tuner, ax=right)
    figure.savefig("search.png")
    plot_hyperparameters(tuner).savefig("hyperparameters.png")
    print("Saved search.png and hyperparameters.png")


if __name__ == "__main__":
    main()
