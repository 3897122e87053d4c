"""Files, folders and standard input, as text."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpupool.dialects import Code
from gpupool.manifests.malformed import MalformedFileError

STDIN = "-"
LARGEST_FILE_MIB = 16
_SUFFIXES = (".yaml", ".yml", ".json")


def expand(sources: Iterable[str]) -> Iterator[str]:
    """Each folder gives way to its manifests. One that has none stays, so that reading it says so."""
    for source in sources:
        is_folder = source != STDIN and Path(source).is_dir()
        yield from (is_folder and _manifests_in(source)) or [source]


def _manifests_in(folder: str) -> list[str]:
    found: list[Path] = []

    def keep_for_its_error(error: OSError) -> None:
        found.append(Path(error.filename))

    for parent, folders, names in os.walk(folder, onerror=keep_for_its_error):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found.extend(path for path in paths if path.suffix.lower() in _SUFFIXES)
    return [str(path) for path in sorted(found)]


def read_text(source: str) -> str:
    content = _read_bytes(source, LARGEST_FILE_MIB * 2**20 + 1)
    if len(content) > LARGEST_FILE_MIB * 2**20:
        raise MalformedFileError(
            None, f"the file is over {LARGEST_FILE_MIB} MiB. Split it.", Code.FILE_TOO_LARGE
        )
    try:
        # YAML and JSON tell UTF-8, UTF-16 and UTF-32 apart by the same rule.
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise MalformedFileError(
            line, f"this is not {error.encoding} text. Save the file as UTF-8."
        ) from error


def _read_bytes(source: str, limit: int) -> bytes:
    try:
        if source == STDIN:
            return sys.stdin.buffer.read(limit) if sys.stdin else b""
        with Path(source).open("rb") as file:
            return file.read(limit)
    except IsADirectoryError as error:
        detail = "the folder has no .yaml, .yml or .json file. Name another."
        raise MalformedFileError(None, detail, Code.UNREADABLE_FILE) from error
    except OSError as error:
        detail = f"{error.strerror}. Check the path and its permissions."
        raise MalformedFileError(None, detail, Code.UNREADABLE_FILE) from error
