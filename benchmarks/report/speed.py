"""Step time, compile time and memory."""

from benchmarks.tables import select, table

CASES = {
    "default": "`fit`",
    "two_phase": "with `TwoPhase`",
    "train_on_batch": "`train_on_batch`",
    "loop": "Own loop",
    "base_adam": '`fit`, `base="adam"`',
    "other_form": "the same, masked",
}
OPTIMIZERS = {"adam": "Adam", "base_adam": '`base="adam"`', "default": "The default"}


def _steps(device: str) -> str:
    cases = [case for case in CASES if select("speed", device=device, case=case)]
    rows = []
    for run in select("speed", device=device, case="default"):
        where = {name: run[name] for name in ("backend", "device", "model")}
        ratios = {each["case"]: each.get("ratio") for each in select("speed", **where)}
        cells = (f"{ratios[case]:.2f}" if case in ratios else "–" for case in cases)
        rows.append([run["backend"], run["model"], f"{run['base_ms']:.1f}", *cells])
    return table(["Backend", "Model", "Adam, ms", *map(CASES.get, cases)], sorted(rows))


def cpu() -> str:
    return _steps("cpu")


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
    for name, label in OPTIMIZERS.items():
        (gpu,) = select("gpu_counts", optimizer=name)
        on_jax, on_tf = (
            select("counts", optimizer=name, backend=backend)[0]
            for backend in ("jax", "tensorflow")
        )
        sizes = (f"{run[field]:.1f}" for run in (gpu, on_jax) for field in ("passes", "copies"))
        rows.append([label, gpu["kernels"], *sizes, on_tf["operations"]])
    header = ["Optimizer", "H100: kernels", "passes", "copies", "CPU: passes", "copies"]
    return table([*header, "Operations"], rows)


TABLES = cpu, counts, start_up
