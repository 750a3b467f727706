"""The rules alone, on NumPy, on written-out losses."""

import numpy as np
import pytest

from keras_adacomp.training.rules import climb, control, gauge, guard, pace, tail
from keras_adacomp.training.rules.control import Settings, Signals
from keras_adacomp.training.rules.pace import Clock
from keras_adacomp.training.rules.state import State
from tests import reference

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # outcomes that are not chosen

NOISE = np.random.default_rng(0).normal(0, 0.01, 2000)
SETTLING = 1 + np.exp(-np.arange(300) / 30) + NOISE[:300]
RARE = np.tile([1e4, *[1] * 29], 20)
PLAN = Clock(0, 0, 16, 200)


def run(losses, settings=Settings(), clock=Clock(), raises=(), always_review=False, replaced=0):  # noqa: B008
    """The state after each batch. `raises` maps a step to a factor on the rate."""
    state, states = State.of(np.array(State(pace.Pace(np.float64(0.1))).vector())), []
    for now, loss in enumerate(losses):
        rate = state.pace.rate * dict(raises).get(now, 1)
        seen = Signals(*np.array([loss, rate, replaced, 0, 0, -1, 0], "float64"))
        if always_review or not control.is_routine(state, seen, settings):
            state, _ = control.review(state, seen, settings)
        if control.does(state.guard.verdict, "update"):
            state, _ = control.advance(state, Clock(*np.array([now, *clock[1:]])), seen, settings)
        states.append(state := State.of(state.vector()))
    return states


def column(states, record, field):
    return np.array([getattr(getattr(state, record), field) for state in states])


def test_the_share_follows_the_length_of_the_run():
    steps = np.arange(200)
    open_run, planned = run(SETTLING[:200]), run(SETTLING[:200], Settings(schedule="linear"), PLAN)
    shares = [
        column(s, "pace", "rate") / column(s, "pace", "relative") for s in (open_run, planned)
    ]
    expected = 0.0075 * np.sqrt(1000 / (steps + 100)) * np.minimum((steps + 1) / 10, 1)
    np.testing.assert_allclose(shares[0], expected)
    expected = 0.018 * np.sqrt(5) * np.minimum((steps + 1) / 16, (200 - steps) / 184)
    np.testing.assert_allclose(shares[1], np.minimum(expected, 0.018 * np.sqrt(5)))


def test_equation_9_moves_the_rate_both_ways_within_its_band():
    falling = 100 - np.arange(200) / 4
    relative = column(run([*falling, *50 + NOISE[:400], *falling - 50]), "pace", "relative")
    assert [relative[199], relative[599], relative[-1] > 1] == [1.5, 0.7, True]


@pytest.mark.parametrize("beta", [0.6, 5])
def test_a_window_is_one_step_of_equation_9(beta):
    losses = [1, 3] * 5 + [2]  # a mean of 2, up from 1, with nine differences of 2
    errors = -1 / (0.886 * 1.8 / 10**0.5)
    expected = reference.equation_9(0.4, errors - 1, beta) / 0.4
    assert run(losses, Settings(beta))[-1].pace.relative == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("losses", "verdicts"),
    [
        ([np.nan, 1], "SA"),
        ([1e6, 1], "SA"),
        ([8, 1, 9, 1], "AAAA"),  # a rare class
        ([6] * 12, "A" * 12),  # the next class of sorted data
        ([25, 1, 25, 1, 25], "SASAA"),  # outliers that keep coming
        ([np.nan] * 10 + [1], "SSSSSSSBSSA"),
        ([1e9] * 10, "SSSSSSSBNA"),  # no better after the rollback, so the data has changed
    ],
)
def test_verdicts(losses, verdicts):
    letters = {guard.APPLY: "A", guard.SKIP: "S", guard.ROLL_BACK: "B", guard.REOPEN: "N"}
    found = "".join(letters[v] for v in column(run([*SETTLING, *losses]), "guard", "verdict"))
    assert found == "A" * 300 + verdicts


def test_a_raised_rate_is_on_trial():
    harmful = run([*SETTLING, 1, *[3] * 8, 1], raises={300: 50})
    assert (harmful[-1].guard.rollbacks, harmful[-1].pace.scale) == (1, 1)
    assert harmful[300].average.count == 300
    harmless = run([*SETTLING, *1 + NOISE[:30]], raises={300: 50})[-1]
    assert harmless.guard.safe_scale == pytest.approx(50, rel=0.15)
    assert harmless.average.count == 310


