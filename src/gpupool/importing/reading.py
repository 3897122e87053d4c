"""Files, and the configs inside a ConfigMap's strings, as Fields."""

import re
from collections.abc import Iterator

from gpupool.errors import GpupoolError
from gpupool.importing.fields import Fields
from gpupool.importing.outcome import Outcome
from gpupool.manifests.documents import parse_documents
from gpupool.manifests.malformed import MalformedFileError
from gpupool.manifests.sources import STDIN, read_text
from gpupool.manifests.tree import Mapping
from gpupool.printable import printable

_OPENS_A_BLOCK = re.compile(r":\s+\|[-+0-9]*\s*(#.*)?$")
# The parser quotes what it takes for an alias, which may be a password that starts with a star.
_ALIAS = re.compile(r"(?<!\S)([*&])\S+")


def read_documents(source: str, outcome: Outcome) -> Iterator[Fields]:
    file = "<stdin>" if source == STDIN else source
    try:
        text = read_text(source)
        documents = parse_documents(text)
    except MalformedFileError as error:
        place = f"{file}:{error.line}" if error.line else file
        raise GpupoolError(printable(f"{place}: {_without_values(error)}")) from error
    lines = enumerate(re.split("\r\n|\r|\n", text), start=1)
    block_lines = frozenset(number for number, line in lines if _OPENS_A_BLOCK.search(line))
    for document in documents:
        if isinstance(document.root, Mapping):
            _nest_dotted_keys(document.root)
        yield Fields(file, document, outcome, block_lines=block_lines)


def parse_embedded(data: Fields, key: str) -> Fields | None:
    """None unless the string holds one document."""
    text, place = data.get((key,)), data.place((key,))
    try:
        documents = parse_documents(text) if isinstance(text, str) else []
    except MalformedFileError as error:
        if "sharing" in text or "mig-configs" in text:
            data.refuse(
                (key,), f"is not YAML. On its line {error.line}: {_without_values(error).rstrip('.')}"
            )
        return None
    if len(documents) != 1:
        return None
    return Fields(data.file, documents[0], data.outcome, host=place, block_lines=data.block_lines)


def _without_values(error: MalformedFileError) -> str:
    return _ALIAS.sub(r"\1NAME", error.detail)


def _nest_dotted_keys(root: Mapping) -> None:
    """Rancher saves a form's answers as `server.vgpus: "4"`. A key that would collide stays as it is."""
    for key in [key for key in root if "." in key]:
        *parents, last = key.split(".")
        node, line = root, root.lines[key]
        for parent in parents:
            if isinstance(node, Mapping) and parent not in node:
                node[parent], node.lines[parent] = Mapping(), line
                node[parent].lines = {}
            node = node[parent] if isinstance(node, Mapping) else node
        if isinstance(node, Mapping) and last not in node:
            node[last], node.lines[last] = root.pop(key), line
