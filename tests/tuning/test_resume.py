import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import keras_tuner as kt
import pytest

from keras_adacomp.tuning import BLiEOracle, ZoomingOracle, search_report
from keras_adacomp.tuning.supervisor import Supervisor

from . import killed
from .scripted import ScriptedTuner, rate, rate_bowl, search

FIXTURE = Path(__file__).parent / "format_1"


def oracle(trials, objective="val_loss", **options):
    return ZoomingOracle(objective, trials, **{"seed": 0, **options})


def results(tuner):
    return [(trial.values, trial.score) for trial in search_report(tuner).trials]


def test_a_kill_at_any_file_operation_loses_and_repeats_no_trial(tmp_path):
    command = [sys.executable, "-m", killed.__name__, tmp_path / "killed"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=300)
    whole = killed.run(tmp_path / "whole")
    assert any("tuner/paused_at" in values for values in whole.seen)
    folders = list((tmp_path / "killed").iterdir())
    assert len(folders) > 10 * killed.TRIALS
    for folder in folders:
        stored = [json.loads(path.read_text()) for path in folder.glob("*/*/trial.json")]
        runs = [trial["keras_adacomp"] for trial in stored]
        done = sum(run["paused_at" if run["order"] is None else "epochs"] for run in runs)
        tuner = killed.run(folder)
        assert tuner.epochs == whole.epochs - done
        assert results(tuner) == results(whole)
        assert tuner.oracle.end_order == whole.oracle.end_order


@pytest.mark.parametrize("content", ["", "{}", None])
def test_the_tuners_own_file_may_be_torn_or_missing(tmp_path, content):
    search(oracle(2), tmp_path)
    path = tmp_path / "search" / "tuner0.json"
    path.unlink() if content is None else path.write_text(content)
    assert len(search(oracle(3), tmp_path).seen) == 1


def test_a_new_tuner_can_reload(tmp_path):
    before = results(search(oracle(2), tmp_path))
    tuner = ScriptedTuner(oracle(2), tmp_path, rate_bowl)
    tuner.reload()
    assert results(tuner) == before


def test_a_tuner_with_state_of_its_own_gets_it_back(tmp_path):
    class Stateful(ScriptedTuner):
        def get_state(self):
            return {"seen": self.seen}

        def set_state(self, state):
            self.seen = state["seen"]

    Stateful(oracle(2), tmp_path, rate_bowl).search()
    tuner = Stateful(oracle(3), tmp_path, rate_bowl)
    tuner.search()
    assert tuner.seen == search(oracle(3), tmp_path / "whole").seen


@pytest.mark.parametrize("kind", [ZoomingOracle, Supervisor])
def test_a_larger_budget_carries_on_as_one_search(tmp_path, kind):
    search(kind("val_loss", 9, seed=0), tmp_path)
    resumed = search(kind("val_loss", 12), tmp_path)  # the ids gain a digit, and the seed is kept
    assert len(resumed.seen) == 3
    assert results(resumed) == results(search(kind("val_loss", 12, seed=0), tmp_path / "whole"))


def test_blie_carries_on_with_a_larger_budget(tmp_path):
    first = search(BLiEOracle("val_loss", 50, 30), tmp_path)
    second = search(BLiEOracle("val_loss", 50, 200), tmp_path)
    assert 150 < sum(values["tuner/epochs"] for values in first.seen + second.seen) <= 200


def test_a_search_that_was_aborted_by_a_bug_resumes_once_it_is_fixed(tmp_path):
    with pytest.raises(RuntimeError):
        search(oracle(6), tmp_path, lambda hp: 1 / 0)
    outcomes = [trial.outcome for trial in search_report(search(oracle(6), tmp_path)).trials]
    assert outcomes == ["failed"] * 3 + ["finished"] * 3


@pytest.mark.parametrize(
    ("changed", "declare", "message"),
    [
        (lambda: oracle(4, "val_accuracy"), rate, "objective was"),
        (lambda: oracle(4, kt.Objective("val_loss", "max")), rate, "objective was"),
        (lambda: oracle(4, variant="paper"), rate, "variant was"),
        (lambda: oracle(2), lambda hp: hp.Float("learning_rate", 1e-6, 1), "log and is now"),
        (lambda: oracle(4), lambda hp: (rate(hp), hp.Boolean("new")), "hyperparameters were"),
        (lambda: oracle(4), lambda hp: None, "hyperparameters were"),
    ],
)
def test_a_changed_search_is_refused_and_nothing_is_lost(tmp_path, changed, declare, message):
    before = results(search(oracle(2), tmp_path))
    with pytest.raises(ValueError, match=f"{message}.*overwrite=True"):
        search(changed(), tmp_path, declare=declare)
    assert results(tmp_path / "search") == before


def test_a_changed_late_range_is_refused_after_one_trial_that_does_not_count(tmp_path):
    def score(high):
        return lambda hp: rate_bowl(hp) + hp.Float("late", 0, high)

    search(oracle(2), tmp_path, score(1))
    with pytest.raises(ValueError, match="late was"):
        search(oracle(4), tmp_path, score(2))
    assert len(search(oracle(4), tmp_path, score(1)).seen) == 2


def test_overwrite_starts_afresh(tmp_path):
    search(oracle(3), tmp_path)
    assert len(results(search(oracle(2, "loss"), tmp_path, overwrite=True))) == 2


def test_another_tuners_project_is_refused(tmp_path):
    search(kt.oracles.RandomSearchOracle("val_loss", 1), tmp_path)
    with pytest.raises(ValueError, match="another kind of tuner"):
        search(oracle(2), tmp_path)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda folder: shutil.rmtree(folder / "trial_0"), "Trial 0 is missing"),
        (lambda folder: (folder / "trial_1" / "trial.json").write_text("{"), "damaged"),
        (
            lambda folder: (folder / "oracle.json").write_text('{"keras_adacomp": {"format": 3}}'),
            "Upgrade",
        ),
    ],
)
def test_a_project_that_cannot_be_read_says_why(tmp_path, harm, message):
    search(oracle(2), tmp_path)
    harm(tmp_path / "search")
    with pytest.raises(ValueError, match=message):
        search(oracle(3), tmp_path)


@pytest.mark.floor
def test_a_project_in_format_1_opens_and_carries_on(tmp_path):
    """The fixture is what the first release wrote. It must never be regenerated."""
    report = search_report(FIXTURE)
    outcomes = [trial.outcome for trial in report.trials]
    assert outcomes == ["stopped", "diverged", "finished", "finished", "running"]
    assert (report.objective, report.best.mean) == ("val_loss", 0.25)
    shutil.copytree(FIXTURE, tmp_path / "search")
    tuner = search(Supervisor("val_loss", 6), tmp_path, lambda hp: math.pi)
    assert len(tuner.seen) == 2 and report.trials[-1].values.items() <= tuner.seen[0].items()
    assert search_report(tuner).trials[:4] == report.trials[:4]


def test_a_project_in_format_2_opens_with_its_paused_trials(tmp_path):
    """Nor must this one be regenerated."""
    shutil.copytree(FIXTURE.with_name("format_2"), tmp_path / "search")
    assert search_report(tmp_path / "search").best.mean == pytest.approx(1.00425157)
    tuner = search(Supervisor("val_loss", 3), tmp_path, lambda hp: [0.5] * 10)
    assert tuner.seen[0]["tuner/paused_at"] == 1
    assert search_report(tuner).best.mean == 0.5
