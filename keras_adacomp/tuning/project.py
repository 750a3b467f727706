"""The files of a search. Each is replaced atomically and none depends on another being newer,
so a process may be killed at any moment."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FORMAT = 1
KEY = "keras_adacomp"
START_AFRESH = "Pass another `project_name`, or `overwrite=True` to discard the stored search."


@dataclass
class Run:
    """What we store about a trial beside KerasTuner's own fields."""

    values: dict[str, Any]
    budget: int | None = None  # the epochs that BLiE gave it
    seed: int | None = None
    scout: bool = False  # meant to be cut short
    outcome: str = "running"  # or "finished", "stopped", "diverged", "failed"
    order: int | None = None  # its place among the trials that have ended
    epochs: int = 0
    planned_epochs: int = 0
    seconds: float = 0.0
    curve: list[float] = field(default_factory=list)  # the objective after each epoch
    training_losses: list[float] = field(default_factory=list)


class Project:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if "://" in str(folder):
            raise ValueError(
                f"A search needs a folder in which files can be renamed, but got {folder!r}. Use a "
                "local or mounted `directory`."
            )
        self.folder = Path(folder)
        self._tuner_file: Path | None = None

    def trial_folder(self, trial_id: str) -> Path:
        return self.folder / f"trial_{trial_id}"

    def write_header(self, header: dict[str, Any]) -> None:
        _write(self.folder / "oracle.json", {KEY: {"format": FORMAT, **header}})

    def write_trial(self, state: dict[str, Any], run: Run) -> None:
        _write(self.trial_folder(state["trial_id"]) / "trial.json", {**state, KEY: vars(run)})

    def read_header(self) -> dict[str, Any] | None:
        path = self.folder / "oracle.json"
        if not path.exists():
            return None
        header = _read(path)[KEY]
        if header["format"] > FORMAT:
            raise ValueError(
                f"{self.folder} is in format {header['format']}, but this release reads up to "
                f"format {FORMAT}. Upgrade keras_adacomp."
            )
        return header

    def read_trials(self) -> list[tuple[dict[str, Any], Run]]:
        """Returns the state and the run of each trial, in the order in which they started."""
        states = [_read(path) for path in self.folder.glob("trial_*/trial.json")]
        states.sort(key=lambda state: int(state["trial_id"]))
        for number, state in enumerate(states):
            if int(state["trial_id"]) != number:
                raise ValueError(
                    f"Trial {number} is missing from {self.folder}. Restore it. {START_AFRESH}"
                )
        return [(state, Run(**state[KEY])) for state in states]

    def forget_tuner(self) -> None:
        """Removes the tuner's own file, if it holds no state.

        Where KerasTuner finds that file it fails on a half-written one, and skips `build`, so that
        a changed range would go unseen.
        """
        path = self.folder / f"{os.environ.get('KERASTUNER_TUNER_ID', 'tuner0')}.json"
        if path.exists() and path.read_text() in ("", "{", "{}"):
            path.unlink()
        self._tuner_file = path

    def restore_tuner(self) -> None:
        """Puts that file back once the tuner has been made, since `tuner.reload()` reads it."""
        if self._tuner_file and not self._tuner_file.exists():
            self._tuner_file.write_text("{}")


def _write(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content))
    os.replace(partial, path)


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text())
    except ValueError as error:
        raise ValueError(f"{path} is damaged. Restore it. {START_AFRESH}") from error
    if KEY not in content:
        raise ValueError(f"{path} was written by another kind of tuner. {START_AFRESH}")
    return content
