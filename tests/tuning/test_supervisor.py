"""Early stops and budgets, on scripted learning curves."""

import math

import numpy as np
import pytest

from keras_adacomp.tuning import bandit_oracle
from keras_adacomp.tuning.bandits import stopping
from keras_adacomp.tuning.bandits.arms import Pull
from keras_adacomp.tuning.bandits.heights import final_heights
from keras_adacomp.tuning.supervisor import Supervisor

from .scripted import best_values, bowl, in_turn, rate_bowl, search

LEADER = (0.8, 0.6, 0.5, 0.45, 0.42, 0.4, 0.38, 0.34, 0.31, 0.3)


def curve(hp):
    return [rate_bowl(hp) * (1 + 0.5**epoch) for epoch in range(10)]


def stopped_after(losses):
    pulls = [Pull((0.5,), min(LEADER), curve=LEADER)]
    return next((n for n in range(1, 10) if stopping.hopeless(losses[:n], pulls)), None)


def test_a_flat_poor_run_is_stopped_at_once():
    assert stopped_after([2.3] * 10) == 2


def test_a_slow_starter_is_not_stopped():
    assert stopped_after([2.3 * 0.78**epoch for epoch in range(10)]) is None


def test_a_run_whose_rate_has_yet_to_decay_is_not_stopped():
    assert stopped_after([0.7, 0.6, 0.55, 0.52, 0.5, 0.47, 0.42, 0.35, 0.3, 0.28]) is None


def test_reaches_two_percent_for_the_price_of_three_runs(tmp_path):
    tuner = search(Supervisor("val_loss", max_total_epochs=30, seed=0), tmp_path, curve)
    assert bowl(best_values(tuner)["learning_rate"]) < 1.02
    assert 20 < sum(trial.epochs for trial in tuner.oracle.report().trials) <= 30


def test_scouts_come_first_and_look_around(tmp_path):
    oracle = search(Supervisor("val_loss", 10, seed=0), tmp_path, curve).oracle
    trials = oracle.report().trials
    assert [trial.epochs for trial in trials[:5]] == [1, 1, 1, 1, 10]
    assert bowl(trials[4].values["learning_rate"]) < 1.05
    assert np.ptp([math.log10(trial.values["learning_rate"]) for trial in trials[:4]]) > 1


def test_misleading_first_epochs_are_overruled_by_whole_runs(tmp_path):
    def late_bloomer(hp):
        early, late = (bowl(hp["learning_rate"], best) for best in (1e-1, 1e-3))
        return np.geomspace(3 * early, late, 10).tolist()

    tuner = search(Supervisor("val_loss", 16, seed=0), tmp_path, late_bloomer)
    assert bowl(best_values(tuner)["learning_rate"], 1e-3) < 1.03


@pytest.mark.parametrize(
    "budget",
    [{"max_trials": 1}, {"max_trials": 2}, {"max_total_epochs": 10}, {"max_minutes": 1e-9}],
)
def test_the_smallest_budget_still_gives_a_fully_trained_answer(tmp_path, budget):
    oracle = Supervisor("val_loss", **budget)
    oracle.expect_epochs(10)
    search(oracle, tmp_path, curve)
    assert oracle.runs[oracle.get_best_trials()[0].trial_id].epochs == 10


def test_a_budget_in_minutes_counts_earlier_processes(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(bandit_oracle, "monotonic", lambda: now[0])

    def one_minute(hp):
        now[0] += 60
        return rate_bowl(hp)

    assert len(search(Supervisor("val_loss", max_minutes=3), tmp_path, one_minute).seen) == 3
    now[0] += 1e6
    assert len(search(Supervisor("val_loss", max_minutes=5), tmp_path, one_minute).seen) == 2


@pytest.mark.parametrize(
    "bad", [[0.1, math.nan, math.nan], [0.2, 9, 1e9], [0.8, 0.1, 2.3], [-math.inf, 1, 1]]
)
def test_a_run_that_blows_up_does_not_win(tmp_path, bad):
    oracle = search(Supervisor("val_loss", 2), tmp_path, in_turn(bad, [1, 0.5, 0.3])).oracle
    assert [trial.outcome for trial in oracle.report().trials] == ["diverged", "finished"]
    assert [trial.score for trial in oracle.get_best_trials(2)] == [0.3]


@pytest.mark.parametrize("losses", [[1, 1e-6, 1e-4], [0.3, 0.29, 0.32], [1, -5, -4.5]])
def test_jitter_is_not_a_blow_up(losses):
    assert not stopping.blew_up(losses)


def test_without_early_stops_only_divergence_is_cut_short(tmp_path):
    def score(hp):
        return curve(hp) if hp["learning_rate"] < 0.02 else [math.nan] * 10

    oracle = search(Supervisor("val_loss", 6, stop_early=False, seed=0), tmp_path, score).oracle
    ends = {(trial.outcome, trial.epochs) for trial in oracle.report().trials}
    assert ends == {("finished", 10), ("diverged", 1)}


def test_a_discrete_arm_that_was_scouted_is_later_run_in_full(tmp_path):
    def declare(hp):
        return hp.Choice("learning_rate", [1e-4, 1e-2, 1.0])

    def score(hp):
        return [bowl(declare(hp)) * (1 + 0.5**epoch) for epoch in range(10)]

    tuner = search(Supervisor("val_loss", 50, seed=0), tmp_path, score, declare)
    assert best_values(tuner) == {"learning_rate": 1e-2}
    assert len(tuner.seen) < 10


def test_the_later_a_run_was_stopped_the_more_its_forecast_is_trusted():
    behind = [1.2 * loss for loss in LEADER]
    pulls = [Pull((n / 10,), behind[n - 1], stopped=True, curve=tuple(behind[:n])) for n in (1, 8)]
    _, (early, late, whole) = final_heights([*pulls, Pull((0.5,), min(LEADER), curve=LEADER)])
    assert early > math.log(1.2) > 5 * late > whole == 0
