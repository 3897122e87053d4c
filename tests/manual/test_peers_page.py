"""docs/reference/peers.md names only tests and limits that exist."""

import re
from pathlib import Path

TESTS = Path(__file__).parents[1]
DOCS = TESTS.parent / "docs/reference"
ROWS = re.findall(r"^\| (\d+) \|(.*)\|(.*)\|$", (DOCS / "peers.md").read_text(), re.MULTILINE)


def test_each_fault_names_tests_that_exist():
    assert [int(number) for number, _, _ in ROWS] == list(range(1, 32))
    for number, _, tests in ROWS:
        for path, _, name in (each.strip(" `").partition("::") for each in tests.split(",")):
            assert f"def {name}(" in (TESTS / path).read_text(), f"row {number}: {path} has no {name}"


def test_each_limit_has_a_link_to_where_it_is_stated():
    assert [number for number, words, _ in ROWS if "**Limit:**" in words and ".md" not in words] == []
