"""A CSV file as a spreadsheet may have saved it, read into rows that know their line."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TypeVar

from gpupool.errors import GpupoolError

DELIMITERS = ",;\t|"
TITLE_ROWS = 20  # how far down the header may be
PROBLEMS_SHOWN = 50
LARGEST_NUMBER = 10**12  # leaves room for sums and scores in 64 bits

_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?P<mark>[.,'\u2019\s])[0-9]{3}((?P=mark)[0-9]{3})*([.,]0{1,2})?")

Item = TypeVar("Item")


class BadRowError(ValueError):
    """The message names the column, the value and the fix."""


class Row:
    def __init__(self, cells: dict[str, str], line: int, delimiter: str) -> None:
        self._cells, self.line, self._delimiter = cells, line, delimiter

    def text(self, column: str) -> str:
        return self._cells.get(column, "")

    def optional_integer(self, column: str, least: int = 0, most: int = LARGEST_NUMBER) -> int | None:
        if not (text := self.text(column)):
            return None
        value = self._number(column, text)
        if value is None or not least <= value <= most or value != int(value):
            raise BadRowError(f"{column} is {quoted(text)}. Give a whole number from {least} to {most:,}.")
        return int(value)

    def integer(self, column: str, most: int = LARGEST_NUMBER) -> int:
        value = self.optional_integer(column, most=most)
        if value is None:
            raise BadRowError(f"{column} is empty. Give a whole number.")
        return value

    def optional_time_s(self, column: str) -> float | None:
        if not (text := self.text(column)):
            return None
        # Times do have decimals, so one point before three digits is no thousands mark.
        seconds = float(text) if re.fullmatch(r"[0-9]{1,15}\.[0-9]+", text) else self._number(column, text)
        if seconds is not None and abs(seconds) <= LARGEST_NUMBER:
            return seconds
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise BadRowError(
                f"{column} is {quoted(text)}. Give seconds, or a time like 2025-01-31T12:00:00Z."
            ) from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def _number(self, column: str, text: str) -> float | None:
        if grouped := _GROUPED.fullmatch(text):
            mark, digits = grouped["mark"], re.sub(r"\D", "", text.removesuffix(grouped[3] or ""))
            # Where commas part the cells, they are not decimal marks.
            if mark in ".," and text[-4] == mark and text.count(mark) == 1 and mark != self._delimiter:
                raise BadRowError(
                    f"{column} is {quoted(text)}, where {mark!r} may mark thousands or decimals. "
                    "Save the numbers without separators."
                )
            return float(digits)
        if not _NUMBER.fullmatch(text):
            return None
        value = float(text.replace(",", "."))
        return value if math.isfinite(value) else None


def quoted(text: str) -> str:
    """A cell for a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 40 else f"{text[:40]}...")


def read_sheet(path: Path, required: Sequence[str], parse: Callable[[Row], Item]) -> list[Item]:
    """Parses every row, or raises one error that names each bad line."""
    text = _decode(path)
    delimiter, header_line, header = _find_header(path, text, required)
    items, problems = [], []
    for line, cells in _records(path, text, delimiter):
        if line <= header_line:
            continue
        try:
            if any(cells[len(header) :]):
                raise BadRowError(
                    f"{len(cells)} cells, but the header has {len(header)}. "
                    f"Put quotes around cells that hold {delimiter!r}."
                )
            items.append(parse(Row(dict(zip(header, cells, strict=False)), line, delimiter)))
        except BadRowError as error:
            problems.append(f"{path}:{line}: {error}")
    if problems:
        more = len(problems) - PROBLEMS_SHOWN
        title = f"{path} has {len(problems)} bad {'row' if len(problems) == 1 else 'rows'}:"
        raise GpupoolError(
            "\n".join([title, *problems[:PROBLEMS_SHOWN], *[f"and {more} more."] * (more > 0)])
        )
    if not items:
        raise GpupoolError(f"{path} has a header but no rows. Add some, or name another file.")
    return items


def _decode(path: Path) -> str:
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise GpupoolError(f"{path}: {error.strerror}. Check the path and its permissions.") from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise GpupoolError(f"{path}:{line}: this is not {error.encoding} text. Save as CSV UTF-8.") from error


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise GpupoolError(f"{path}:{line}: {error}. Look for a quote that is never closed.") from error


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter and the row that show most of the required columns."""
    top = text[: csv.field_size_limit()]  # under a wrong delimiter, one field can swallow the rest
    candidates = [
        (delimiter, line, [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells])
        for delimiter in DELIMITERS
        for line, cells in islice(_records(path, top, delimiter), TITLE_ROWS)
    ]
    if not candidates:
        raise GpupoolError(f"{path} is empty. It needs the columns {', '.join(required)}.")
    delimiter, line, header = max(candidates, key=lambda candidate: len({*required} & {*candidate[2]}))
    if missing := [column for column in required if column not in header]:
        raise GpupoolError(
            f"{path}:{line}: the header lacks {', '.join(missing)}. It needs {', '.join(required)}."
        )
    if twice := [column for column in header if column and header.count(column) > 1]:
        raise GpupoolError(f"{path}:{line}: the header has {quoted(twice[0])} twice. Remove or rename one.")
    return delimiter, line, header
