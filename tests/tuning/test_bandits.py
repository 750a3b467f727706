"""The bandits alone, against the papers' rules and functions with a known best."""

import dataclasses
import math
from collections import defaultdict

import numpy as np
import pytest

from keras_adacomp.tuning.bandits.adaptive import AdaptiveZooming
from keras_adacomp.tuning.bandits.arms import Domain, Pull, group_arms, rank_arms, replays_repeat
from keras_adacomp.tuning.bandits.blie import BLiE
from keras_adacomp.tuning.bandits.paper import PaperZooming
from keras_adacomp.tuning.bandits.planner import Budget, plan

SIX_DECADES = Domain(decades=6.0)


def play(bandit, loss, rounds, seed=0, domain=SIX_DECADES):
    pulls, random = [], np.random.default_rng(seed)
    while len(pulls) < rounds and (pull := bandit.ask(pulls, domain, random)):
        pulls.append(dataclasses.replace(pull, loss=loss(*pull.point)))
    return pulls


def answer(pulls):
    return rank_arms(group_arms(pulls))[0].point[0]


def valley(centre, noise=0.0, seed=0):
    random = np.random.default_rng(seed)
    return lambda x: (1 + 6 * (x - centre) ** 2) * math.exp(noise * random.standard_normal())


@pytest.mark.parametrize("scale", [1, 0.1])
def test_paper_variant_follows_algorithm_1_at_every_round(scale):
    pulls = play(PaperZooming(scale), valley(0.3, noise=0.1), 150)
    rewards, activated = defaultdict(list), 0
    for pull in pulls:
        (x,) = pull.point
        radius = {arm: scale * math.sqrt(2 / (len(seen) + 1)) for arm, seen in rewards.items()}
        if x in rewards:
            grid = np.linspace(0.002, 0.998, 250)
            assert all(any(abs(y - arm) <= r + 0.002 for arm, r in radius.items()) for y in grid)
            assert x == max(rewards, key=lambda arm: np.mean(rewards[arm]) + 2 * radius[arm])
        else:
            assert all(abs(x - arm) > r for arm, r in radius.items())
            activated += 1
        rewards[x].append(-pull.loss)
    assert 1 < activated < 75


def test_paper_variant_matches_a_run_worked_by_hand():
    # A's ball has radius sqrt(2 / (n + 1)), which first falls below 0.8 at n = 3.
    a, b, random = (0.2,), (1.0,), np.random.default_rng(0)
    domain = Domain(snap=lambda points: np.where(points < 0.5, 0.2, 1.0))
    pulls = [Pull(a, 0.1)]
    for _ in range(7):
        point = PaperZooming().ask(pulls, domain, random).point
        pulls.append(Pull(point, 0.1 if point == a else 0.4))
    # Indices of A and B: 1.314 and 1.6; 1.314 and 1.233; 1.165 and 1.233; 1.165 and 1.014.
    assert [pull.point for pull in pulls] == [a, a, a, b, b, a, b, a]


def test_paper_variant_plays_a_noisy_peak_most():
    random = np.random.default_rng(1)
    pulls = play(PaperZooming(0.1), lambda x: abs(x - 0.7) + 0.05 * random.standard_normal(), 300)
    assert max(group_arms(pulls), key=lambda arm: arm.plays).point[0] == pytest.approx(
        0.7, abs=0.05
    )


@pytest.mark.parametrize("centre", [0.04, 0.27, 0.5, 0.66, 0.95])
def test_adaptive_gets_within_two_percent_in_seven_trials_wherever_the_best_is(centre):
    pulls = play(AdaptiveZooming(), valley(centre, noise=0.005), 7)
    assert valley(centre)(answer(pulls)) < 1.02


@pytest.mark.parametrize("factor", [2.0**-40, 2.0**40])
def test_adaptive_ignores_the_unit_of_the_loss(factor):
    plain = play(AdaptiveZooming(), valley(0.3), 8)
    scaled = play(AdaptiveZooming(), lambda x: factor * valley(0.3)(x), 8)
    assert [pull.point for pull in scaled] == [pull.point for pull in plain]


@pytest.mark.parametrize("offset", [1e4, -1, -3, -1e4])
def test_adaptive_copes_with_any_constant_in_the_loss(offset):
    pulls = play(AdaptiveZooming(), lambda x: offset + valley(0.3)(x), 14)
    assert answer(pulls) == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("wall", [1e28, 1e308, math.inf])
