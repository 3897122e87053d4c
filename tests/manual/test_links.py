"""The manual keeps its shape, and every way into it leads somewhere."""

import re

import pytest

from tests.manual.pages import PAGES, ROOT, Page

CHAPTERS = "install ask-for-gpus migrate operate troubleshoot architecture benchmarks limits"
SOURCE_FOLDERS = ("src", "native", "charts", "benchmarks", "dashboards", "examples", "tests")
SOURCE_SUFFIXES = {".py", ".c", ".h", ".yaml", ".tpl", ".txt", ".json", ".html", ".js"}
BY_PATH = {page.path: page for page in PAGES}


def leads_somewhere(start, link):
    path, _, anchor = link.partition("#")
    target = (start.parent / path).resolve() if path else start
    return target.exists() and (not anchor or (target in BY_PATH and anchor in BY_PATH[target].anchors))


def broken_links(page):
    return [link for link in page.links if "://" not in link and not leads_somewhere(page.path, link)]


def broken_mentions(text):
    mentions = re.findall(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", text)
    return [each for each in mentions if not leads_somewhere(ROOT / "README.md", each)]


def test_every_link_and_anchor_resolves():
    assert {page.path.name: broken for page in PAGES if (broken := broken_links(page))} == {}


def test_every_page_that_the_source_names_exists():
    found = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*"))
    files = [ROOT / "Makefile", *(path for path in found if path.suffix in SOURCE_SUFFIXES)]
    texts = {path: path.read_text(errors="replace") for path in files if path.is_file()}
    assert {path: broken for path, text in texts.items() if (broken := broken_mentions(text))} == {}


@pytest.mark.parametrize("wrong", ["absent.md", "limits.md#absent"])
def test_a_wrong_link_is_noticed(wrong):
    page = Page(ROOT / "README.md", f"[right](docs/limits.md#isolation) [wrong](docs/{wrong})")
    assert broken_links(page) == broken_mentions(page.text) == [f"docs/{wrong}"]


def test_the_top_of_docs_is_the_manual_and_the_readme_lists_it():
    chapters = {f"{name}.md" for name in CHAPTERS.split()}
    assert {path.name for path in (ROOT / "docs").iterdir()} == chapters | {"reference"}
    assert {f"docs/{name}" for name in chapters} <= set(Page.read("README.md").links)


def test_the_index_lists_every_reference_page():
    pages = {path.name for path in (ROOT / "docs/reference").glob("*.md")}
    assert pages - set(Page.read("docs/reference/README.md").links) == {"README.md"}
