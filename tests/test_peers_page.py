"""docs/reference/peers.md names only tests and limits that exist."""

import re
from pathlib import Path

TESTS = Path(__file__).parent
DOCS = TESTS.parent / "docs/reference"
ROWS = re.findall(r"^\| (\d+) \|(.*)\|(.*)\|$", (DOCS / "peers.md").read_text(), re.MULTILINE)


def test_each_fault_names_tests_that_exist():
    assert [int(number) for number, _, _ in ROWS] == list(range(1, 32))
    for number, _, tests in ROWS:
        for path, _, name in (each.strip(" `").partition("::") for each in tests.split(",")):
            assert f"def {name}(" in (TESTS / path).read_text(), f"row {number}: {path} has no {name}"


def test_each_limit_leads_to_where_it_is_stated():
    for number, words, _ in ROWS:
        links = re.findall(r"\]\(([\w./-]+\.md)(?:#([\w-]+))?\)", words)
        assert links or "**Limit:**" not in words, f"row {number}"
        for page, anchor in links:
            headings = re.findall(r"^#+ (.*)", (DOCS / page).read_text().lower(), re.MULTILINE)
            assert anchor in ("", *(each.replace(" ", "-") for each in headings)), f"row {number}: {page}"
