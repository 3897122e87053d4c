"""The pages' commands parse, and those that need no cluster run as they stand."""

import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from gpupool.cli.main import main
from gpupool.sandbox.supply.binaries import helm_binary
from tests.manual.pages import PAGES, ROOT, Page, commands

TARGETS = set(re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text()))
LINES = [line for page in PAGES for line in page.lines]
SPANS = [each for page in PAGES for each in page.spans if re.match(r"(\S*gpupool|sudo|make|python) ", each)]
# What a line starts with if it needs no cluster, and what it must then print.
OFFLINE = {
    r"(\S*/)?gpupool run --simulate T4 --memory 4Gi": "4096MiB",
    r"gpupool run --simulate T4 --memory 2Gi": "cuMemAlloc",
    r"gpupool check examples": "OK: 8 GPU requests",
    r"gpupool simulate": "priced",
    r"echo .* \| gpupool doctor": "driver-library-mismatch",
    r"helm template": "nvidia/driver",
    r"python -c 'from gpupool": "charts/gpupool",
}


@pytest.fixture(autouse=True)
def _files_need_not_exist(monkeypatch):
    for kind in (click.Path, click.File):
        monkeypatch.setattr(kind, "convert", lambda self, value, param, ctx: value)


def parse_gpupool(words, is_whole):
    """A mention in prose may have placeholders or lack arguments, so only its names are checked."""
    command = main
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        _, command, words = command.resolve_command(click.Context(command), words)
    if is_whole:
        command.make_context("gpupool", list(words))
    known = {name for each in command.params for name in each.opts + each.secondary_opts}
    own = words[: words.index("--")] if "--" in words else words
    for name in re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", " ".join(own)):
        if name not in known:
            raise click.NoSuchOption(name)


def is_ours(module):
    path = ROOT / ("src" if module.startswith("gpupool") else "") / module.replace(".", "/")
    return path.with_suffix(".py").is_file() or (path / "__main__.py").is_file()


def fault_in(words, is_whole):
    match words:
        case ["gpupool", *rest]:
            try:
                parse_gpupool(rest, is_whole)
            except click.UsageError as error:
                return error.format_message()
        case ["make", target, *_] if "=" not in target and target not in TARGETS:
            return "no such target"
        case ["python", "-m", module, *_] if module != "venv" and not is_ours(module):
            return "no such module"
        case ["python", script, *_] if "/" in script and not (ROOT / script).is_file():
            return "no such script"
    return None


def faults(lines, is_whole=True):
    return {line: fault for line in lines for words in commands(line) if (fault := fault_in(words, is_whole))}


def test_every_command_parses():
    assert len(LINES) > 100
    assert faults(LINES) == {}


def test_every_command_named_in_prose_exists():
    assert len(SPANS) > 100
    assert faults(SPANS, is_whole=False) == {}


@pytest.mark.parametrize(
    "line",
    [
        "gpupool stats",
        "sudo .venv/bin/gpupool doctor --mend",
        "true | gpupool sandbox up --nodes many",
        "gpupool resize --memory 1Gi",
        "make absent",
        "python -m benchmarks.absent",
        "python benchmarks/absent.py",
    ],
)
def test_a_wrong_command_is_noticed(line):
    assert list(faults(Page(ROOT, f"```sh\n{line}\n```").lines)) == [line]


@pytest.mark.parametrize(("start", "expected"), OFFLINE.items())
def test_what_needs_no_cluster_runs(start, expected, tmp_path):
    programs = Path(sys.executable).parent
    (tmp_path / ".venv").symlink_to(programs.parent)
    for folder in ("charts", "examples", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    nodes, pods = Page.read("docs/reference/simulate.md").blocks("csv")
    (values,) = Page.read("docs/install.md").blocks("yaml")
    for name, text in {"nodes.csv": nodes, "pods.csv": pods, "values.yaml": values}.items():
        (tmp_path / name).write_text(text)
    path = f"{programs}:{Path(helm_binary()).parent}:{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "GPUPOOL_RUN_DIR": str(tmp_path / "run")}

    lines = {line.partition(" #")[0].strip(): line for line in LINES if re.match(start, line)}
    assert lines
    for line in lines.values():
        result = subprocess.run(line, shell=True, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert result.returncode == ("# exits with 1" in line), f"{line}\n{result.stderr}"
        assert expected in result.stdout, line
