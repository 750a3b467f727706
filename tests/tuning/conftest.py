import pytest


def pytest_itemcollected(item):
    # KerasTuner's own noise: a deprecated threading call, and NumPy's word on a NaN score.
    item.add_marker(pytest.mark.filterwarnings("ignore::DeprecationWarning:keras_tuner"))
    item.add_marker(pytest.mark.filterwarnings("ignore:All-NaN:RuntimeWarning"))
    item.add_marker(pytest.mark.filterwarnings("ignore::keras_adacomp.tuning.SearchWarning"))
