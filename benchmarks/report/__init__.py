"""The tables of the README and the docs, as functions of the records."""

from pathlib import Path

from benchmarks.report import paper, speed, training
from benchmarks.search.report import search_headline

ROOT = Path(__file__).parents[2]
PAGES = {
    ROOT / "README.md": [training.headline, search_headline],
    ROOT / "docs" / "benchmarks.md": training.TABLES,
    ROOT / "docs" / "speed.md": speed.TABLES,
    ROOT / "docs" / "adacomp-paper.md": paper.TABLES,
}
