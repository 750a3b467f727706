"""The task suite's scores, and the runs with faults."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import geometric_mean

from benchmarks import records
from benchmarks.tables import select, table
from benchmarks.tasks import TASKS

OURS = {
    "recommended": '**`Adacomp(base="muon")`, `TwoPhase(0.3)`**',
    "recommended_half": "the same, with half of the steps",
    "base_adam": '`Adacomp(base="adam")`, `TwoPhase()`',
    "base_adam_one_phase": '`Adacomp(base="adam")` alone',
    "base_sgd": "`Adacomp(beta=5)`, `TwoPhase()`",
    "paper": "Algorithm 1 to the letter, from 0.01",
}
PEERS = {
    "adam": "Keras's default Adam",
    "adam_0.001": "Adam at 1e-3, warm-up and cosine decay",
    "adam_0.00316": "Adam at 3e-3, warm-up and cosine decay",
    "prodigy": "Prodigy",
    "prodigy_cosine": "Prodigy, cosine decay",
    "schedule_free": "Schedule-Free AdamW",
    "keras_schedule_free": "Keras's `ScheduleFreeAdamW`",
    "mechanic": "Mechanic on Adam, cosine decay",
    "momo": "MoMo-Adam",
}
CHANGES = {
    "hint_1e-7": "`learning_rate=1e-7`",
    "hint_100": "`learning_rate=100`",
    "loss_1e-6": "loss × 1e-6",
    "loss_1e6": "loss × 1e6",
    "loss_negative": "loss − 100",
}
TUNING = [name for name, task in TASKS.items() if not task.held_out]
HELD_OUT = [name for name, task in TASKS.items() if task.held_out]
COLUMNS = ["13 tasks", "worst", "4 held out", "worst"]


@functools.cache
def _errors() -> dict[tuple[str, str], dict[int, float]]:
    """By method and task, then by seed. A sweep's is that of its best run."""
    errors: dict = defaultdict(dict)
    for run in (*records.read("tasks"), *records.read("suite")):
        names = [run["method"]]
        if run["method"] == "adam_cosine":
            names.append(f"adam_{run['rate']}")
        for name in names:
            seeds = errors[name, run["task"]]
            seeds[run["seed"]] = min(run["error"] or math.inf, seeds.get(run["seed"], math.inf))
    return errors


def score(method: str, task: str, against: str = "adam_cosine") -> float:
    """The error over the reference's with the same seed, as a geometric mean over seeds."""
    reference = _errors()[against, task]
    return geometric_mean(
        error / reference[seed] for seed, error in _errors()[method, task].items()
    )


def _shown(value: float) -> str:
    return "diverged" if value > 1e3 else f"{value:.2f}" if value >= 2 else f"{value:.3f}"


def _summary(method: str, against: str = "adam_cosine") -> Iterable[str]:
    for tasks in (TUNING, HELD_OUT):
        scores = [score(method, task, against) for task in tasks]
        yield from (_shown(geometric_mean(scores)), _shown(max(scores)))


def _overview(methods: Iterable[str]) -> str:
    names = {**OURS, **PEERS}
    return table(["One run of", *COLUMNS], ([names[m], *_summary(m)] for m in methods))


def headline() -> str:
    peers = ["adam_0.00316", "prodigy_cosine", "mechanic", "momo", "schedule_free", "adam"]
    return _overview(["recommended", "base_adam", *peers])


def overview() -> str:
    return _overview([*OURS, *PEERS])


def against_sgd() -> str:
    rows = ([OURS[method], *_summary(method, "sgd_cosine")] for method in ("base_sgd", "paper"))
    return table(["One run of", *COLUMNS], rows)


def by_task() -> str:
    columns = {
        "Muon base": ("recommended",),
        "half": ("recommended_half",),
        "Adam base": ("base_adam",),
        "alone": ("base_adam_one_phase",),
        "SGD base, against SGD": ("base_sgd", "sgd_cosine"),
        "Adam 3e-3": ("adam_0.00316",),
        "Prodigy, cosine": ("prodigy_cosine",),
        "Mechanic": ("mechanic",),
        "Schedule-Free": ("schedule_free",),
    }
    rows = (
        [
            task + " (held out)" * (task in HELD_OUT),
            f"{geometric_mean(_errors()['adam_cosine', task].values()):.4g}",
            *(_shown(score(method, task, *against)) for method, *against in columns.values()),
        ]
        for task in TASKS
    )
    return table(["Task", "Sweep's error", *columns], rows)


def robustness() -> str:
    rows = []
    for method, label in CHANGES.items():
        ratios = [score(method, task, "base_sgd") for task in TASKS]
        within = sum(ratio <= 1.03 for ratio in ratios)
        shown = map(_shown, (geometric_mean(ratios), min(ratios), max(ratios)))
        rows.append([label, *shown, f"{within} of {len(ratios)}"])
    return table(["Change", "Mean", "Best task", "Worst task", "At most 3% worse"], rows)


def faults() -> str:
    names = {**OURS, **PEERS}
    kinds = {"nan": "NaN rows", "outliers": "outliers", "jump": "rate jump", "all": "all three"}
    rows = []
    for method in ("base_sgd", "base_adam", "adam", "prodigy"):
        runs = select("faults", method=method)
        clean = {(run["task"], run["seed"]): run["loss"] for run in runs if not run["fault"]}
        faulty = [run for run in runs if run["fault"]]
        finite = [run for run in faulty if run["loss"] is not None]
        near = [r["fault"] for r in finite if r["loss"] <= 1.1 * clean[r["task"], r["seed"]]]
        rows.append([names[method], len(faulty), len(finite), len(near), *map(near.count, kinds)])
    return table(["Method", "Runs", "Finite", "Within 10%", *kinds.values()], rows)


TABLES = overview, against_sgd, by_task, robustness, faults
