import gc

import pytest


@pytest.fixture(autouse=True)
def spare_the_collector():
    """Frameworks leave millions of live objects, which each full collection would walk again."""
    gc.freeze()
