"""The files of a search. Each is replaced atomically and none depends on another being newer,
so a process may be killed at any moment."""

from __future__ import annotations

import json
import os
import shutil
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FORMAT = 2
KEY = "keras_adacomp"
START_AFRESH = "Pass another `project_name`, or `overwrite=True` to discard the stored search."
BEST_WEIGHTS, BUILD_CONFIG = "checkpoint.weights.h5", "build_config.json"  # KerasTuner's names


@dataclass
class Run:
    """What we store about a trial beside KerasTuner's own fields. Format 1 ends at `curve`."""

    values: dict[str, Any]
    budget: int | None = None  # the epochs that BLiE gave it
    seed: int | None = None
    scout: bool = False  # started for a first look
    outcome: str = "running"  # or "finished", "stopped", "diverged", "failed"
    order: int | None = None  # its place among the trials that have ended
    epochs: int = 0
    planned_epochs: int = 0
    seconds: float = 0.0
    training_losses: list[float] = field(default_factory=list)
    curve: list[float] = field(default_factory=list)  # the objective after each epoch
    folds: list[int] = field(default_factory=list)  # the epochs before each model but the first
    first_fit: int = 0  # the epochs planned for its first call of `fit`
    paused_at: int = 0  # the epoch from which it can go on
    given_up: bool = False  # it was once stopped as hopeless
    unused: list[str] = field(default_factory=list)  # the values that it never read

    @property
    def used_values(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if name not in self.unused}

    def fold_curves(self, sign: int) -> list[list[float]]:
        """The objective of each model that it trained, with lower being better."""
        bounds = zip([0, *self.folds], [*self.folds, None], strict=True)
        return [[sign * value for value in self.curve[start:end]] for start, end in bounds]

    def rewind(self, epoch: int) -> None:
        """Forgets what came after an epoch of its first `fit`."""
        self.epochs = epoch
        del self.curve[epoch:], self.training_losses[epoch:], self.folds[:]


class Project:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if "://" in str(folder):
            raise ValueError(
                f"A search needs a folder in which files can be renamed, but got {folder!r}. Use a "
                "local or mounted `directory`."
            )
        self.folder = Path(folder)
        self._tuner_file: Path | None = None
        self._revision: str | None = None  # of the header that we last read or wrote

    def trial_folder(self, trial_id: str) -> Path:
        return self.folder / f"trial_{trial_id}"

    def check_owner(self) -> None:
        """Raises if another search has written here since we last looked."""
        if (self._header() or {}).get("revision") != self._revision:
            raise RuntimeError(
                f"Another search has written to {self.folder}, so this one stops and leaves it as "
                "it is. Give each search its own `project_name`, or make this tuner again to go on "
                "from what is stored."
            )

    def write_header(self, header: dict[str, Any]) -> None:
        self.check_owner()
        self._revision = uuid.uuid4().hex
        stamp = {"format": FORMAT, "revision": self._revision}
        _write(self.folder / "oracle.json", {KEY: stamp | header})

    def write_trial(self, state: dict[str, Any], run: Run) -> None:
        self.check_owner()
        _write(self.trial_folder(state["trial_id"]) / "trial.json", {**state, KEY: vars(run)})

    def _header(self) -> dict[str, Any] | None:
        path = self.folder / "oracle.json"
        return _read(path)[KEY] if path.exists() else None

    def read_header(self) -> dict[str, Any] | None:
        header = self._header()
        if header and header["format"] > FORMAT:
            raise ValueError(
                f"{self.folder} is in format {header['format']}, but this release reads up to "
                f"format {FORMAT}. Upgrade keras_adacomp."
            )
        self._revision = (header or {}).get("revision")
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

    def prune(self, trial_id: str, keep_best: bool, paused_at: int) -> None:
        """Deletes the weights that a trial no longer needs."""
        folder = self.trial_folder(trial_id)
        kept = pause_folder(folder, paused_at)
        for unneeded in set(folder.glob("paused_*")) - {kept}:
            shutil.rmtree(unneeded)
        if not keep_best:
            (folder / BEST_WEIGHTS).unlink(missing_ok=True)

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


def pause_folder(trial_folder: Path, epoch: int) -> Path:
    """Each pause has its own, so that the stored one stays whole while the next is written."""
    return trial_folder / f"paused_{epoch}"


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
