"""The contract that every oracle keeps under a plain tuner."""

import math
import threading
from functools import partial

import keras_tuner as kt
import pytest

from keras_adacomp.tuning import BLiEOracle, SearchWarning, ZoomingOracle
from keras_adacomp.tuning.supervisor import Supervisor

from .scripted import ScriptedTuner, best_values, bowl, in_turn, rate, rate_bowl, search

ORACLES = {
    "adaptive": ZoomingOracle,
    "paper": partial(ZoomingOracle, variant="paper", radius_scale=0.1),
    "blie": partial(BLiEOracle, max_total_epochs=2000),
    "supervisor": Supervisor,
}


@pytest.fixture(params=ORACLES)
def make(request):
    return partial(ORACLES[request.param], seed=0)


@pytest.mark.parametrize(("direction", "sign"), [("min", 1), ("max", -1)])
def test_finds_the_best_on_a_log_scale_in_either_direction(make, tmp_path, direction, sign):
    oracle = make(kt.Objective("score", direction), 20)
    tuner = search(oracle, tmp_path, lambda hp: sign * bowl(rate(hp), best=1e-4))
    assert len(tuner.seen) <= 20
    assert all(1e-6 <= values["learning_rate"] <= 1 for values in tuner.seen)
    assert math.log10(best_values(tuner)["learning_rate"]) == pytest.approx(-4, abs=0.4)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, 1e28])
def test_divergence_neither_wins_nor_aborts_nor_is_retried(make, tmp_path, bad):
    oracle = make("val_loss", 16, max_retries_per_trial=2, max_consecutive_failed_trials=1)
    tuner = search(oracle, tmp_path, lambda hp: rate_bowl(hp) if rate(hp) < 1e-4 else bad)
    assert best_values(tuner)["learning_rate"] < 1e-4
    assert len(tuner.seen) == len(oracle.trials)
    assert {trial.status for trial in oracle.trials.values()} == {"COMPLETED"}


def test_when_every_trial_diverges_there_is_a_warning_and_no_best(make, tmp_path):
    tuner = ScriptedTuner(make("val_loss", 6), tmp_path, lambda hp: math.nan)
    with pytest.warns(SearchWarning, match="Every trial diverged"):
        tuner.search()
    assert len(tuner.seen) == 6
    assert tuner.get_best_hyperparameters() == []


@pytest.mark.parametrize(("trials", "message"), [(9, "3 trials in a row"), (2, "Every trial")])
def test_an_exception_in_the_users_code_shows(make, tmp_path, trials, message):
    oracle = make("val_loss", trials)
    with pytest.raises(RuntimeError, match=f"(?s){message}.*ZeroDivisionError"):
        search(oracle, tmp_path, lambda hp: 1 / 0)
    assert oracle.get_best_trials() == []
    other = threading.Thread(target=oracle.update_trial, args=("0", {"val_loss": 1}), daemon=True)
    other.start()
    other.join(30)
    assert not other.is_alive()  # the oracle's lock was released


def test_a_retry_after_an_exception_counts_once(make, tmp_path):
    divisors = iter([0, 1, 1, 1, 1])
    oracle = make("val_loss", 4, max_retries_per_trial=1)
    tuner = search(oracle, tmp_path, lambda hp: rate_bowl(hp) / next(divisors))
    assert tuner.seen[0] == tuner.seen[1]
    assert [trial.outcome for trial in oracle.report().trials] == ["finished"] * len(oracle.trials)


def test_seed_zero_is_a_seed(make, tmp_path):
    first, second = (search(make("val_loss", 6), tmp_path / name).seen for name in "ab")
    assert first == second


def test_every_kind_of_hyperparameter_gets_a_legal_value(make, tmp_path):
    def declare(hp):
        hp.Fixed("name", "net")
        loss = rate_bowl(hp) + hp.Boolean("bias") + hp.Int("units", 16, 256, sampling="log") / 256
        kind = hp.Choice("kind", ["sgd", "adam"])
        # One name in two scopes, which KerasTuner's own bookkeeping drops or redraws.
        for parent, low in ("sgd", 0), ("adam", 2):
            with hp.conditional_scope("kind", [parent]):
                if kind == parent:
                    loss += hp.Float("beta", low, low + 1, step=0.5)
        return loss

    tuner = search(make("val_loss", 12), tmp_path, declare, declare)
    assert {values["kind"] for values in tuner.seen} == {"sgd", "adam"}
    for values, trial in zip(tuner.seen, tuner.oracle.report().trials, strict=True):
        assert values["name"] == "net" and type(values["bias"]) is bool
        assert type(values["units"]) is int and 16 <= values["units"] <= 256
        assert values["beta"] in ((0, 0.5, 1) if values["kind"] == "sgd" else (2, 2.5, 3))
        assert trial.values.items() <= values.items() and "beta" in trial.values


def test_a_late_hyperparameter_joins_the_search(make, tmp_path):
    tuner = search(
        make("val_loss", 20), tmp_path, lambda hp: rate_bowl(hp) + 2 - hp.Int("late", 0, 2)
    )
    assert "late" not in tuner.seen[0]
    assert best_values(tuner)["late"] == 2


def test_a_space_that_is_all_late_is_searched(make, tmp_path):
    tuner = search(make("val_loss", 16), tmp_path, declare=lambda hp: None)
    assert bowl(best_values(tuner)["learning_rate"]) < 1.1


