"""A KerasHub model trains with Adacomp. CI installs KerasHub for this test alone."""

import numpy as np
import pytest

from keras_adacomp import Adacomp, TwoPhase


def test_a_small_text_classifier_learns():
    keras_hub = pytest.importorskip("keras_hub")
    backbone = keras_hub.models.BertBackbone(20, 1, 2, 16, 32, max_sequence_length=6)
    model = keras_hub.models.BertTextClassifier(backbone, num_classes=2, preprocessor=None)
    tokens = np.random.default_rng(0).integers(20, size=(1280, 6), dtype="int32")
    x = {"token_ids": tokens, "segment_ids": 0 * tokens, "padding_mask": 0 * tokens + 1}
    y = (tokens[:, 3] < 10).astype("int32")
    model.compile(Adacomp(beta=5))
    model.fit(x, y, epochs=8, callbacks=[TwoPhase()], verbose=0)
    assert np.mean(model.predict_on_batch(x).argmax(1) == y) > 0.95
