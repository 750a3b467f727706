"""The docs' code runs, their links lead somewhere, and their tables match the records."""

import doctest
import importlib
import re

import keras
import pytest

import keras_adacomp
from benchmarks.report import PAGES, ROOT
from benchmarks.tables import fill

DOCS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(path):
    return path.read_text(encoding="utf-8")


def blocks(path):
    return re.findall(r"^```python\n(.*?)^```", text(path), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("path", [path for path in DOCS if blocks(path)], ids=lambda p: p.name)
def test_code_blocks_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks(path):
        exec(compile(block, path.name, "exec"), names)
    assert keras.config.dtype_policy().name == "float32"


@pytest.mark.parametrize("name", keras_adacomp.__all__)
def test_docstring_examples_run(name):
    public, runner = getattr(keras_adacomp, name), doctest.DocTestRunner()
    names = vars(importlib.import_module(public.__module__))
    for example in doctest.DocTestFinder().find(public, globs=dict(names)):
        assert runner.run(example).failed == 0


@pytest.mark.parametrize("path", DOCS, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text(path)):
        assert (path.parent / target).exists(), target


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_tables_come_from_the_records(path):
    assert text(path).count("<!-- end -->") == len(PAGES[path])
    assert fill(text(path), PAGES[path]) == text(path), "run `python -m benchmarks.report`"
