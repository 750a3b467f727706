import math

import keras_tuner as kt
import matplotlib.pyplot as plt
import numpy as np
import pytest

from keras_adacomp.plots.search import plot_hyperparameters, plot_search, plot_search_progress
from keras_adacomp.tuning import ZoomingOracle
from tests.tuning.scripted import in_turn, search
from tests.tuning.test_resume import FIXTURE

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:keras_tuner", "ignore:All-NaN")


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn(ax):
    ax.figure.canvas.draw()
    return {artist.get_label(): artist for artist in ax.get_children()}


def test_every_run_is_drawn_where_it_fell(tmp_path):
    scores = [2.0, math.nan, 1.0, 1e28]
    tuner = search(ZoomingOracle("val_loss", 4, seed=0), tmp_path, in_turn(*scores))
    rates = [values["learning_rate"] for values in tuner.seen]
    for source in tuner, tuner.oracle, tuner.project_dir:
        ax = plt.subplots()[1]
        assert plot_search(source, ax=ax) is ax
        artists = drawn(ax)
        assert artists["run"].get_xydata().tolist() == [[rates[0], 2], [rates[2], 1]]
        assert list(artists["diverged"].get_xdata()) == [rates[1]]
        assert list(artists["off the scale"].get_xdata()) == [rates[3]]
        assert artists["best"].get_offsets().tolist() == [[rates[2], 1]]
        assert ax.get_xscale() == "log" and ax.get_ylim()[1] < 3
        assert ax.get_xlim()[0] < min(rates) and max(rates) < ax.get_xlim()[1]


def test_a_ball_has_the_papers_radius(tmp_path):
    oracle = ZoomingOracle("val_loss", 1, "paper", 0.01, seed=0)
    rate = search(oracle, tmp_path).seen[0]["learning_rate"]
    (ball,) = drawn(plot_search(oracle))["confidence ball"].get_segments()
    assert np.log10(ball[:, 0] / rate) == pytest.approx([-0.06, 0.06])  # 0.01 of six decades


def test_progress_follows_the_best_arm_in_either_direction(tmp_path):
    oracle = ZoomingOracle(kt.Objective("hits", "max"), 3, seed=0)
    search(oracle, tmp_path, in_turn(0.5, 0.9, 0.2))
    line = drawn(plot_search_progress(oracle))["best arm so far"]
    assert line.get_xydata().tolist() == [[1, 0.5], [2, 0.9], [3, 0.9]]
    with pytest.raises(ValueError, match="must be one of"):
        plot_search_progress(oracle, cost="epochs")


def test_a_stored_project_is_drawn_against_its_epochs():
    ax = plot_search_progress(FIXTURE)
    artists = drawn(ax)
    assert ax.get_xlabel() == "epochs"
    assert artists["run"].get_xydata().tolist() == [[6, 0.25], [10, 0.3]]
    assert artists["stopped early"].get_xydata().tolist() == [[1, 0.9]]


def test_a_search_in_which_everything_diverged_can_be_drawn(tmp_path):
    tuner = search(ZoomingOracle("val_loss", 3), tmp_path, lambda hp: math.nan)
    for plot in plot_search, plot_search_progress:
        assert len(drawn(plot(tuner))["diverged"].get_xdata()) == 3


def test_a_search_with_no_number_to_plot_against_is_refused(tmp_path):
    def score(hp):
        return len(hp.Choice("kind", ["a", "bb"]))

    with pytest.raises(ValueError, match="plot_search_progress"):
        plot_search(search(ZoomingOracle("val_loss", 2), tmp_path, score, score))


def test_each_hyperparameter_has_a_panel_with_every_run(tmp_path):
    def score(hp):
        return len(hp.Choice("kind", ["$a^$", "bb"])) + hp.Float("width", 0, 0.1)

    tuner = search(ZoomingOracle("val_loss", 6, seed=0), tmp_path, score, score)
    kind, width = plot_hyperparameters(tuner).axes
    assert [label.get_text() for label in kind.get_xticklabels()] == ["$a^$", "bb"]
    assert list(drawn(width)["run"].get_xdata()) == [values["width"] for values in tuner.seen]
    assert drawn(kind)["best"].get_offsets()[0, 0] == 1
    assert plot_search(tuner).get_xlabel() == "width"
