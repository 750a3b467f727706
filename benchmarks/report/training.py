"""Scores on the suite and the jobs, on jobs drawn at random, and on runs with faults."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks import drawn, records
from benchmarks.jobs import EVERY, JOBS, PRETRAINED
from benchmarks.tables import select, table
from benchmarks.tasks import TASKS

NAMES = {
    "alone": "**`Adacomp(beta=5)`**",
    "two_phase": "with `TwoPhase()`",
    "half": "with it, half of the steps",
    "third": "with it, a third of the steps",
    "base_adam": '`base="adam"`, `TwoPhase()`',
    "base_muon": '`base="muon"`, `TwoPhase()`',
    "base_sgd": '`base="sgd"`, `TwoPhase()`',
    "paper": "Algorithm 1 to the letter, from 0.01",
    "adam": "Keras's default Adam",
    "adam_0.001": "Adam at 1e-3, warm-up and cosine decay",
    "adam_0.00316": "Adam at 3e-3, warm-up and cosine decay",
    "muon_0.003": "Keras's Muon at 3e-3, warm-up and cosine decay",
    "muon_0.01": "Keras's Muon at 1e-2, warm-up and cosine decay",
    "prodigy": "Prodigy",
    "prodigy_cosine": "Prodigy, cosine decay",
    "schedule_free": "Schedule-Free AdamW",
    "keras_schedule_free": "Keras's `ScheduleFreeAdamW`",
    "mechanic": "Mechanic on Adam, cosine decay",
    "momo": "MoMo-Adam",
}
ABLATION = {
    "fixed_share": "`RelativeMuon` alone, on `TwoPhase`'s schedule",
    "two_phase": "`Adacomp(beta=5)`, `TwoPhase()`",
}
# Few methods have been run on the large job, so it stands only in the table of each task.
GROUPS = {
    "Suite (17)": list(TASKS),
    "Jobs (6)": [name for name, job in JOBS.items() if not job.held_out and name != "large"],
    "Held out (6)": [name for name, job in JOBS.items() if job.held_out],
}
SHARES = {"two_phase": 1, "half": 1 / 2, "third": 1 / 3}
CHANCE, LEARNED = 0.95, 0.7  # errors over that of the best constant guess


@functools.cache
def _runs() -> dict[tuple[str, str], list[records.Record]]:
    """By method and task."""
    runs = defaultdict(list)
    for run in (*records.read("tasks"), *records.read("suite")):
        runs[run["method"], run["task"]].append(run)
        if run["method"] == "adam_cosine":
            runs[f"adam_{run['rate']}", run["task"]].append(run)
    return runs


def _errors(method: str, task: str) -> dict[int, float]:
    """By seed. A sweep's is that of its best run."""
    errors: dict[int, float] = {}
    for run in _runs()[method, task]:
        errors[run["seed"]] = min(run["error"] or math.inf, errors.get(run["seed"], math.inf))
    return errors


def score(method: str, task: str) -> float:
    """The error over the sweep's with the same seed, as a geometric mean over seeds."""
    reference = _errors("adam_cosine", task)
    ratios = [error / reference[seed] for seed, error in _errors(method, task).items()]
    return geometric_mean(ratios) if ratios else math.nan


def figure() -> Figure:
    """Each task's score, for the README."""
    tasks = [task for group in GROUPS.values() for task in group]
    tasks.sort(key=lambda task: score("alone", task))
    drawing = Figure(figsize=(10, 3.8), layout="constrained")
    ax, top = drawing.subplots(), 3
    ax.axhline(1, color="0.3", linewidth=1, label="the best run of an Adam sweep")
    for method, label, color in ("adam", "Adam()", "C1"), ("alone", "Adacomp(beta=5)", "C0"):
        scores = [score(method, task) for task in tasks]
        ax.plot(
            [value if value < top else math.nan for value in scores],
            "o",
            color=color,
            label=f"one run of {label}",
        )
        ax.plot([math.nan if value < top else top for value in scores], "^", color=color)
    ax.set(yscale="log", ylabel="validation error over the sweep's")
    ax.set_xticks(range(len(tasks)), tasks, rotation=45, ha="right", fontsize="small")
    ax.set_yticks([0.5, 0.7, 1, 1.5, 2, top], ["0.5", "0.7", "1", "1.5", "2", f"{top} or more"])
    ax.minorticks_off()
    drawing.legend(loc="outside upper center", ncols=3)
    return drawing


def _shown(value: float) -> str:
    return "–" if math.isnan(value) else "diverged" if value > 1e3 else f"{value:.2f}"


def _mean(method: str, tasks: Sequence[str], worst: bool) -> str:
    scores = [score(method, task) for task in tasks]
    if any(map(math.isnan, scores)):
        return "–"
    mean = geometric_mean(scores)
    return f"{mean:.3f} ({_shown(max(scores))})" if worst else _shown(mean)


def _overview(names: dict[str, str], worst: bool = True) -> str:
    rows = ([name, *(_mean(m, g, worst) for g in GROUPS.values())] for m, name in names.items())
    return table(["One run of", *GROUPS], (row for row in rows if set(row[1:]) != {"–"}))


