"""The tables of the README and the docs, as functions of the records."""

from pathlib import Path

from benchmarks.report import paper, search, speed, training, wide_search

ROOT = Path(__file__).parents[2]
PAGES = {
    ROOT / "README.md": [training.headline, search.search_headline],
    ROOT / "docs" / "api.md": [training.found_rates],
    ROOT / "docs" / "benchmarks.md": training.TABLES,
    ROOT / "docs" / "speed.md": speed.TABLES,
    ROOT / "docs" / "adacomp-paper.md": paper.TABLES,
    ROOT / "docs" / "search-benchmarks.md": [*search.TABLES, *wide_search.TABLES],
}
