"""Each of Keras's metrics is searched in its own direction, and no other is guessed at."""

import inspect
import json

import keras
import keras_tuner as kt
import numpy as np
import pytest

from keras_adacomp.tuning import ZoomingOracle, ZoomingTuner, search_report
from keras_adacomp.tuning.supervisor import Supervisor

from .scripted import in_turn, rate, search

ARGUMENTS = {"num_classes": 2, "target_class_ids": [1]}
LABELS = np.tile(np.eye(6, dtype="float32"), (2, 1))
METRICS = [
    kind
    for name, kind in vars(keras.metrics).items()
    if inspect.isclass(kind) and name not in ("Metric", "Mean", "Sum", "MeanMetricWrapper")
]


def made(kind):
    needed = [p for p in inspect.signature(kind).parameters.values() if p.default is p.empty]
    return kind(*(ARGUMENTS.get(p.name, 0.5) for p in needed if p.name != "kwargs"))


@pytest.mark.parametrize("kind", METRICS, ids=lambda kind: kind.__name__)
def test_the_direction_is_the_one_in_which_a_right_answer_beats_a_wrong_one(kind):
    name = kind.__name__
    truth = LABELS.argmax(1) if "Sparse" in name else LABELS
    right, wrong = LABELS, np.clip(1 - LABELS + 0.01 * np.roll(LABELS, 1, 1), 0, 1)
    if "OneHot" in name:
        truth, right, wrong = LABELS[:2, :2], LABELS[:2, :2], 1 - LABELS[:2, :2]
    elif "IoU" in name:
        wrong = 1 - LABELS
    metric = made(kind)
    good, bad = (float(keras.ops.mean(made(kind)(truth, guess))) for guess in (right, wrong))
    for logged in (metric.name, f"val_{metric.name}", f"val_weighted_{name}"):
        assert ZoomingOracle(logged, 1).objective.better_than(good, bad)


@pytest.mark.parametrize("name", ["val_mean", "sum", "val_dice", ["loss", "negative_loss"]])
def test_any_other_name_is_refused(name):
    with pytest.raises(ValueError, match="kt.Objective"):
        ZoomingOracle(name, 1)


@pytest.mark.parametrize("plain", [False, True], ids=["ZoomingTuner", "kt.Tuner"])
def test_a_result_of_one_element_is_taken_and_a_longer_one_is_explained(tmp_path, plain):
    def run(classes):
        def build(hp):
            model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(classes, "sigmoid")])
            metric = keras.metrics.F1Score(threshold=1e-6)
            model.compile(keras.optimizers.SGD(rate(hp)), "mse", metrics=[metric])
            return model

        folder = tmp_path / str(classes)
        if plain:
            tuner = kt.Tuner(ZoomingOracle("f1_score", 1), build, directory=folder)
        else:
            tuner = ZoomingTuner(build, "f1_score", 1, directory=folder)
        tuner.search(LABELS, LABELS[:, :classes], verbose=0)
        return search_report(tuner).best.mean

    assert run(1) == pytest.approx(2 / 7)  # always yes: precision 1/6, recall 1
    with pytest.raises(ValueError, match='has 3.*average="macro"'):
        run(3)


def as_the_first_release_stored_it(folder):
    path = folder / "search" / "oracle.json"
    header = json.loads(path.read_text())
    del header["keras_adacomp"]["misjudged"]
    path.write_text(json.dumps(header))


def test_a_project_that_minimized_a_score_is_ranked_the_right_way(tmp_path):
    wrong = Supervisor(kt.Objective("val_f1_score", "min"), 3, stop_early=False, seed=0)
    search(wrong, tmp_path, in_turn([0.5, 0.5], [0.9, 0.4], [0.7, 0.6]))
    assert search_report(tmp_path / "search").best.mean == 0.4  # asked for, so it stands
    as_the_first_release_stored_it(tmp_path)
    assert search_report(tmp_path / "search").best.mean == 0.9

    search(Supervisor("val_f1_score", 4, stop_early=False), tmp_path, in_turn(0.8))
    tuner = ZoomingTuner(rate, "val_f1_score", 4, directory=tmp_path, project_name="search")
    assert [trial.score for trial in tuner.report().trials] == [0.5, 0.9, 0.7, 0.8]
    assert "ranked rightly" in tuner.report().warnings[-1]
    with pytest.raises(ValueError, match="get_best_hyperparameters"):
        tuner.get_best_models()


def test_so_is_one_with_several_objectives(tmp_path):
    logs = [{"loss": 1.0, "r2_score": r2, "multi_objective": 1 + r2} for r2 in (0.25, 0.75)]
    search(ZoomingOracle(["loss", kt.Objective("r2_score", "min")], 2), tmp_path, in_turn(*logs))
    as_the_first_release_stored_it(tmp_path)
    assert [trial.score for trial in search_report(tmp_path / "search").trials] == [0.75, 0.25]
