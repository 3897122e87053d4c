"""Text to documents. JSON goes through the YAML parser too, which knows the lines."""

import json
import re
from collections.abc import Iterator

import yaml

from gpupool.manifests.malformed import MalformedFileError
from gpupool.manifests.tree import Document, TreeBuilder

_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_JSON_START = re.compile(r"[ \t\r\n]*(?=[{\[])")
# What JSON allows in a string and YAML does not: surrogate escapes and raw control characters.
_JSON_ONLY = re.compile(r"(\\\\)|\\u[dD][89a-fA-F][0-9a-fA-F]{2}|[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_TABS = "YAML forbids tabs as indentation. Use spaces."
_USUAL_CAUSES = (
    (re.compile(r"^ *\t\s*[^\s#]"), _TABS),
    (re.compile(r"^[^\"'#]*\{\{"), "this is a {{ template }}. Render it first, as with helm template."),
    (re.compile(r"^\s*```"), "this is a Markdown code fence. Remove the ``` lines."),
    (re.compile(r"^\s*(//|/\*)"), "neither YAML nor JSON has this kind of comment. Remove it."),
    (re.compile("(^ *-?|:)[\u00a0\u3000]"), "this line has a no-break or wide space. Use a plain space."),
)


def parse_documents(text: str) -> list[Document]:
    """The documents that are not empty."""
    builder = TreeBuilder()
    documents: list[Document] = []
    for first_line, part in _json_values(text) or [(1, text)]:
        documents += _parse(builder, part, first_line)
    return [document for document in documents if document.root is not None]


def _json_values(text: str) -> list[tuple[int, str]]:
    """Each value with its first line, if the text is JSON. kubectl takes several in a row."""
    decoder = json.JSONDecoder()
    values = []
    position, line = 0, 1
    while start := _JSON_START.match(text, position):
        line += start[0].count("\n")
        try:
            position = decoder.raw_decode(text, start.end())[1]
        except (ValueError, RecursionError):
            return []  # flow-style YAML, or a mistake that the YAML parser will place
        part = text[start.end() : position]
        values.append((line, _JSON_ONLY.sub(lambda match: match[1] or "\ufffd", part)))
        line += part.count("\n")
    return [] if text[position:].strip() else values


def _parse(builder: TreeBuilder, text: str, first_line: int) -> Iterator[Document]:
    try:
        yield from builder.documents(yaml.parse(text, Loader=_PARSER), first_line)
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text, first_line) from error
    except yaml.reader.ReaderError as error:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = first_line + text.count("\n", 0, found.start()) if found else None
        raise MalformedFileError(line, "YAML forbids a control character on this line. Remove it.") from error


def _explained(error: yaml.MarkedYAMLError, text: str, first_line: int) -> MalformedFileError:
    lines = text.splitlines()
    # At the end of the text, the cause is the quote or bracket that opened earlier.
    marks = [
        mark.line for mark in (error.problem_mark, error.context_mark) if mark and mark.line < len(lines)
    ]
    if error.context == "while scanning a simple key":
        marks.reverse()  # noticed only on the line after the one that lacks its colon
    index = marks[0] if marks else len(lines) - 1
    where = f" {error.context}" if error.context else ""
    if marks and marks[-1] < index:
        where += f" that starts on line {first_line + marks[-1]}"
    generic = f"{error.problem}{where}. Check the indentation, colons, commas, quotes and brackets."
    # A stray line reads as text, so the parser often fails only a line or two later.
    for suspect in range(index, max(index - 3, -1), -1):
        for pattern, cause in _USUAL_CAUSES:
            if pattern.search(lines[suspect]) and not (cause is _TABS and _JSON_START.match(text)):
                return MalformedFileError(first_line + suspect, cause)
    return MalformedFileError(first_line + index, generic)
