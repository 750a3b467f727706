"""Early stops and budgets, on scripted learning curves."""

import math

import numpy as np
import pytest

from keras_adacomp.tuning import bandit_oracle
from keras_adacomp.tuning.bandits import stopping
from keras_adacomp.tuning.bandits.arms import Pull
from keras_adacomp.tuning.bandits.heights import final_heights
from keras_adacomp.tuning.supervisor import Supervisor

from .scripted import ScriptedTuner, best_values, bowl, in_turn, rate, rate_bowl, search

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
    tuner = search(Supervisor("val_loss", 10, seed=0), tmp_path, curve)
    trials = tuner.oracle.report().trials
    assert [values.get("tuner/paused_at", 0) for values in tuner.seen[:4]] == [0] * 4
    assert min(trial.epochs for trial in trials[:4]) == 1
    assert bowl(tuner.seen[4]["learning_rate"]) < 1.05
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
    oracle.allowance.expect(10)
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
    assert not stopping.relapsed(losses)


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


def test_a_loss_that_rises_in_every_run_is_no_divergence(tmp_path):
    def annealed(hp):
        return [0.01 * rate_bowl(hp) + 0.1 * min(epoch, 6) for epoch in range(10)]

    report = search(Supervisor("val_loss", 8, seed=0), tmp_path, annealed).oracle.report()
    assert "diverged" not in {trial.outcome for trial in report.trials}
    assert report.best.mean < 0.0102


def wide(hp):
    return rate(hp), hp.Float("a", 0, 1), hp.Float("b", 0, 1)


def wide_curve(hp):
    final = rate_bowl(hp) + 2 * (wide(hp)[1] - 0.2) ** 2
    return [final * (1 + 0.7**epoch) for epoch in range(20)]


def test_every_epoch_is_paid_for_once_and_few_runs_stay_paused(tmp_path):
    oracle = Supervisor("val_loss", max_total_epochs=100, keep_stopped=3, seed=0)
    tuner = search(oracle, tmp_path, wide_curve, wide)
    assert tuner.epochs == sum(trial.epochs for trial in oracle.report().trials) <= 100
    assert len(oracle.trials) > 10
    assert sum(run.paused_at > 0 for run in oracle.runs.values()) == 3
    assert oracle.report().best.mean < 1.03
    scores = [trial.score for trial in oracle.get_best_trials(99)]
    assert len(scores) == len(oracle.report().arms) and scores == sorted(scores)


def test_a_slow_starter_that_was_paused_goes_on_and_wins(tmp_path):
    def declare(hp):
        return hp.Choice("kind", ["quick", "slow"])

    def score(hp):
        return {"quick": [0.2] * 30, "slow": [0.5 * 0.8**n + 0.03 for n in range(30)]}[declare(hp)]

    tuner = search(Supervisor("val_loss", 4, seed=0), tmp_path, score, declare)
    assert best_values(tuner) == {"kind": "slow"}


def test_a_run_that_is_behind_after_a_fold_is_stopped_there():
    leader = [[0.1, 0.3, 0.3]]  # its first fold was easy
    assert stopping.behind([0.2], leader)
    assert not stopping.behind([0.11], leader) and not stopping.behind([0.11, 0.32], leader)


def test_the_progress_line_is_rewritten_in_a_terminal_and_tells_stopped_from_finished(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "200")
    tuner = ScriptedTuner(Supervisor("val_loss", max_total_epochs=30, seed=0), tmp_path, curve)
    tuner.oracle.verbose, tuner.oracle.progress.alone = 1, True
    tuner.search()
    live, last, _ = capsys.readouterr().out.split("\n")
    assert "1/30 epochs" in live and "trial 1 paused at epoch 1" in live and "finished" in live
    assert "(unfinished)" in live and "None" not in live
    assert last.startswith(f"Best val_loss: {tuner.oracle.report().best.mean:.4g}")


def test_a_pause_does_not_use_up_a_retry(tmp_path):
    errors = [ZeroDivisionError]

    def score(hp):
        if "tuner/paused_at" in hp.values and errors:
            raise errors.pop()
        return [bowl(declare(hp)) + 0.5**epoch for epoch in range(10)]

    def declare(hp):
        return hp.Choice("learning_rate", [1e-2, 1.0])

    oracle = Supervisor("val_loss", 4, seed=0, max_retries_per_trial=1)
    trials = search(oracle, tmp_path, score, declare).oracle.report().trials
    assert not errors and "failed" not in {trial.outcome for trial in trials}
