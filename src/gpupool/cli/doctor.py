"""`gpupool doctor`."""

import os
import select
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import click

from gpupool.cli.output import as_json
from gpupool.doctor.bundle import read_bundle, write_bundle
from gpupool.doctor.collect.files import NodeFiles
from gpupool.doctor.collect.probes import probe_kernel_ring, probe_versions
from gpupool.doctor.collect.trees import Folder
from gpupool.doctor.examination import examine_files
from gpupool.doctor.logs.examination import examine_logs
from gpupool.doctor.mend.plan import Plan, plan_edits
from gpupool.doctor.mend.remedies import REMEDIES
from gpupool.doctor.mend.writing import apply_edit
from gpupool.doctor.text_report import render
from gpupool.errors import GpupoolError
from gpupool.model.finding import Finding
from gpupool.printable import printable

STDIN = "-"
# ssh and cron hand a command a pipe that never speaks.
STDIN_PATIENCE_S = 10
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.option(
    "--root",
    type=click.Path(exists=True, path_type=Path),
    metavar="DIR",
    help="Examine a copy of a node, or a bundle. Nothing outside it is read, and nothing is run.",
)
@click.option(
    "--log",
    "logs",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    multiple=True,
    help="Examine a log, or - for standard input. May be repeated.",
)
@click.option("--cluster", is_flag=True, help="Examine the cluster, with what each node's agent has found.")
@click.option("--kubeconfig", metavar="FILE", help="For --cluster. Default: as for kubectl.")
@click.option("--context", metavar="NAME", help="For --cluster. Default: the current one.")
@click.option("--fix", is_flag=True, help="Offer the edits that are safe. Never restarts a service.")
@click.option("-y", "--yes", is_flag=True, help="With --fix, do not ask.")
@click.option(
    "--bundle",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the node's evidence, without secrets, as a .tar.gz that --root reads.",
)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Output format.")
def command(
    root: Path | None,
    logs: tuple[str, ...],
    cluster: bool,
    kubeconfig: str | None,
    context: str | None,
    fix: bool,
    yes: bool,
    bundle: Path | None,
    output: str,
) -> None:
    """Name what is wrong with a GPU node, a log or a cluster, and the fix.

    With no option, this examines the text piped in, or else this machine. The exit status is 1 if
    there is an error among the findings.

    \b
      sudo gpupool doctor
      kubectl describe pod train-0 | gpupool doctor
      gpupool doctor --cluster
    """
    _check_options(root, logs, cluster, of_node=fix or bool(bundle), of_cluster=bool(kubeconfig or context))
    if yes and not fix:
        raise click.UsageError("--yes goes with --fix.")
    if fix and root and not root.is_dir():
        raise click.UsageError("--fix cannot edit an archive. Run it on the node.")
    if not (root or logs or cluster or fix or bundle) and _text_is_piped_in():
        logs = (STDIN,)
    findings: list[Finding] = []
    subjects: list[str] = []
    mendable: list[str] = []
    if root or not (logs or cluster):
        findings, mendable = _examine_node(root, bundle, fix=fix, yes=yes, offer=output == "text")
        subjects.append(str(root or "this machine"))
    if logs:
        findings += examine_logs(_opened(logs))
        subjects += ["standard input" if name == STDIN else name for name in logs]
    if cluster:
        findings += _examine_cluster(kubeconfig, context)
        subjects.append("the cluster")
    if output == "json":
        click.echo(as_json({"findings": findings}))
    else:
        click.echo(
            render(findings, " and ".join(subjects), shutil.get_terminal_size((100, 0)).columns, mendable)
        )
    sys.exit(int(any(each.severity == "error" for each in findings)))


def _check_options(
    root: Path | None, logs: Sequence[str], cluster: bool, of_node: bool, of_cluster: bool
) -> None:
    if of_node and (logs or cluster):
        raise click.UsageError("--fix and --bundle work on a node; drop --log and --cluster.")
    if of_cluster and not cluster:
        raise click.UsageError("--kubeconfig and --context go with --cluster.")
    if cluster and (root or logs):
        raise click.UsageError("--cluster goes alone; drop --root and --log.")
    if root and not (root.is_dir() or root.is_file()):
        raise click.UsageError(f"--root takes a folder or an archive, and {root} is neither.")


