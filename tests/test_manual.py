"""The manual points only at things that exist, and so does whatever points at the manual."""

import re

import pytest

from stepwatch.daemon.metrics.exposition import SCOPES
from tests.support.programs import ROOT

README = ROOT / "README.md"
CHANGELOG = ROOT / "CHANGELOG.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))
DECLARED = {scope.prefix + family.name for scope in SCOPES for family in scope.families}

each_page = pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """The file and the anchor of each relative link."""
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, anchor in found]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [README, CHANGELOG, *PAGES], ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert [
        (file, anchor)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ] == []


@each_page
def test_named_metrics_are_declared(page):
    # A name after a colon is a recorded series, and one that ends in an underscore is a prefix.
    named = re.findall(r"(?<![\w:])stepwatch_\w*[a-z0-9]\b", page.read_text())
    assert set(named) - DECLARED == set()


def test_every_page_is_within_two_links_of_the_readme():
    listed = {file for file, _ in links(README) if file.suffix == ".md"}
    linked = {file for page in listed for file, _ in links(page)}
    assert {page.resolve() for page in PAGES} - listed - linked == set()


def test_the_pages_that_code_and_examples_name_exist():
    folders = ("benchmarks", "examples", "exporter", "grafana", "helm", "prometheus", "systemd")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.is_file()]
    named = {
        found
        for file in files
        if file.suffix != ".pyc"
        for found in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", file.read_text(errors="replace"))
    }
    assert named
    assert [
        (page, anchor)
        for page, anchor in named
        if not (ROOT / page).exists() or (anchor and anchor not in anchors(ROOT / page))
    ] == []
