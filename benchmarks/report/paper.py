"""The Adacomp paper's results beside ours."""

from collections.abc import Sequence

from benchmarks import records
from benchmarks.paper import EXPERIMENTS, FIRST_RATES, Run, distinct, shrunk
from benchmarks.tables import NOT_RUN, select, table

# Table 3, at first rates of 0.001, 0.01, 0.1 and 1.
FASHION_MNIST = {
    "literal": [89.94, 90.88, 90.24, 89.25],
    "sgd": [83.31, 88.60, 92.26, 10.00],
    "momentum": [91.11, 92.24, 86.14, 10.00],
    "adagrad": [89.36, 91.92, 90.58, 10.00],
    "rmsprop": [91.79, 10.00, 10.00, 10.00],
    "adadelta": [83.15, 88.31, 92.45, 92.46],
    "adam": [92.06, 88.62, 10.00, 10.00],
    "adamax": [92.52, 91.10, 86.82, 10.00],
}
KMNIST = {"literal": [93.96, 91.90, 93.51, 93.11]}
CIFAR_100 = {"literal": [63.96, 62.14, 63.50, 63.50]}
# Table 2: how many of 25 first rates end above 98%, and their mean epochs to get there.
TO_98 = {
    "literal": (25, 0.92),
    "sgd": (13, 1.46),
    "momentum": (11, 1.09),
    "adagrad": (12, 1.83),
    "rmsprop": (6, 2.67),
    "adadelta": (19, 2.26),
    "adam": (4, 1.75),
    "adamax": (9, 3.5),
}


def _found(run: Run) -> list[records.Record]:
    """At the paper's size if that has been run, and else at the small one."""
    run = distinct(run)
    return select("paper", **run._asdict()) or select("paper", **shrunk(run)._asdict())


def _on_whole_set(run: Run) -> list[records.Record]:
    """Of any number of epochs."""
    return select("paper", **{k: v for k, v in distinct(run)._asdict().items() if k != "epochs"})


def _score(record: records.Record) -> str:
    return f"{100 * record['accuracies'][-1]:.2f}"


def _cell(run: Run, published: dict) -> str:
    found = _found(run)
    cell = _score(found[0]) + "†" * bool(found[0]["images"]) if found else "–"
    return f"{cell} ({published[run]:.2f})" if run in published else cell


def _grid(runs: list[Run], labels: Sequence[str], axis: str, published: dict | None = None) -> str:
    """A column for each value of `axis`. Rows without a run go."""
    groups: dict[tuple, list[Run]] = {}
    for run in runs:
        groups.setdefault(tuple(getattr(run, label) for label in labels), []).append(run)
    figures = {
        run: figure
        for row in groups.values()
        for run, figure in zip(row, (published or {}).get(row[0].method, []), strict=False)
    }
    groups = {key: row for key, row in groups.items() if any(map(_found, row))}
    rows = [[*key, *(_cell(r, figures) for r in row)] for key, row in groups.items()]
    values = dict.fromkeys(f"{getattr(run, axis):g}" for run in runs)
    return table([*labels, *values], rows) if rows else f"{NOT_RUN.capitalize()}."


def first_rates() -> str:
    rows: dict[tuple, dict[float, str]] = {}
    for run in EXPERIMENTS["first_rates"]:
        for found in _on_whole_set(run):
            rows.setdefault((run.method, found["epochs"]), {})[run.rate] = _score(found)
    return table(
        ["method", "epochs", *(f"{rate:g}" for rate in FIRST_RATES)],
        ([*key, *(row.get(rate, "–") for rate in FIRST_RATES)] for key, row in rows.items()),
    )


def first_rates_small() -> str:
    return _grid([shrunk(run) for run in EXPERIMENTS["first_rates"]], ["method"], "rate")


def epochs_to_98() -> str:
    rows = []
    for method in ("default", *TO_98):
        runs = [run for run in EXPERIMENTS["first_rates"] if run.method == method]
        tried = ([found["accuracies"] for found in _on_whole_set(run)] for run in runs)
        curves = [max(each, key=len) for each in tried if each]
        if not curves:
            continue
        epochs = [
            1 + [accuracy >= 0.98 for accuracy in curve].index(True)
            for curve in curves
            if curve[-1] >= 0.98
        ]
        count, speed = TO_98.get(method, (None, "–"))
        rows.append(
            [
                method,
                f"{len(epochs)} of {len(curves)}",
                f"{count} of 25" if count else "–",
                f"{sum(epochs) / len(epochs):.2f}" if epochs else "–",
                speed,
            ]
        )
    return table(["method", "Rates that reach 98%", "published", "Mean epochs", "published"], rows)


def batch_sizes() -> str:
    return _grid(EXPERIMENTS["batch_sizes"], ["method"], "batch_size")


def seeds() -> str:
    return _grid(EXPERIMENTS["seeds"], ["method"], "seed")


def beta() -> str:
    return _grid(EXPERIMENTS["beta"], ["rate"], "beta")


def cifar10() -> str:
    return _grid(EXPERIMENTS["cifar10"], ["net", "method"], "rate")


def fashion_mnist() -> str:
    return _grid(EXPERIMENTS["fashion_mnist"], ["method"], "rate", FASHION_MNIST)


def kmnist() -> str:
    return _grid(EXPERIMENTS["kmnist"], ["method"], "rate", KMNIST)


def cifar100() -> str:
    return _grid(EXPERIMENTS["cifar100"], ["method"], "rate", CIFAR_100)


TABLES = [first_rates, first_rates_small, epochs_to_98, batch_sizes, seeds, beta]
TABLES += [cifar10, fashion_mnist, kmnist, cifar100]