def test_nothing_to_search_is_an_error(make, tmp_path):
    with pytest.raises(ValueError, match="no hyperparameter"):
        search(make("val_loss", 5), tmp_path, lambda hp: 1.0, lambda hp: hp.Fixed("a", 1))


def test_a_bad_range_is_refused_before_any_training(make, tmp_path):
    with pytest.raises(ValueError, match="finite bounds"):
        ScriptedTuner(make("val_loss", 5), tmp_path, None, lambda hp: hp.Float("x", 0, math.inf))


def test_new_entries_can_be_forbidden_or_left_at_their_default(make, tmp_path):
    def score(hp):
        return rate_bowl(hp) + hp.Int("late", 0, 2, default=1)

    space = kt.HyperParameters()
    rate(space)
    oracle = make("val_loss", 4, hyperparameters=space, tune_new_entries=False)
    assert best_values(search(oracle, tmp_path / "a", score))["late"] == 1
    with pytest.raises(RuntimeError, match="allow_new_entries"):
        search(make("val_loss", 4, hyperparameters=space, allow_new_entries=False), tmp_path, score)


def test_a_list_of_objectives_is_summed(make, tmp_path):
    def score(hp):
        loss, accuracy = bowl(rate(hp), 1e-5), -bowl(rate(hp), 1e-1)
        return {"loss": loss, "accuracy": accuracy, "multi_objective": loss - accuracy}

    tuner = search(make(["loss", "accuracy"], 20), tmp_path, score)
    assert math.log10(best_values(tuner)["learning_rate"]) == pytest.approx(-3, abs=0.5)


def test_verbose_output_copes_with_no_results(make, tmp_path, capsys):
    tuner = ScriptedTuner(make("val_loss", 2), tmp_path, in_turn(math.nan, 0.25))
    tuner.oracle.verbose = 1
    tuner.search()
    assert "best val_loss 0.25" in capsys.readouterr().out


def test_the_best_is_the_best_arm_by_mean_listed_once(tmp_path):
    scores = {"a": iter([0.1] + [0.9] * 9), "b": iter([0.35, 0.3] + [0.35] * 9)}

    def arm(hp):
        return hp.Choice("arm", ["a", "b"])

    oracle = ZoomingOracle("val_loss", 10, variant="paper", seed=0)
    search(oracle, tmp_path, lambda hp: next(scores[arm(hp)]), arm)
    best = oracle.get_best_trials(3)
    assert [(t.hyperparameters["arm"], t.score) for t in best] == [("b", 0.3), ("a", 0.1)]


def test_a_replay_trains_the_same_configuration(tmp_path):
    def declare(hp):
        return rate_bowl(hp) + hp.Float("x", 0, 1) + hp.Int("y", 1, 1000, sampling="log")

    tuner = search(ZoomingOracle("val_loss", 5, "paper", 10, seed=0), tmp_path, declare, declare)
    assert tuner.seen == [tuner.seen[0]] * 5


def test_a_small_discrete_space_ends_before_its_budget(tmp_path):
    def score(hp):
        return bowl(hp.Choice("learning_rate", [0.1, 0.001, 0.01, 1.0]))

    tuner = search(ZoomingOracle("val_loss", 50, seed=0), tmp_path, score, score)
    assert len({values["learning_rate"] for values in tuner.seen}) == 4
    assert len(tuner.seen) <= 5
    assert best_values(tuner) == {"learning_rate": 0.01}


def test_blie_orders_epochs_within_its_budget(tmp_path):
    tuner = search(BLiEOracle("val_loss", 50, max_total_epochs=60), tmp_path)
    epochs = [values["tuner/epochs"] for values in tuner.seen]
    assert epochs[:2] == [2, 2] and 50 < sum(epochs) <= 60
    assert best_values(tuner)["tuner/epochs"] == max(epochs)


@pytest.mark.parametrize(
    ("oracle", "options", "message"),
    [
        (ZoomingOracle, {"max_trials": None}, "max_trials"),
        (ZoomingOracle, {"max_trials": 0}, "max_trials"),
        (ZoomingOracle, {"max_trials": 2.5}, "max_trials"),
        (ZoomingOracle, {"variant": "best"}, "variant"),
        (ZoomingOracle, {"radius_scale": math.nan}, "radius_scale"),
        (ZoomingOracle, {"seed": -1}, "seed"),
        (ZoomingOracle, {"objective": kt.Objective("loss", "down")}, "direction"),
        (BLiEOracle, {"alpha": 0}, "alpha"),
        (BLiEOracle, {"beta": 9}, "first round"),
        (Supervisor, {"max_trials": None}, "needs a budget"),
        (Supervisor, {"max_minutes": -1}, "max_minutes"),
    ],
)
def test_a_bad_argument_is_refused(oracle, options, message):
    with pytest.raises(ValueError, match=message):
        oracle(**{"objective": "val_loss", "max_trials": 5, **options})


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("make", [ZoomingOracle, Supervisor])
def test_models_that_cannot_be_built_do_not_end_the_search(make, seed, tmp_path):
    def declare(hp):
        return rate(hp), hp.Int("layers", 1, 9), hp.Int("units", 1, 100)

    def score(hp):
        value, layers, _ = declare(hp)
        if layers > 3:
            raise ValueError("too deep for its input")
        return [bowl(value) + 1 / layers + 1 / epoch for epoch in range(1, 6)]

    tuner = search(
        make("val_loss", 24, seed=seed),
        tmp_path,
        score if make is Supervisor else lambda hp: score(hp)[-1],
        declare,
    )
    assert best_values(tuner)["layers"] in (2, 3)
