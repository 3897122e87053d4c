"""Runs `gpupool check` as the command line does."""

import json
from pathlib import Path

from click.testing import CliRunner

from gpupool.cli.main import main

CASES = Path(__file__).parent / "cases"


def run(*arguments, stdin=None):
    return CliRunner().invoke(main, ["check", *map(str, arguments)], input=stdin, catch_exceptions=False)


def check(*arguments, stdin=None):
    result = run(*arguments, "-o", "json", stdin=stdin)
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report["ok"] else 1)
    return report


def check_text(text, *options):
    return check("-", *options, stdin=text)


def sizes(report):
    keys = ("container", "gpus", "memory_mib", "memory_percent", "compute_percent")
    return [{key: request[key] for key in keys} for request in report["requests"]]
