"""Gets the report of a search from whatever the user has at hand."""

from __future__ import annotations

import os
from typing import Any

import keras_tuner as kt

from .bandit_oracle import BanditOracle
from .oracles import BLiEOracle, ZoomingOracle
from .project import Project
from .report import SearchReport
from .stored_oracle import meant


def search_report(search: Any) -> SearchReport:
    """Returns the answer of a search.

    Args:
        search: A tuner, one of our oracles, or the folder `directory/project_name` of a search,
            which is only read.
    """
    if isinstance(search, str | os.PathLike):
        return _open(Project(search)).report()
    oracle = getattr(search, "oracle", search)
    if isinstance(oracle, BanditOracle):
        return oracle.report()
    if hasattr(search, "project_dir"):  # a worker, whose oracle is in the chief's process
        return search_report(search.project_dir)
    raise TypeError(
        "Expected a tuner, a ZoomingOracle, a BLiEOracle or a project's folder, but got "
        f"{type(search).__name__}."
    )


def _open(project: Project) -> BanditOracle:
    header = project.read_header()
    if header is None:
        raise FileNotFoundError(
            f"{project.folder} holds no search. Pass the folder `directory/project_name`, the one "
            "with oracle.json."
        )
    settings = dict(header["settings"])
    del settings["objective"]
    objectives = [kt.Objective(*pair) for pair in meant(header)]
    objective = objectives if len(objectives) > 1 else objectives[0]
    oracle: BanditOracle
    if settings["variant"] == "blie":
        oracle = BLiEOracle(objective, 1, 2**62, settings["alpha"], settings["beta"])
    else:
        oracle = ZoomingOracle(objective, 1, **settings)
    oracle.project = project
    return oracle