def test_a_lasting_rise_renews_the_average_and_recurring_swings_do_not():
    assert run([*SETTLING, *2 + NOISE[:40]])[-1].average.count <= 40
    assert run(2 + np.sin(np.arange(2000) / 7) + NOISE)[-1].average.count > 1800


def test_weights_that_are_set_at_every_step_do_not_restart_the_share():
    last = run([*SETTLING, 2, 1e6, 1], replaced=1)[-1]
    assert (last.pace.age, last.guard.skipped) == (302, 1)


@pytest.mark.parametrize(("total", "warm_up"), [(1000, 80), (100_000, 200)])
def test_a_plan_that_is_far_too_long_does_not_slow_the_start(total, warm_up):
    def share(step):
        rates = pace.Pace(age=np.float32(step), relative=np.float32(1))
        clock = pace.Clock(*np.int32([step, 0, 0.08 * total, total]))
        return pace.share(rates, clock, 1, relative=True)[0]

    peak = 0.018 * (1000 / total) ** 0.5
    shares = [share(step) for step in (warm_up // 2 - 1, warm_up - 1, 300)]
    np.testing.assert_allclose(shares, [peak / 2, peak, peak], rtol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_a_routine_batch_needs_no_review(seed):
    random = np.random.default_rng(seed)
    losses = SETTLING * random.choice([1, 3, 1e4, np.nan], 300, p=[0.9, 0.04, 0.03, 0.03])
    lazy, eager = (run(losses, raises={150: 9}, always_review=flag) for flag in (False, True))
    np.testing.assert_array_equal(
        *([state.vector() for state in states] for states in (lazy, eager))
    )


def test_the_climb_settles_where_the_slope_turns_and_has_a_ceiling():
    def settled(slope):
        state = climb.Climb(np.float64(0.01), np.float64(0))
        for _ in range(400):
            state = climb.follow(state, np.float64(1), slope(state.part), 5)
        return state.part

    assert settled(lambda part: 2 - 30 * part) == pytest.approx(0.1, rel=0.03)
    assert [settled(lambda part, s=s: np.float64(s)) for s in (5, -5)] == [1, 0.002]


@pytest.mark.parametrize("stride", [1e-9, 0.2, 1e6])
def test_the_gauge_finds_a_bases_stride_and_never_oversteps(stride):
    state, measured = gauge.Gauge(*np.zeros(4)), np.float64(-1)
    sizes = np.float64(0.1), np.float64(stride), "adaptive"
    for _ in range(8):
        state = gauge.measure(state, measured, *sizes)
        move = gauge.rate(state, np.float64(0.01), *sizes) * stride
        assert move < 1.001e-3
        measured = np.float64(stride * (move > 1e-8))  # float32 shows no smaller move
    assert move == pytest.approx(1e-3)


@pytest.mark.parametrize(
    ("loss", "age", "rate"),
    [(0.5, 0, 0.5), (2, 20, 0.303), (-2, 200, 0.6), (0.5, 2000, 0.5), (2, 2000, 1), (0, 50, 0.01)],
)
def test_a_plain_step_promises_no_more_than_the_loss(loss, age, rate):
    assert gauge.within_promise(*np.float64([1, loss, 1, age])) == pytest.approx(rate)


@pytest.mark.parametrize(
    ("powers", "expected"),
    [
        pytest.param(1 + NOISE * 30, 0, id="noisy"),
        pytest.param(NOISE[:900] ** 2, 0, id="noise in one direction"),
        pytest.param(0.98 ** np.arange(500), 0, id="falling"),
        pytest.param(np.r_[[1] * 500, np.tile(RARE, 10)], 1, id="a rare class"),
        pytest.param(np.r_[RARE, [1] * 300], 1, id="a long wait for it"),
        pytest.param(np.r_[1 + NOISE * 30, RARE], 0, id="the last hard rows"),
    ],
)
def test_only_rare_large_gradients_are_a_heavy_tail(powers, expected):
    state = tail.Tail(*np.zeros(4))
    for count, power in enumerate(abs(powers), 1):
        state = tail.follow(state, power, np.float64(count))
    assert tail.heaviness(state) == expected
