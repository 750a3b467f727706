"""Rewrites the tables and the figures of the README and the docs: python -m benchmarks.report"""

from benchmarks.report import PAGES, ROOT, search, training
from benchmarks.tables import fill

for path, tables in PAGES.items():
    path.write_text(fill(path.read_text(encoding="utf-8"), tables), encoding="utf-8")
for name, draw in ("gain", training.figure), ("search", search.figure):
    draw().savefig(ROOT / "docs" / "figures" / f"{name}.png")
