import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from http import HTTPStatus

import click

from gpupool.cli.clusters import F, kubeconfig_options, prefer_sandbox
from gpupool.errors import GpupoolError
from gpupool.kube.card_names import UUID_PREFIX, NamedCard, find_cards
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.cordons import set_cordon
from gpupool.kube.credentials import from_kubeconfig
from gpupool.printable import printable


def _words(_context: click.Context, _argument: click.Parameter, words: tuple[str, ...]) -> tuple[str, ...]:
    if len(words) == 1 and not words[0].startswith(UUID_PREFIX):
        raise click.UsageError("name a card after the node, by index or UUID. kubectl handles whole nodes.")
    return words


def card_arguments(command: F) -> F:
    dry_run = click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
    words = click.argument("words", nargs=-1, required=True, metavar="[NODE] CARD...", callback=_words)
    return words(dry_run(kubeconfig_options(command)))


def on_cards(
    work: Callable[[ApiClient, list[NamedCard]], Awaitable[None]],
    words: Sequence[str],
    kubeconfig: str | None,
    context: str | None,
) -> None:
    prefer_sandbox(kubeconfig, context)

    async def run() -> None:
        async with ApiClient(await from_kubeconfig(kubeconfig, context)) as api:
            await work(api, await find_cards(api, words))

    try:
        asyncio.run(run())
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            raise GpupoolError(f"Forbidden: {error}. Ask a cluster administrator.") from error
        raise


async def mark(api: ApiClient, cards: Sequence[NamedCard], *, cordoned: bool, dry_run: bool) -> None:
    done = "cordoned" if cordoned else "uncordoned"
    for node in dict.fromkeys(card.node for card in cards):
        own = [card for card in cards if card.node == node]
        before = await set_cordon(api, node, [] if dry_run else [c.uuid for c in own], cordoned=cordoned)
        for card in own:
            already = "already " if (card.uuid in before) == cordoned else ""
            click.echo(printable(f"{card} {already}{done}{' (dry run)' if dry_run else ''}"))


@click.command()
@card_arguments
def command(words: tuple[str, ...], dry_run: bool, kubeconfig: str | None, context: str | None) -> None:
    """Close cards to new pods. Their tenants, and the node's other cards, carry on.

    \b
      gpupool cordon node1 0 1
      gpupool cordon GPU-0a1b2c3d

    A card is its index on the node, or its UUID or the start of that, which needs no node.
    """
    on_cards(partial(mark, cordoned=True, dry_run=dry_run), words, kubeconfig, context)
