"""`gpupool import`."""

import sys

import click

from gpupool.importing import Form, import_files, report, to_yaml


@click.command()
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)
@click.option(
    "--as",
    "wanted",
    type=click.Choice([form.value for form in Form]),
    help="Print a GpuPool, or Helm values. Default: a GpuPool for a ClusterPolicy, else values.",
)
@click.option("--key", default="", metavar="NAME", help="Which config of a device plugin's ConfigMap to use.")
def command(files: tuple[str, ...], wanted: str | None, key: str) -> None:
    """Turn another stack's settings into gpupool's, and list each field that is not carried over.

    FILE is a ClusterPolicy, the GPU Operator's Helm values, a time-slicing, MPS or MIG config (bare or
    in a ConfigMap) or OrionX's chart values; - is standard input. The list is in the YAML's comments, and on
    standard error.

    \b
      kubectl get clusterpolicy -o yaml | gpupool import - | kubectl apply -f -
      gpupool import time-slicing.yaml > values.yaml
    """
    outcome = import_files(files, key)
    form = Form(wanted) if wanted else Form.POOL if outcome.has_cluster_policy else Form.VALUES
    if form is Form.POOL and "pool" not in outcome.values:
        raise click.UsageError("these files hold nothing for a GpuPool. Use --as values.")
    click.echo(to_yaml(outcome, form), nl=False)
    # One terminal would show the list twice.
    if not (sys.stdout.isatty() and sys.stderr.isatty()):
        click.echo("\n".join(report(outcome, form)), err=True)
