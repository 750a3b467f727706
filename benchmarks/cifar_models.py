"""The six CIFAR-10 networks of the Adacomp paper, after Kuang Liu's pytorch-cifar."""

from collections.abc import Callable
from functools import partial

import keras
from keras import layers, ops

Tensor = keras.KerasTensor


def _normalized(x: Tensor) -> Tensor:
    return layers.BatchNormalization(momentum=0.9)(x)


def _convolve(x: Tensor, width: int, size: int = 3, strides: int = 1) -> Tensor:
    return _normalized(layers.Conv2D(width, size, strides, "same", use_bias=False)(x))


def _residual(x: Tensor, width: int, strides: int) -> Tensor:
    shortcut = x if (strides, x.shape[-1]) == (1, width) else _convolve(x, width, 1, strides)
    return ops.relu(shortcut + _convolve(ops.relu(_convolve(x, width, 3, strides)), width))


def _excited(x: Tensor, width: int, strides: int) -> Tensor:
    """A pre-activation block with squeeze and excitation."""
    y = ops.relu(_normalized(x))
    if (strides, x.shape[-1]) != (1, width):
        x = layers.Conv2D(width, 1, strides, use_bias=False)(y)
    y = layers.Conv2D(width, 3, padding="same", use_bias=False)(
        ops.relu(_convolve(y, width, 3, strides))
    )
    gate = layers.Dense(width // 16, "relu")(ops.mean(y, (1, 2), keepdims=True))
    return x + y * layers.Dense(width, "sigmoid")(gate)


def _lenet(x: Tensor) -> Tensor:
    for width in (6, 16):
        x = layers.MaxPooling2D()(layers.Conv2D(width, 5, activation="relu")(x))
    return layers.Dense(84, "relu")(layers.Dense(120, "relu")(layers.Flatten()(x)))


def _vgg19(x: Tensor) -> Tensor:
    for width, depth in ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4)):
        for _ in range(depth):
            x = ops.relu(_convolve(x, width))
        x = layers.MaxPooling2D()(x)
    return x


def _eighteen_layers(block: Callable, x: Tensor) -> Tensor:
    x = ops.relu(_convolve(x, 64))
    for width in (64, 128, 256, 512):
        x = block(block(x, width, 1 if width == 64 else 2), width, 1)
    return x


def _mobilenet(x: Tensor) -> Tensor:
    x = ops.relu(_convolve(x, 32))
    for width in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        strides = 2 if 64 < width != x.shape[-1] else 1
        x = ops.relu(_normalized(layers.DepthwiseConv2D(3, strides, "same", use_bias=False)(x)))
        x = ops.relu(_convolve(x, width, 1))
    return x


def _simple_dla(x: Tensor) -> Tensor:
    def tree(x: Tensor, width: int, strides: int, level: int) -> Tensor:
        branch = _residual if level == 1 else partial(tree, level=level - 1)
        left = branch(x, width, strides)
        return ops.relu(_convolve(ops.concatenate([left, branch(left, width, 1)], -1), width, 1))

    for width in (16, 16, 32):
        x = ops.relu(_convolve(x, width))
    for width, strides, level in ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 2, 1)):
        x = tree(x, width, strides, level)
    return x


BODIES: dict[str, Callable[[Tensor], Tensor]] = {
    "lenet": _lenet,
    "vgg19": _vgg19,
    "resnet18": partial(_eighteen_layers, _residual),
    "mobilenet": _mobilenet,
    "senet18": partial(_eighteen_layers, _excited),
    "simple_dla": _simple_dla,
}


def build(name: str, classes: int) -> keras.Model:
    """The named network, behind the usual random shifts and flips."""
    inputs = keras.Input((32, 32, 3))
    shift = layers.RandomTranslation(1 / 8, 1 / 8, "constant", "nearest")
    x = BODIES[name](layers.RandomFlip("horizontal")(shift(inputs)))
    if len(x.shape) == 4:
        x = layers.GlobalAveragePooling2D()(x)
    return keras.Model(inputs, layers.Dense(classes)(x))
