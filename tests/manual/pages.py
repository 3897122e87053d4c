"""The project's Markdown, as links, anchors, blocks and commands."""

import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
_MARKDOWN = MarkdownIt("commonmark").enable("table")
_SEPARATORS = {"|", "&&", "||", ";", "&", "(", ")", ">", "<<"}


@dataclass(frozen=True)
class Page:
    path: Path
    text: str

    @classmethod
    def read(cls, path):
        return cls(ROOT / path, (ROOT / path).read_text())

    @cached_property
    def _tokens(self):
        return _MARKDOWN.parse(self.text)

    def _inline(self, *types):
        return [each for token in self._tokens for each in token.children or [] if each.type in types]

    @property
    def links(self):
        return [each.attrs.get("href") or each.attrs["src"] for each in self._inline("link_open", "image")]

    @property
    def anchors(self):
        """As GitHub makes them."""
        titles = [self._tokens[i + 1] for i, each in enumerate(self._tokens) if each.type == "heading_open"]
        return {re.sub(r"[^\w\- ]", "", each.content.lower()).replace(" ", "-") for each in titles}

    @property
    def spans(self):
        return [each.content for each in self._inline("code_inline")]

    def blocks(self, *languages):
        code = [each for each in self._tokens if each.type in ("fence", "code_block")]
        return [each.content for each in code if not languages or each.info in languages]

    @property
    def lines(self):
        """Each line of an `sh` block, and each after a prompt in any other, with its comment."""
        script = re.sub(r"\\\n\s*", "", "".join(self.blocks("sh")))
        script = re.sub(r"(?s)<<EOF\n.*?\nEOF", "", script)
        prompted = re.findall(r"(?m)^\$ (.*)", "".join(self.blocks()))
        return [line for line in script.splitlines() + prompted if line and not line.startswith("#")]


def commands(line):
    """The words of each command in a shell line, starting with the program's bare name."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for is_separator, group in groupby(lexer, _SEPARATORS.__contains__):
        words = list(group)
        while words and re.fullmatch(r"sudo|[A-Z_]+=.*", words[0]):
            del words[0]
        if words and not is_separator:
            yield [words[0].removeprefix(".venv/bin/"), *words[1:]]


PAGES = [Page.read(path) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])]
