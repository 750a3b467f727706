"""Step time, compile time, memory, and waits for the GPU."""

from benchmarks import records
from benchmarks.tables import NOT_RUN, select, table

CASES = {
    "fit": "`fit`",
    "calibration": "calibration",
    "phase_one": "phase one",
    "phase_two": "phase two",
    "train_on_batch": "`train_on_batch`",
    "loop": "own loop",
    "idle_copy": "idle copy",
}


def _steps(device: str) -> str:
    rows = []
    for run in select("speed", device=device, case="fit"):
        where = {name: run[name] for name in ("backend", "device", "model")}
        ratios = {each["case"]: each.get("ratio") for each in select("speed", **where)}
        cells = (f"{ratios[case]:.2f}" if case in ratios else "–" for case in CASES)
        rows.append([run["backend"], run["model"], f"{run['base_ms']:.1f}", *cells])
    header = ["Backend", "Model", "Adam, ms", *CASES.values()]
    return table(header, sorted(rows)) if rows else f"{NOT_RUN.capitalize()}."


def cpu() -> str:
    return _steps("cpu")


def gpu() -> str:
    return _steps("gpu")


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


def waits() -> str:
    counts = {(run["backend"], run["ours"]): run["waits"] for run in records.read("host_sync")}
    rows = (
        [name, *(counts.get((name, ours), NOT_RUN) for ours in (False, True))]
        for name in ("jax", "torch")
    )
    return table(["Backend", "Adam", "Adacomp with `TwoPhase`"], rows)


TABLES = cpu, gpu, start_up, waits
