"""Gets the report of a search from whatever the user has at hand."""

from __future__ import annotations

import os
from typing import Any

from .bandit_oracle import BanditOracle
from .report import SearchReport
from .reporting import build_report
from .store import Store


def search_report(search: Any) -> SearchReport:
    """Returns the answer of a search.

    Args:
        search: A tuner, one of our oracles, or the folder `directory/project_name` of a search,
            which is only read.
    """
    if isinstance(search, str | os.PathLike):
        store = Store.read(search)
        return build_report(store, store.space())
    oracle = getattr(search, "oracle", search)
    if isinstance(oracle, BanditOracle):
        return oracle.report()
    if hasattr(search, "project_dir"):  # a worker, whose oracle is in the chief's process
        return search_report(search.project_dir)
    raise TypeError(
        "Expected a tuner, a ZoomingOracle, a BLiEOracle or a project's folder, but got "
        f"{type(search).__name__}."
    )
