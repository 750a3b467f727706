import csv
import math
import statistics
from collections import defaultdict

import keras_tuner as kt
import numpy as np
import pytest

from keras_adacomp.tuning import ZoomingOracle, search_report
from keras_adacomp.tuning.bandits import noise
from keras_adacomp.tuning.bandits.arms import Arm, rank_arms

from .scripted import bowl, rate, rate_bowl, search


def report_of(folder, score, declare=rate, trials=14, **options):
    oracle = ZoomingOracle("val_loss", trials, seed=0, **options)
    return search_report(search(oracle, folder, score, declare))


def test_rows_are_the_statistics_of_each_arms_runs(tmp_path):
    random, runs = np.random.default_rng(0), defaultdict(list)

    def score(hp):
        runs[rate(hp)].append(0.9 - rate_bowl(hp) / 10 + 0.02 * random.standard_normal())
        return runs[rate(hp)][-1]

    tuner = search(ZoomingOracle(kt.Objective("hits", "max"), 30, seed=0), tmp_path, score)
    report = search_report(tuner)
    assert [arm.values["learning_rate"] for arm in report.arms] == sorted(
        runs, key=lambda value: -statistics.mean(runs[value])
    )
    for arm in report.arms:
        scores = runs[arm.values["learning_rate"]]
        assert (arm.runs, arm.mean) == (len(scores), pytest.approx(statistics.mean(scores)))
        assert arm.spread == (pytest.approx(statistics.stdev(scores)) if arm.runs > 1 else None)
    assert report.noise == pytest.approx(0.02, rel=0.5)
    low, high = report.good_range
    assert 1e-4 < low < 1e-2 < high < 1
    assert report.trials[-1].best_so_far == pytest.approx(report.best.mean)
    assert search_report(tuner.project_dir) == report == search_report(tuner.oracle)


def test_a_sound_search_has_no_warnings(tmp_path):
    report = report_of(tmp_path, rate_bowl, trials=6)
    assert report.warnings == []
    assert f"Best: learning_rate={report.best.values['learning_rate']:.4g}" in str(report)


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda hp: bowl(rate(hp), best=10), "upper edge"),
        (lambda hp: bowl(rate(hp), best=1e-7), "lower edge"),
        (lambda hp: rate_bowl(hp) if rate(hp) < 5e-3 else math.nan, "beside a cliff"),
        (lambda hp: rate_bowl(hp) if rate(hp) < 5e-3 else 9.0, "beside a cliff"),
    ],
)
def test_warns_of_a_doubtful_best(tmp_path, score, message):
    assert any(message in warning for warning in report_of(tmp_path, score).warnings)


@pytest.mark.parametrize("low", [0, 1e-5])
def test_warns_of_a_linear_range_over_many_decades(tmp_path, low):
    def score(hp):
        return hp.Float("lr", low, 1) + hp.Int("units", 1, 512) + hp.Float("dropout", 0, 0.5)

    found = [w for w in report_of(tmp_path, score, score, 2).warnings if "linear scale" in w]
    assert len(found) == 1 and "'lr'" in found[0]


def test_warns_of_replays_that_repeat_exactly(tmp_path):
    warnings = report_of(tmp_path, rate_bowl, trials=2, variant="paper").warnings
    assert any("repeated its score" in warning for warning in warnings)


def test_csv_has_each_arm_and_keeps_text_as_text(tmp_path):
    def score(hp):
        return {"=1+1": -1.5, "a,b": math.nan}[hp.Choice("@kind", ["=1+1", "a,b"])]

    report_of(tmp_path, score, score).to_csv(tmp_path / "arms.csv")
    with open(tmp_path / "arms.csv", newline="") as file:
        assert list(csv.reader(file)) == [
            ["'@kind", "mean", "spread", "runs", "diverged", "stopped", "failed", "good"],
            ["'=1+1", "-1.5", "", "1", "0", "0", "0", "True"],
            ["a,b", "", "", "1", "1", "0", "0", "False"],
        ]


def test_what_is_not_a_search_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no search"):
        search_report(tmp_path)
    with pytest.raises(TypeError, match="Expected a tuner"):
        search_report(3)


@pytest.mark.parametrize("deviation", [0.01, 0.15])
def test_the_interval_holds_another_run_of_a_lucky_winner(deviation):
    random, inside, widths = np.random.default_rng(0), [], []
    for _ in range(200):
        truth = 1 + deviation * random.exponential(1, 8)
        arms = [
            Arm((n,), None, losses=[t * random.lognormal(0, deviation)])
            for n, t in enumerate(truth)
        ]
        for _ in range(2):
            leader = rank_arms(arms)[0]
            leader.losses.append(truth[leader.point] * random.lognormal(0, deviation))
        low, high = noise.estimate(rank_arms(arms)).interval
        inside.append(low < truth[rank_arms(arms)[0].point] * random.lognormal(0, deviation) < high)
        widths.append((high - low) / deviation)
    assert np.mean(inside) > 0.8 and np.median(widths) < 8


def test_effects_tell_what_matters_and_where_it_is_good(tmp_path):
    def score(hp):
        hp.Float("idle", 0.1, 1)
        kind = hp.Choice("kind", ["a", "b"])
        return (1 + 6 * (hp.Float("width", 0, 1) - 0.3) ** 2) * {"a": 1.3, "b": 1}[kind]

    report = report_of(tmp_path, score, score, trials=25)
    assert list(report.effects) == ["width", "kind", "idle"] and report.rate_name is None
    low, high = report.effects["width"].good
    assert 0.05 <= low < 0.3 < high <= 0.55 and report.effects["kind"].good == ("b",)
    assert report.effects["idle"].importance < 0.08
    assert not any(
        "edge" in warning for warning in report.warnings
    )  # wherever the best `idle` lies