def test_adaptive_is_not_thrown_by_a_cliff_over_most_of_the_range(wall):
    pulls = play(AdaptiveZooming(), lambda x: valley(0.15)(x) if x < 0.25 else wall, 10)
    assert answer(pulls) == pytest.approx(0.15, abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_adaptive_finds_a_second_narrower_valley(seed):
    pulls = play(
        AdaptiveZooming(), lambda x: min(0.3 + valley(0.45)(x), 1 + 60 * (x - 0.88) ** 2), 30, seed
    )
    assert answer(pulls) == pytest.approx(0.88, abs=0.04)


def test_adaptive_replays_under_noise_and_at_most_once_without():
    def replays(noise):
        pulls = play(AdaptiveZooming(), valley(0.4, noise), 25)
        return len(pulls) - len(group_arms(pulls))

    assert replays(0) <= 1
    assert replays(0.15) >= 5


def test_adaptive_spreads_runs_that_are_in_progress():
    pulls, random = play(AdaptiveZooming(), valley(0.4), 2), np.random.default_rng(0)
    for _ in range(4):
        pulls.append(AdaptiveZooming().ask(pulls, SIX_DECADES, random))
    assert np.diff(sorted(pull.point[0] for pull in pulls[2:])).min() > 0.03


def test_adaptive_finds_the_best_of_three_axes():
    def loss(x, y, z):
        return valley(0.7)(x) + 2 * (y - 0.2) ** 2 + (z - 0.6) ** 2

    pulls = play(AdaptiveZooming(), loss, 30, domain=Domain((math.inf,) * 3, decades=6.0))
    assert min(pull.loss for pull in pulls) < 1.02


def test_adaptive_keeps_its_answer_once_it_models_only_some_arms():
    pulls = [Pull((x,), valley(0.62)(x)) for x in np.random.default_rng(0).random(300)]
    asked = AdaptiveZooming().ask(pulls, SIX_DECADES, np.random.default_rng(0))
    assert asked.point[0] == pytest.approx(0.62, abs=0.05)


def test_blie_matches_a_run_worked_by_hand():
    pulls = play(BLiE(100, 40, alpha=0.5, beta=1), lambda x: abs(x - 0.3), 100)
    # Round 1 keeps 0.25, as 0.45 > 0.05 + 0.25. Round 2 keeps both, as 0.175 <= 0.075 + 0.125.
    # Round 3 would cost 32 of the 28 epochs left, so the two survivors get 14 each.
    assert sorted((pull.budget, pull.point[0]) for pull in pulls) == [
        (2, 0.25), (2, 0.75), (4, 0.125), (4, 0.375), (14, 0.125), (14, 0.375)
    ]  # fmt: skip
    assert answer(pulls) == 0.375


def test_blie_gives_a_free_worker_a_replay_while_a_round_is_open():
    pulls = [Pull((0.25,), 1.0, budget=2), Pull((0.75,), None, budget=2)]
    asked = BLiE(100, 40, 0.5, 1).ask(pulls, Domain(), np.random.default_rng(0))
    assert (asked.point, asked.budget) == ((0.25,), 2)


def test_results_overrule_a_wrong_leaning():
    domain = Domain((math.inf,) * 3, decades=6.0, leanings=(0, 1, -1))
    pulls = play(AdaptiveZooming(), lambda x, y, z: valley(0.5)(x) + y + 1 - z, 20, domain=domain)
    assert min(pull.loss for pull in pulls) < 1.15


def test_the_last_epochs_go_to_a_run_that_they_can_finish():
    near = Pull((0.2, 0.2), 0.5, stopped=True, paused=True, curve=(0.5,) * 12)
    better = Pull((0.7, 0.7), 0.1, stopped=True, paused=True, curve=(0.1,) * 3)
    domain, budget = Domain((math.inf,) * 2), Budget(length=25, epochs=15, runs=5)
    order = plan(AdaptiveZooming(), [near, better], domain, budget, np.random.default_rng(0))
    assert order.resumes == 0


@pytest.mark.parametrize(("start", "repeats"), [(0.3, True), (0.4, False)])
def test_a_tie_at_the_end_alone_is_no_repeat(start, repeats):
    pulls = [Pull((0.5,), 0.2, curve=(first, 0.2)) for first in (0.3, start)]
    assert replays_repeat(group_arms(pulls)) == repeats
