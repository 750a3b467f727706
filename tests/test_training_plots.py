"""The pictures of a run show what the run did."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

from keras_adacomp import Adacomp, RunTrace, TwoPhase, find_learning_rate
from keras_adacomp.plots import plot_rate_search, plot_run
from tests.training import problems
from tests.training.test_faults import set_rate


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


@pytest.mark.filterwarnings("ignore::keras_adacomp.AdacompWarning")
@pytest.mark.floor
def test_a_run_by_step_and_by_epoch():
    model, trace, watch = (
        problems.model(Adacomp()),
        RunTrace(),
        problems.Watch({250: set_rate(1e4)}),
    )
    history = problems.fit(model, TwoPhase(0.75), trace, watch, epochs=10)
    ax = plt.subplots()[1]
    assert plot_run(trace, ax=ax) is ax
    steps, rates = lines(ax)["rate"].get_data()
    np.testing.assert_array_equal(rates, watch.rates[steps - 1])
    assert lines(ax)["T1"].get_xdata()[0] == 300.5
    assert 250 < lines(ax)["rollback"].get_xdata()[0] < 265
    calibrating = sum(report.calibrating for report in watch.reports)
    assert ax.patches[0].get_width() == pytest.approx(calibrating, abs=2)

    by_epoch = lines(plot_run(history))
    assert list(by_epoch["rate"].get_ydata()) == history["learning_rate"]
    assert [by_epoch[name].get_xdata()[0] for name in ("rollback", "T1")] == [6.5, 7.5]


def test_a_run_without_our_logs_is_refused():
    with pytest.raises(ValueError, match="RunTrace"):
        plot_run({"loss": [1.0]})


def test_the_trace_of_find_learning_rate():
    result = find_learning_rate(problems.model("sgd"), *problems.regression())
    loss, chosen = plot_rate_search(result).lines
    np.testing.assert_array_equal(loss.get_xydata(), np.c_[result.rates, result.losses])
    assert chosen.get_xdata()[0] == result.learning_rate
