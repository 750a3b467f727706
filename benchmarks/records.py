"""Resumable records: one JSON object a line, appended as each run ends."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

FOLDER = Path(__file__).parent / "records"
Record = dict[str, Any]


def read(name: str) -> list[Record]:
    """Every record in `records/<name>.jsonl`."""
    path = FOLDER / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def once(name: str, key: Record, run: Callable[[], Record]) -> Record:
    """The record that matches `key`, made by `run` and stored if there is none."""
    for record in read(name):
        if all(record.get(field) == value for field, value in key.items()):
            return record
    record = _plain({**key, **run()})
    line = json.dumps(record)
    with (FOLDER / f"{name}.jsonl").open("a") as file:
        file.write(line + "\n")
    print(line[:200], flush=True)
    return record


def device() -> str:
    """Where Keras computes: "cpu" or "gpu"."""
    return keras.distribution.list_devices()[0].split(":")[0]


def _plain(value: Any) -> Any:
    """Six digits keep the files small; JSON has no NaN, so what is not finite is null."""
    if isinstance(value, dict):
        return {field: _plain(item) for field, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
