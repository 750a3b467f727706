"""Markdown tables from the records, and their places in the docs."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from benchmarks import records

NOT_RUN = "not run"


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def select(name: str, **wanted: Any) -> list[records.Record]:
    """The records of this name that have these values."""
    return [each for each in records.read(name) if wanted.items() <= each.items()]


def fill(page: str, tables: Iterable[Callable[[], str]]) -> str:
    """Puts each function's table between `<!-- its_name -->` and the next `<!-- end -->`."""
    for make in tables:
        marks = rf"(<!-- {make.__name__} -->\n).*?(<!-- end -->)"
        page = re.sub(marks, lambda m, make=make: f"{m[1]}{make()}\n{m[2]}", page, flags=re.DOTALL)
    return page
