"""Step time, compile time and memory."""

from benchmarks.tables import NOT_RUN, select, table

CASES = {
    "default": "The default",
    "fit": '`base="adam"`',
    "two_phase": "with `TwoPhase`",
    "train_on_batch": "`train_on_batch`",
    "loop": "own loop",
}


def cpu() -> str:
    device = "cpu"
    cases = [case for case in CASES if select("speed", device=device, case=case)]
    rows = []
    for run in select("speed", device=device, case="default"):
        where = {name: run[name] for name in ("backend", "device", "model")}
        ratios = {each["case"]: each.get("ratio") for each in select("speed", **where)}
        cells = (f"{ratios[case]:.2f}" if case in ratios else "–" for case in cases)
        rows.append([run["backend"], run["model"], f"{run['base_ms']:.1f}", *cells])
    header = ["Backend", "Model", "Adam, ms", *map(CASES.get, cases)]
    return table(header, sorted(rows)) if rows else f"{NOT_RUN.capitalize()}."


def start_up() -> str:
    rows = (
        [
            *(run[name] for name in ("device", "backend", "model")),
            f"{run['base_seconds']:.1f}",
            f"{run['seconds']:.1f}",
            f"{run['base_mib']:.0f}",
            f"{run['mib']:.0f}",
        ]
        for run in select("speed", case="start_up")
    )
    header = ["Device", "Backend", "Model", "Adam, s", "Adacomp, s", "Adam, MiB", "Adacomp, MiB"]
    return table(header, sorted(rows))


def counts() -> str:
    rows = []
    for name, label in ("adam", "Adam"), ("base_adam", CASES["fit"]), ("default", CASES["default"]):
        found = {
            key: value for run in select("counts", optimizer=name) for key, value in run.items()
        }
        rows.append(
            [label, f"{found['passes']:.1f}", f"{found['copies']:.1f}", found["operations"]]
        )
    return table(["Optimizer", "Passes over the weights", "Temporary copies", "Operations"], rows)


TABLES = cpu, counts, start_up
