"""Searches of many hyperparameters, and how far a search's report can be believed."""

import math

import numpy as np

from benchmarks import records
from benchmarks.report.search import distinct
from benchmarks.tables import select, table


def lcbench() -> str:
    rows = []
    for searcher in distinct("search_lcbench", "searcher"):
        found = [each["regrets"] for each in select("search_lcbench", searcher=searcher)]
        regrets = np.array(found, float).mean(2)  # by task and budget
        errors = regrets.std(0, ddof=1) / math.sqrt(len(regrets))
        cells = [
            f"{mean:z.2f} ± {error:.2f}"
            for mean, error in zip(regrets.mean(0), errors, strict=True)
        ]
        rows.append((regrets.mean(0)[0], [searcher, *cells, "-"][:4]))
    return table(["Searcher", "After 5 runs' epochs", 10, 20], [row for _, row in sorted(rows)])


def spaces() -> str:
    problems = distinct("search_spaces", "problem")

    def cell(searcher: str, problem: str) -> str:
        finals = [
            each["bests"][-1][1]
            for each in select("search_spaces", searcher=searcher, problem=problem)
        ]
        return f"{np.median(finals):.3f} ({min(finals):.3f} to {max(finals):.3f})"

    searchers = sorted(distinct("search_spaces", "searcher"), reverse=True)
    return table(["Searcher", *problems], [[s, *(cell(s, p) for p in problems)] for s in searchers])


def honesty() -> str:
    found, rows = records.read("search_honesty"), []
    groups = {
        "All": found,
        "With a replay": [each for each in found if each["replays"]],
        "With none": [each for each in found if not each["replays"]],
    }
    for label, group in groups.items():
        inside = [
            each["interval"][0] <= score <= each["interval"][1]
            for each in group
            for score in each["again"]
        ]
        ratio = np.median([each["noise"] / np.std(each["again"], ddof=1) for each in group])
        rows.append([label, len(group), f"{np.mean(inside):.0%}", f"{ratio:.1f}"])
    return table(["Searches", "Count", "Inside the interval", "Reported noise over measured"], rows)


TABLES = [lcbench, spaces, honesty]
