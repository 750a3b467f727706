import math

import keras_tuner as kt
import numpy as np
import pytest

from keras_adacomp.tuning.bandits.adaptive import AdaptiveZooming
from keras_adacomp.tuning.space import SearchSpace


def space_of(declare):
    hp = kt.HyperParameters()
    declare(hp)
    return SearchSpace(hp.space)


@pytest.mark.parametrize(
    ("declare", "expected"),
    [
        (lambda hp: hp.Float("x", 0, 1, step=0.1), [tenth / 10 for tenth in range(11)]),
        (lambda hp: hp.Float("x", 1e-3, 1, step=10, sampling="log"), [1e-3, 1e-2, 0.1, 1.0]),
        (lambda hp: hp.Int("x", 16, 256, sampling="log"), list(range(16, 257))),
        (lambda hp: hp.Int("x", 16, 300, step=2, sampling="log"), [16, 32, 64, 128, 256]),
        (lambda hp: hp.Int("x", 1, 8, step=2, sampling="reverse_log"), [1, 5, 7, 8]),
        (lambda hp: hp.Int("x", 32, 100, step=32), [32, 64, 96]),
        (lambda hp: hp.Choice("x", [0.1, 0.001, 0.01]), [0.001, 0.01, 0.1]),
        (lambda hp: hp.Choice("x", ["relu", "elu"]), ["relu", "elu"]),
        (lambda hp: hp.Boolean("x"), [False, True]),
    ],
)
def test_a_discrete_axis_has_every_value_in_order_and_round_trips(declare, expected):
    space = space_of(declare)
    points = sorted(map(tuple, space.domain.sample(np.random.default_rng(0), 10)))
    values = [space.decode(point)["x"] for point in points]
    assert values == expected
    assert {type(value) for value in values} == {type(expected[0])}
    assert [space.encode({"x": value}) for value in values] == points


@pytest.mark.parametrize("sampling", ["linear", "log", "reverse_log"])
def test_a_continuous_axis_agrees_with_keras_tuner(sampling):
    space = space_of(lambda hp: hp.Float("x", 1e-4, 0.5, sampling=sampling))
    for point in map(tuple, space.domain.sample(np.random.default_rng(0), 50)):
        values = space.decode(point)
        assert values["x"] == pytest.approx(space.axes[0].hp.prob_to_value(point[0]))
        assert space.encode(values) == point


def test_constants_are_given_but_are_not_axes():
    space = space_of(lambda hp: (hp.Fixed("a", "x"), hp.Float("b", 2, 2), hp.Int("c", 1, 3)))
    assert space.domain.dimensions == 1
    assert space.decode((1.0,)) == {"a": "x", "b": 2.0, "c": 3}


def test_inactive_values_do_not_multiply_the_points():
    def declare(hp):
        hp.Choice("kind", ["sgd", "adam"])
        with hp.conditional_scope("kind", ["sgd"]):
            hp.Boolean("momentum")
            hp.Boolean("nesterov", default=True, parent_name="momentum", parent_values=[True])

    space = space_of(declare)
    found = [space.decode(tuple(p)) for p in space.domain.sample(np.random.default_rng(0), 10)]
    assert sorted(found, key=str) == [
        {"kind": "adam"},
        {"kind": "sgd", "momentum": False},
        {"kind": "sgd", "momentum": True, "nesterov": False},
        {"kind": "sgd", "momentum": True, "nesterov": True},
    ]


def test_the_rate_is_found_by_name_or_as_the_only_axis():
    def declare(name):
        return lambda hp: [
            hp.Float("dropout_rate", 0, 0.5),
            hp.Float("decay", 1e-9, 1, sampling="log"),
            hp.Float(name, 1e-3, 1, sampling="log"),
        ]

    assert space_of(declare("lr")).rate.hp.name == "lr"
    assert space_of(declare("other")).rate is None
    assert space_of(lambda hp: hp.Float("alpha", 1e-3, 1, sampling="log")).rate.hp.name == "alpha"
    assert space_of(lambda hp: hp.Int("num_layers", 1, 12, sampling="log")).rate is None
    assert space_of(lambda hp: hp.Float("rate", 0, 0.5)).rate is None


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda hp: hp.Float("x", 0, math.inf), "finite bounds"),
        (lambda hp: hp.Float("x", 0, math.nan), "finite bounds"),
        (lambda hp: hp.Float("x", 0, 1, step=-1), "positive step"),
        (lambda hp: hp.Float("learning_rate", -1, 1), "cannot be negative"),
    ],
)
def test_a_bad_range_is_refused(declare, message):
    with pytest.raises(ValueError, match=message):
        space_of(declare)


def test_the_first_trial_leans_as_the_names_suggest():
    def declare(hp):
        for name in "units_l2", "layers_0_dropout", "batch_size", "frozen_layers":
            hp.Float(name, 0, 100)
        hp.Choice("optimizer", ["adam", "sgd"]), hp.Boolean("use_dropout", default=True)

    space = space_of(declare)
    first = AdaptiveZooming().ask([], space.domain, np.random.default_rng(0))
    assert list(space.decode(first.point).values()) == [75, 25, 25, 60, "adam", True]
