"""Searches of one rate, and the Zooming paper's tables."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks import records
from benchmarks.search.ledger import BUDGETS, TOLERANCE
from benchmarks.tables import NOT_RUN, select, table
from benchmarks.tasks import EPOCHS, TASKS

LITERAL = "Zooming, paper, radius/10"
LEADERS = [
    "ZoomingTuner",
    "ZoomingOracle",
    "Optuna GP (3)",
    "KerasTuner Bayesian",
    "Optuna TPE (3), median pruner",
    "Log grid",
]
# The paper's own figures.
TABLE_1 = {
    "HyperOpt": ["0.37, 0.38", "0, 0", "0.11, 0.02"],
    "Zooming, paper": ["0, 0", "0, 0", "0.4, 0.22"],
    LITERAL: ["0, 0", "0, 0", "0, 0"],
}
TABLE_2 = {
    (1, 5): (68.47, 69.76),
    (1, 10): (68.28, 72.21),
    (3, 5): (58.89, 62.36),
    (3, 10): (69.46, 77.51),
    (5, 5): (63.62, 64.06),
    (5, 10): (65.35, 65.56),
}
TABLE_3 = {"cifar10": ("67.1, 91.9%", "125.3, 90.3%"), "cifar100": ("242.8, 65.1%", "293.8, 62.8%")}
TABLE_4 = {
    ("resnet20", "cifar10", 300): ("90.3% (3)", "73.3% (5)"),
    ("resnet20", "cifar10", 600): ("91.9% (3)", "91.4% (7)"),
    ("resnet56", "cifar10", 400): ("91.9% (2)", "91.4% (5)"),
    ("resnet56", "cifar100", 600): ("68.8% (3)", "64.5% (7)"),
}


def distinct(name: str, field: str) -> list[Any]:
    return list(dict.fromkeys(each[field] for each in records.read(name)))


def _excess(found: Sequence[records.Record]) -> dict[int, float]:
    """The geometric mean over tasks and seeds, at each budget. NaN means no answer yet."""
    means = np.expm1(np.array([each["log_excess"] for each in found], float).mean(0))
    return dict(zip(BUDGETS, means, strict=False))


def _crossing(excess: dict[int, float]) -> str:
    within = [budget for budget, value in excess.items() if value <= TOLERANCE]
    return f"{within[0] / EPOCHS:g}" if within else f"over {max(excess) // EPOCHS}"


def _runs(crossing: str) -> float:
    return math.inf if crossing.startswith("over") else float(crossing)


def _percent(value: float | None) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.1%}"


def _replays(searcher: str, held_out: bool) -> list[records.Record]:
    found = select("search_replay", searcher=searcher)
    return [each for each in found if TASKS[each["task"]].held_out == held_out]


def _replay(held_out: bool) -> str:
    rows = []
    for searcher in distinct("search_replay", "searcher"):
        found = _replays(searcher, held_out)
        excess = _excess(found)
        hits = [hit or math.inf for each in found for hit in each["first_hit"]]
        # Every size of grid is a separate search, so it has no first hit.
        first = "-" if searcher == "Log grid" else f"{statistics.median(hits) / EPOCHS:g}"
        cells = [_percent(excess.get(runs * EPOCHS)) for runs in (3, 4, 5, 8, 16)]
        rows.append([searcher, _crossing(excess), first.replace("inf", "never"), *cells])
    rows.sort(key=lambda row: _runs(row[1]))
    costs = ["Searcher", "Runs to a mean of 2%", "Median runs to a first hit"]
    return table([*costs, "After 3 runs", 4, 5, 8, 16], rows)


def search_headline() -> str:
    peers = [name for name in distinct("search_replay", "searcher") if "Zooming" not in name]
    pruning = [name for name in peers if "pruner" in name or "Hyperband" in name]
    groups = {
        "`ZoomingTuner`": ["ZoomingTuner"],
        "`ZoomingOracle`": ["ZoomingOracle"],
        "The best peer without pruning": [name for name in peers if name not in pruning],
        "The best peer with pruning": pruning,
    }

    def best(names: list[str], held_out: bool) -> str:
        return min((_crossing(_excess(_replays(name, held_out))) for name in names), key=_runs)

    rows = [[label, best(names, False), best(names, True)] for label, names in groups.items()]
    return table(["Searcher", "Tuning tasks", "Held-out tasks"], rows)


def tuning() -> str:
    return _replay(held_out=False)


def held_out() -> str:
    return _replay(held_out=True)


def by_task() -> str:
    rows = [
        [name + " (held out)" * task.held_out]
        + [_crossing(_excess(select("search_replay", task=name, searcher=s))) for s in LEADERS]
        for name, task in TASKS.items()
    ]
    return table(["Task", *LEADERS], rows)


def live() -> str:
    rows = []
    for task in distinct("search_live", "task"):
        ours = select("search_live", task=task, searcher="ZoomingTuner")
        for searcher in distinct("search_live", "searcher"):
            found = select("search_live", task=task, searcher=searcher)
            costs = "trials", "epochs", "seconds", "cpu_seconds"
            means = [statistics.mean(each[cost] for each in found) for cost in costs]
            ratio = means[2] / statistics.mean(each["seconds"] for each in ours)
            hits = f"{sum(each['hit'] for each in found)} of {len(found)}"
            rows.append([task, searcher, hits, *(f"{m:.1f}" for m in means), f"{ratio:.1f}"])
    header = ["Task", "Searcher", "Hits", "Trials", "Epochs", "Wall s", "CPU s", "Wall over ours"]
    return table(header, rows)


def harder() -> str:
    searchers = distinct("search_harder", "searcher")
    searchers.sort(key=lambda searcher: not searcher.startswith("Zooming"))

    def cell(problem: str, searcher: str) -> str:
        logs = np.log(select("search_harder", problem=problem, searcher=searcher)[0]["errors"])
        mean = math.exp(logs.mean())
        return f"{mean:.3f} ± {mean * logs.std(ddof=1) / math.sqrt(len(logs)):.3f}"

    problems = distinct("search_harder", "problem")
    return table(["Problem", *searchers], [[p, *(cell(p, s) for s in searchers)] for p in problems])


def overhead() -> str:
    rows = []
    for each in select("search_overhead", measure="suggestion"):
        result = f"median {each['median_ms']:.0f} ms, slowest {each['most_ms']:.0f} ms"
        rows.append([f"A suggestion at trials 951 to 1,000, in {each['dimensions']}-D", result])
    for each in select("search_overhead", measure="reuse"):
        (wall, cpu), (new_wall, new_cpu) = each["rebuilt"], each["reused"]
        result = f"{wall:.2f} s and {new_wall:.2f} s: {wall / new_wall:.1f}x"
        what = f"A small trial under `kt.Tuner` and `ZoomingTuner`, {each['backend']}"
        rows.append([what, f"{result} (CPU time {cpu / new_cpu:.1f}x)"])
    for each in select("search_overhead", measure="memory"):
        result = ", ".join(f"{size:.0f}" for size in each["mebibytes"]) + " MiB"
        rows.append([f"Peak memory after 10, 50, 100 and 200 trials, {each['backend']}", result])
    return table(["Measure", "Result"], rows)


def _paper(form: str, **key: Any) -> str:
    """One result: at the paper's size if that has been run, and otherwise marked as small."""
    found = sorted(select("search_paper", **key), key=lambda each: each["small"])
    if not found:
        return NOT_RUN
    result = {name: math.nan if value is None else value for name, value in found[0].items()}
    return form.format(**result) + " (small)" * result["small"]


