"""One line that says how far a search has come."""

from __future__ import annotations

import shutil
import sys
from datetime import timedelta

BAR = 12


class Progress:
    """Rewrites its line where that is possible, and otherwise prints one for each trial.

    Attributes:
        alone: Whether `fit` is known to print nothing in between.
    """

    def __init__(self) -> None:
        self.verbose, self.alone = 1, False
        self._width = 0

    @property
    def live(self) -> bool:
        return bool(self.verbose) and self.alone and (sys.stdout.isatty() or _in_notebook())

    def show(self, share: float, spent: str, seconds_left: float | None, news: str) -> None:
        done = round(BAR * min(share, 1))
        left = "?" if seconds_left is None else timedelta(seconds=round(max(seconds_left, 0)))
        line = f"[{'=' * done:{BAR}}] {spent}, {left} left | {news}"
        if not self.live:
            print(line, flush=True)
            return
        if not _in_notebook():  # a line that wraps cannot be rewritten
            line = line[: shutil.get_terminal_size().columns - 1]
        print(f"\r{line:{self._width}}", end="", flush=True)
        self._width = len(line)

    def close(self) -> None:
        if self._width:
            print()
        self._width = 0


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules
