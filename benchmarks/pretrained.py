"""A pretrained text model and image model, each with a new head, and their data."""

from pathlib import Path

import keras
import numpy as np
from keras import layers, ops

from benchmarks import tasks

TEXT_MODEL, IMAGE_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
SUBJECTS = ["computers", "definitions", "people", "politics", "science", "songs-poems", "work"]
TOKENS = 20


def _backbone(name: str) -> keras.Model:
    import keras_hub

    return keras_hub.models.Backbone.from_preset(f"hf://{name}")


def text_model() -> keras.Model:
    """Classifies the mean of the tokens' encodings."""
    tokens = keras.Input((TOKENS,), dtype="int32")
    mask = ops.cast(tokens > 0, "int32")
    inputs = {"token_ids": tokens, "segment_ids": tokens * 0, "padding_mask": mask}
    encodings = _backbone(TEXT_MODEL)(inputs)["sequence_output"]
    mean = layers.GlobalAveragePooling1D()(encodings, mask=tokens > 0)
    return keras.Model(tokens, layers.Dense(len(SUBJECTS))(mean))


def fortunes(data_dir: Path) -> tasks.Splits:
    """The short texts of Debian's `fortunes` package, labelled by the file that they are in."""
    import keras_hub

    tokenizer = keras_hub.tokenizers.Tokenizer.from_preset(f"hf://{TEXT_MODEL}")
    rows = []
    for label, subject in enumerate(SUBJECTS):
        texts = (data_dir / "fortunes" / subject).read_text(encoding="utf-8").split("\n%\n")
        for ids in tokenizer(texts):
            marked = [tokenizer.cls_token_id, *ids[: TOKENS - 2], tokenizer.sep_token_id]
            rows.append([*marked, *[0] * (TOKENS - len(marked)), label])
    table = np.random.default_rng(0).permutation(np.array(rows, "int32"))
    return (table[1000:, :-1], table[1000:, -1]), (table[:1000, :-1], table[:1000, -1])


def image_model() -> keras.Model:
    images = keras.Input((32, 32, 3))
    features = layers.GlobalAveragePooling2D()(_backbone(IMAGE_MODEL)(images))
    return keras.Model(images, layers.Dense(10)(features))


def photographs(data_dir: Path) -> tasks.Splits:
    """CIFAR-10, scaled about as ImageNet was."""
    train, test = (((x - 0.45) / 0.225, y) for x, y in tasks.pixels("cifar10_10k", data_dir))
    return train, (test[0][:1000], test[1][:1000])
