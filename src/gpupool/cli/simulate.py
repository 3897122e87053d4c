import math
from pathlib import Path
from typing import Any

import click

from gpupool.cli.output import as_json
from gpupool.simulation import display, inputs, outputs, plot
from gpupool.simulation.study import TURNOVERS, Study, conduct

POLICIES = ("priced", "pack", "spread", "best-fit", "fgd")
DEFAULT_POLICIES = ("priced", "best-fit")
FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


class _Positive(click.FloatRange):
    def __init__(self, most: float) -> None:
        super().__init__(0, most, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail(f"{value} is not a number.", param, ctx) if math.isnan(number) else number


@click.command()
@click.option("--nodes", type=FILE, required=True, help="CSV: sn, cpu_milli, memory_mib, gpu, model.")
@click.option(
    "--pods", type=FILE, required=True, help="CSV: name, cpu_milli, memory_mib, num_gpu, gpu_milli, gpu_spec."
)
@click.option(
    "--policy",
    "policies",
    type=click.Choice([*POLICIES, "all"]),
    multiple=True,
    help="Repeat it to compare. Default: priced and best-fit.",
)
@click.option(
    "--cpu-pods",
    type=click.Choice(["gpupool", "kube-scheduler"]),
    default="gpupool",
    help="Who places CPU-only pods: the policy (default), or a model of kube-scheduler.",
)
@click.option("--departures", is_flag=True, help="Pods come and go at creation_time and deletion_time.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="Draw the arrivals at random from --pods.")
@click.option(
    "--load",
    type=_Positive(10),
    help="Draw arrivals that ask for this many times the pool's GPU. Default: 1.3, or 1 with --departures.",
)
@click.option(
    "--turnovers",
    type=_Positive(1000),
    help=f"How many mean lifetimes drawn arrivals with --departures last. Default: {TURNOVERS}.",
)
@click.option(
    "--add-nodes",
    metavar="FILE|COUNTxLIKE",
    multiple=True,
    help="Compare with a pool that also has these: a CSV, or copies of a node or model, as in 10xT4.",
)
@click.option("--placements", type=FILE, help="Write where the first policy put each pod, as CSV.")
@click.option("--arrivals", type=FILE, help="Write the pods in the order replayed, as CSV.")
@click.option("--plot", "svg", type=FILE, help="Write the plot as SVG.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Output format.")
def command(
    nodes: Path,
    pods: Path,
    policies: tuple[str, ...],
    cpu_pods: str,
    departures: bool,
    seed: int | None,
    load: float | None,
    turnovers: float | None,
    add_nodes: tuple[str, ...],
    placements: Path | None,
    arrivals: Path | None,
    svg: Path | None,
    output: str,
) -> None:
    """Replay a trace of pods through the placement code, one at a time, and compare policies.

    priced, pack and spread are gpupool's own. best-fit and fgd are the baselines of the FGD paper.
    """
    if turnovers and not (departures and (seed is not None or load)):
        raise click.UsageError("--turnovers is for drawn arrivals: add --departures, and --load or --seed.")
    if svg and svg.suffix.lower() not in ("", ".svg"):
        raise click.UsageError("--plot writes SVG. Name a file that ends in .svg.")
    wanted = {"--placements": placements, "--arrivals": arrivals, "--plot": svg}
    outputs.require_writable(
        {option: path for option, path in wanted.items() if path}, [nodes, pods, *map(Path, add_nodes)]
    )

    pool = inputs.read_nodes(nodes)
    named = [name for policy in policies for name in (POLICIES if policy == "all" else [policy])]
    study = Study(
        nodes=pool,
        pods=inputs.read_pods(pods, timed=departures),
        policies=tuple(dict.fromkeys(named)) or DEFAULT_POLICIES,
        added_nodes=inputs.nodes_to_add(add_nodes, pool),
        cpu_pods=cpu_pods,
        departures=departures,
        seed=seed,
        load=load,
        turnovers=turnovers or TURNOVERS,
    )
    findings = conduct(study, display.with_progress)

    if placements:
        all_nodes = [*study.nodes, *study.added_nodes]
        outputs.write(placements, outputs.placements_csv(all_nodes, findings.arrivals, findings.spots))
    if arrivals:
        outputs.write(arrivals, outputs.pods_csv(findings.arrivals, timed=departures))
    if svg:
        outputs.write(svg, plot.as_svg(findings.report))
    if output == "json":
        click.echo(as_json(findings.report))
    else:
        display.show(findings.report)
