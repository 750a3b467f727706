"""The networks of the task suite."""

from collections.abc import Sequence

import keras
from keras import layers, ops


def mlp(shape: Sequence[int], widths: Sequence[int], outputs: int) -> keras.Model:
    """Dense ReLU layers, and a linear output."""
    hidden = [layers.Dense(width, "relu") for width in widths]
    return keras.Sequential([keras.Input(shape), layers.Flatten(), *hidden, layers.Dense(outputs)])


def small_cnn() -> keras.Model:
    """Two strided convolutions and a dense layer, for 28 x 28 images."""
    convolutions = [layers.Conv2D(width, 3, strides=2, activation="relu") for width in (16, 32)]
    head = [layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(10)]
    return keras.Sequential([keras.Input((28, 28, 1)), *convolutions, *head])


def small_resnet() -> keras.Model:
    """Two residual blocks with batch normalization, for 32 x 32 images."""

    def convolve(x: keras.KerasTensor, width: int, strides: int = 1) -> keras.KerasTensor:
        x = layers.Conv2D(width, 3, strides, "same", use_bias=False)(x)
        return layers.BatchNormalization(momentum=0.9)(x)

    x = inputs = keras.Input((32, 32, 3))
    for width in (12, 24):
        x = ops.relu(convolve(x, width, strides=2))
        x = ops.relu(x + convolve(ops.relu(convolve(x, width)), width))
    return keras.Model(inputs, layers.Dense(10)(layers.GlobalAveragePooling2D()(x)))


def gru(length: int, vocabulary: int) -> keras.Model:
    """A character model with one recurrent layer."""
    return keras.Sequential(
        [
            keras.Input((length,), dtype="int32"),
            layers.Embedding(vocabulary, 32),
            layers.GRU(96, return_sequences=True),
            layers.Dense(vocabulary),
        ]
    )


class PositionEmbedding(layers.Layer):
    """Adds a learned vector for each position."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.embeddings = self.add_weight(shape[1:], "uniform", name="embeddings")

    def call(self, x: keras.KerasTensor) -> keras.KerasTensor:
        return x + self.embeddings


def transformer(length: int, vocabulary: int, pre_norm: bool, width: int = 48) -> keras.Model:
    """A character model with two causal blocks."""

    def attend(x: keras.KerasTensor) -> keras.KerasTensor:
        return layers.MultiHeadAttention(2, width // 2)(x, x, use_causal_mask=True)

    def expand(x: keras.KerasTensor) -> keras.KerasTensor:
        return layers.Dense(width)(layers.Dense(3 * width, "relu")(x))

    inputs = keras.Input((length,), dtype="int32")
    x = PositionEmbedding()(layers.Embedding(vocabulary, width)(inputs))
    for block in (attend, expand) * 2:
        normalize = layers.LayerNormalization()
        x = x + block(normalize(x)) if pre_norm else normalize(x + block(x))
    if pre_norm:
        x = layers.LayerNormalization()(x)
    return keras.Model(inputs, layers.Dense(vocabulary)(x))


def next_word(context: int, vocabulary: int) -> keras.Model:
    """Predicts a word from the embeddings of the words before it."""
    inputs = keras.Input((context,), dtype="int32")
    x = layers.Flatten()(layers.Embedding(vocabulary, 16)(inputs))
    return keras.Model(inputs, layers.Dense(vocabulary)(x))