def _text_is_piped_in() -> bool:
    try:
        descriptor = sys.stdin.fileno()
    except (AttributeError, OSError, ValueError):
        return False
    if stat.S_ISCHR(os.fstat(descriptor).st_mode):
        return False
    if select.select([descriptor], [], [], STDIN_PATIENCE_S)[0] and sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        return True
    _say("Nothing came on standard input, so this machine is examined. `--log -` waits for a slow pipe.")
    return False


def _opened(logs: Sequence[str]) -> Iterator[tuple[str, IO[bytes]]]:
    for name in dict.fromkeys(logs):
        if name == STDIN and sys.stdin is None:
            raise click.UsageError("standard input is closed.")
        try:
            file = click.open_file(name, "rb")
        except OSError as error:
            raise GpupoolError(f"cannot read {name}: {error.strerror}. Check the path.") from error
        with file:
            yield "stdin" if name == STDIN else name, file


def _examine_node(
    root: Path | None, bundle: Path | None, *, fix: bool, yes: bool, offer: bool
) -> tuple[list[Finding], list[str]]:
    """The findings, and the ids among them that --fix would mend."""
    tree = read_bundle(root) if root and not root.is_dir() else Folder(root or Path("/"))
    probes = {} if root else probe_versions() | probe_kernel_ring(Path("/"))
    files = NodeFiles(tree, probes)
    findings = examine_files(files)
    if bundle:
        write_bundle(files.touched, bundle)
        _say(f"Wrote {bundle}. Known kinds of secrets are masked; look it over before you share it.")
    if not isinstance(tree, Folder):
        return findings, []
    if fix and _mend(tree, plan_edits(files), yes):
        return examine_files(NodeFiles(tree, probes)), []
    has_remedy = offer and not fix and any(each.id in REMEDIES for each in findings)
    return findings, plan_edits(files).mends if has_remedy else []


def _mend(root: Folder, plan: Plan, yes: bool) -> bool:
    """Whether anything was written. It talks on standard error, so that JSON output stays whole."""
    for fault, reason in plan.declined.items():
        _say(f"Not mending {fault}: {reason}.")
    if not plan.edits:
        _say("Nothing to change: no finding has an edit that is safe to make.\n")
        return False
    _say(f"To mend {', '.join(plan.mends)}:\n")
    for line in (line for change in plan.edits.values() for line in change.diff):
        click.secho(printable(line.expandtabs()), fg=_DIFF_COLOURS.get(line[:1]), err=True)
    if not yes and not _agrees():
        _say("Nothing was changed. Answer y, or pass --yes, to write these edits.\n")
        return False
    for change in plan.edits.values():
        backup = apply_edit(root, change)
        _say(f"Wrote {root.here(change.real_path)}. Its old content is in {backup}.")
    _say(f"Nothing was restarted, so the edits are not in force yet. {' '.join(plan.next_steps)}\n")
    return True


def _agrees() -> bool:
    click.echo("\nWrite these edits? [y/N] ", nl=False, err=True)
    answer = sys.stdin.buffer.readline() if sys.stdin else b""
    if not (sys.stdin and sys.stdin.isatty()):
        _say("")
    return answer.strip().lower() in (b"y", b"yes")


def _examine_cluster(kubeconfig: str | None, context: str | None) -> list[Finding]:
    # Imported here: they are slow to load, and a log must be read in little memory.
    import asyncio

    from gpupool.cli.clusters import prefer_sandbox
    from gpupool.doctor.cluster import examine_cluster
    from gpupool.kube.client import ApiClient
    from gpupool.kube.credentials import from_kubeconfig

    async def examine() -> list[Finding]:
        async with ApiClient(await from_kubeconfig(kubeconfig, context)) as api:
            return await examine_cluster(api)

    prefer_sandbox(kubeconfig, context)
    return asyncio.run(examine())


def _say(text: str) -> None:
    click.echo("\n".join(map(printable, text.split("\n"))), err=True)
