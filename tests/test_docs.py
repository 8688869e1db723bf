"""The examples in the docs and the docstrings run, and the docs' links resolve."""

import doctest
import re
import shutil
import sys

import pytest
from support import ROOT

import qklab

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def extract_examples(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text("utf-8"))


@pytest.mark.parametrize("page", [*filter(extract_examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data/raw", tmp_path / "data/raw")
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(extract_examples(page)), page.name, "exec"), {})


@every_page
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", qklab.__all__)
def test_public_name_is_documented(name):
    assert f"`{name}" in (ROOT / "docs/api.md").read_text("utf-8")
    assert ">>>" in getattr(qklab, name).__doc__
    assert doctest.testmod(sys.modules[getattr(qklab, name).__module__]).failed == 0
