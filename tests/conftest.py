import gc

import keras
import pytest


@pytest.fixture(autouse=True)
def spare_the_collector():
    """Frameworks leave millions of live objects, which each full collection would walk again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def seed():
    """Or a model's first weights would depend on the tests that ran before it."""
    keras.utils.set_random_seed(0)
