import asyncio
from datetime import UTC, datetime

import click

from gpupool.cli.cordon import card_arguments, mark, on_cards
from gpupool.cli.durations import Duration
from gpupool.errors import GpupoolError
from gpupool.kube.card_names import NamedCard
from gpupool.kube.client import ApiClient
from gpupool.kube.draining import Drain, DrainOptions, use_without_grant
from gpupool.overview.cluster import agent_leases
from gpupool.overview.join import live_agents
from gpupool.printable import printable


@click.command()
@click.option("--force", is_flag=True, help="Also evict pods that no controller would create again.")
@click.option(
    "--grace-period",
    type=click.IntRange(-1, 2**31),
    default=-1,
    metavar="SECONDS",
    help="For each pod to end.  [default: the pod's own]",
)
@click.option("--timeout", "timeout_s", type=Duration(), default="0", help="Such as 5m.  [default: none]")
@card_arguments
def command(
    words: tuple[str, ...],
    force: bool,
    grace_period: int,
    timeout_s: float,
    dry_run: bool,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Cordon cards, evict their tenants, and wait until they are empty.

    \b
      gpupool drain node1 0 --timeout 10m
      gpupool drain GPU-0a1b2c3d --dry-run

    Disruption budgets are honoured, and a gang goes whole. The node's other cards carry on.
    The exit status is 1 unless the cards are known to be empty. `gpupool uncordon` opens them again.
    """
    options = DrainOptions(force, dry_run, grace_period if grace_period >= 0 else None)

    async def work(api: ApiClient, cards: list[NamedCard]) -> None:
        await mark(api, cards, cordoned=True, dry_run=dry_run)
        drain = Drain(api, cards, options, _say)
        try:
            async with asyncio.timeout(timeout_s or None):
                await drain.run()
        except TimeoutError:
            waiting = ", ".join(drain.remaining) or "the cards to stay empty"
            message = f"NotDrained: after {timeout_s:g} s, still waiting for {waiting}. The cordon stays."
            raise GpupoolError(printable(f"{message} Run this again to go on.")) from None
        await _sum_up(api, drain, dry_run)

    on_cards(work, words, kubeconfig, context)


async def _sum_up(api: ApiClient, drain: Drain, dry_run: bool) -> None:
    problems, leases = [], await agent_leases(api)
    alive = None if leases is None else live_agents(leases, datetime.now(UTC))
    for named, card in await drain.reported():
        users = ", ".join(use_without_grant(card)) if card else ""
        if card is None or (alive is not None and named.node not in alive):
            problems.append(
                f"UseUnknown: {named} has no agent's report, so use without a Grant cannot be ruled out. "
                "Run nvidia-smi on the node."
            )
        elif card.has_outside_user:
            problems.append(f"UnaccountedUse: {named} is used without a Grant by {users}. End that yourself.")
        elif not dry_run:
            _say(f"{named} drained{f', but for {users}' if users else ''}")
    if problems:
        raise GpupoolError("\n".join(map(printable, problems)))


def _say(line: str) -> None:
    click.echo(printable(line))