def table1() -> str:
    rows, shapes = [], [(10, 10), (20, 5), (5, 20)]
    for searcher in [*TABLE_1, "Default", "Default, log range"]:
        if searcher in TABLE_1:
            rows.append([searcher, "published", *TABLE_1[searcher]])
        form = "{diverged[five]:g}, {diverged[ten]:g}"
        cells = [_paper(form, table="table1", d=d, k=k, searcher=searcher) for d, k in shapes]
        rows.append([searcher, "measured", *cells])
    return table(["Searcher", "Source", *(f"d={d}, k={k}" for d, k in shapes)], rows)


COMPARED = [LITERAL, "HyperOpt", "Default"]
PUBLISHED = ["Published Zooming", "Published HyperOpt"]


def table2() -> str:
    rows = [
        [layers, count, *published]
        + [
            _paper("{area:.2f}", table="table2", layers=layers, evaluations=count, searcher=s)
            for s in COMPARED
        ]
        for (layers, count), published in TABLE_2.items()
    ]
    return table(["Layers", "Evaluations", *PUBLISHED, *COMPARED], rows)


def table3() -> str:
    form = "{area:.2f}, {accuracy:.1%}"
    rows = [
        [name, *published]
        + [_paper(form, table="table3", dataset=name, searcher=s) for s in COMPARED]
        for name, published in TABLE_3.items()
    ]
    return table(["Data", *PUBLISHED, *COMPARED], rows)


def table4() -> str:
    searchers = [LITERAL, "Default", "BLiE 0.1, 1", "BLiE 0.1, 2", "BLiE 1, 1"]
    form = "{accuracy:.1%} ({samples})"
    rows = [
        [net, name, total, *published]
        + [
            _paper(form, table="table4", net=net, dataset=name, total=total, searcher=s)
            for s in searchers
        ]
        for (net, name, total), published in TABLE_4.items()
    ]
    return table(["Net", "Data", "Epochs", PUBLISHED[0], "Published BLiE", *searchers], rows)


TABLES = [search_headline, tuning, held_out, by_task, live, harder, overhead]
TABLES += [table1, table2, table3, table4]


def figure() -> Figure:
    drawing = Figure(figsize=(10, 3.6), layout="constrained")
    axes = drawing.subplots(1, 2, sharey=True)
    for ax, title in zip(axes, ["Tuning tasks", "Held-out tasks"], strict=True):
        for searcher in LEADERS:
            excess = _excess(_replays(searcher, held_out=ax is axes[1]))
            runs, percent = np.array(list(excess)) / EPOCHS, 100 * np.array(list(excess.values()))
            width = 2.5 if searcher.startswith("Zooming") else 1.2
            ax.step(runs, percent, where="post", label=searcher, linewidth=width)
        ax.axhline(100 * TOLERANCE, color="0.5", linestyle=":")
        ax.set(title=title, xlabel="cost, in whole runs", xlim=(0, 16), yscale="log")
    axes[0].set_ylabel("answer's error above the best")
    axes[0].set_yticks([0.5, 2, 10, 50], ["0.5%", "2%", "10%", "50%"])
    axes[1].legend(fontsize="small")
    return drawing