def headline() -> str:
    methods = ["alone", "two_phase", "half", "muon_0.01", "prodigy_cosine", "adam_0.00316", "adam"]
    return _overview({method: NAMES[method] for method in methods}, worst=False)


def overview() -> str:
    return _overview(NAMES)


def ablation() -> str:
    return _overview(ABLATION)


def by_task() -> str:
    columns = {
        "Alone": "alone",
        "`TwoPhase`": "two_phase",
        "half": "half",
        "a third": "third",
        "Muon 1e-2": "muon_0.01",
        "Prodigy, cosine": "prodigy_cosine",
        "`Adam()`": "adam",
    }
    rows = (
        [
            name
            + " (held out)" * (name in GROUPS["Held out (6)"])
            + " (KerasHub)" * (name in PRETRAINED),
            f"{geometric_mean(_errors('adam_cosine', name).values()):.4g}",
            *(_shown(score(method, name)) for method in columns.values()),
        ]
        for name in EVERY
    )
    return table(["Task", "Sweep's error", *columns], rows)


def _share_needed(task: str) -> float:
    """Of the steps, to equal the sweep: interpolated in logs, and held from a third to all."""
    points = [(math.log(score(m, task)), math.log(share)) for m, share in SHARES.items()]
    for (high, more), (low, fewer) in zip(points, points[1:], strict=False):
        if low > 0:
            return math.exp(more if high > 0 else more + (fewer - more) * high / (high - low))
    return min(SHARES.values())


def time_to_result() -> str:
    rows = []
    for group, tasks in GROUPS.items():
        shares = [_share_needed(task) for task in tasks]
        timed = [run for task in tasks for run in select("suite_speed", task=task)]
        step, ours, adams = (
            geometric_mean(run[field] for run in timed)
            for field in ("ratio", "seconds", "base_seconds")
        )
        share, worst = geometric_mean(shares), max(run["ratio"] for run in timed)
        reached = sum(score("two_phase", task) <= 1 for task in tasks)
        cells = f"{share:.2f}", f"{step:.2f} ({worst:.1f})", f"{share * step:.2f}"
        rows.append([group, reached, *cells, f"{ours:.1f} and {adams:.1f}"])
    header = ["", "Tasks that reach the sweep", "Share of the steps", "A step over Adam's (worst)"]
    return table([*header, "Time over one Adam run", "Compiling, s: ours and Adam's"], rows)


def at_random() -> str:
    names = {**NAMES, "default": NAMES["alone"], "base_adam": '`Adacomp(base="adam")`'}
    adam = {run["seed"]: run["error"] or math.inf for run in select("ordinary", method="adam")}
    rows = []
    for method in ("default", "base_adam", "prodigy_cosine", "muon_0.01"):
        runs = [
            (r, math.inf if r["error"] is None else r["error"])
            for r in select("ordinary", method=method)
        ]
        if not runs:
            continue
        healthy = [run for run, error in runs if error <= 1.05 * adam[run["seed"]]]
        ruined = [
            run
            for run, error in runs
            if error > 2 * adam[run["seed"]] or error > CHANCE and adam[run["seed"]] < LEARNED
        ]
        in_order = sum(drawn.draw(run["seed"]).order == "sorted" for run in ruined)
        ratio = geometric_mean(min(max(e / adam[r["seed"]], 0.01), 100) for r, e in runs)
        warned = sum(run["warned"] for run in healthy) / len(healthy)
        cells = f"{ratio:.2f}", f"{len(healthy) / len(runs):.1%}", f"{len(ruined)} ({in_order})"
        ours = method in ("default", "base_adam")
        rows.append([names[method], len(runs), *cells, f"{warned:.1%}" if ours else "–"])
    header = ["Method", "Jobs", "Error over Adam's", "Within 5% or better"]
    return table([*header, "Ruined (of them, sorted)", "Good runs that warn"], rows)


def faults() -> str:
    names = {**NAMES, "two_phase": ABLATION["two_phase"]}
    kinds = {"nan": "NaN rows", "outliers": "outliers", "jump": "rate jump", "all": "all three"}
    rows = []
    for method in ("two_phase", "base_adam", "adam", "prodigy"):
        runs = select("faults", method=method)
        clean = {(run["task"], run["seed"]): run["loss"] for run in runs if not run["fault"]}
        faulty = [run for run in runs if run["fault"]]
        finite = [run for run in faulty if run["loss"] is not None]
        near = [r["fault"] for r in finite if r["loss"] <= 1.1 * clean[r["task"], r["seed"]]]
        rows.append([names[method], len(faulty), len(finite), len(near), *map(near.count, kinds)])
    return table(["Method", "Runs", "Finite", "Within 10%", *kinds.values()], rows)


def found_rates() -> str:
    spreads = defaultdict(list)
    for run in select("found_rates"):
        spreads[run["task"]].append(f"{max(run['rates']) / min(run['rates']):.2f}")
    return table(["Task", "Adam", "SGD"], ([task, *cells] for task, cells in spreads.items()))


TABLES = overview, by_task, time_to_result, ablation, at_random, faults
