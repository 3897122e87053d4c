"""kube-scheduler's extender protocol. Failures go in the `Error` field, which makes it try the pod again."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from gpupool.controller import messages, metrics
from gpupool.controller.term import Term
from gpupool.errors import GpupoolError
from gpupool.kube.objects import Metadata
from gpupool.kube.pods import Pod
from gpupool.listeners import bounds
from gpupool.scheduling.refusals.refusal import Refusal

MAX_SCORE = 10
# kube-scheduler decodes a refusal's text once for each node that has it. Past this many, one node has it.
MAX_NODES_REFUSED_EACH = 50


class _FilterArgs(msgspec.Struct, rename="pascal"):
    pod: Pod
    node_names: list[str]


class _BindArgs(msgspec.Struct, rename="pascal"):
    pod_name: str
    pod_namespace: str
    pod_uid: str = msgspec.field(name="PodUID")
    node: str


def extender_app(serving_term: Callable[[], Awaitable[Term]]) -> web.Application:
    async def filter_nodes(request: web.Request) -> web.Response:
        arguments = await messages.read(request, _FilterArgs)
        if not arguments.pod.asks_for_cards:
            return messages.reply({"NodeNames": arguments.node_names})
        try:
            term = await serving_term()
            with metrics.PLACEMENT.time():
                outcome = term.filter(arguments.pod, arguments.node_names)
        except GpupoolError as error:
            return messages.reply({"Error": str(error)})
        if isinstance(outcome, Refusal):
            metrics.REFUSALS.labels(outcome.code).inc()
            if pause_s := term.waiting.pause_s(arguments.pod):
                await asyncio.sleep(pause_s)
            failed = _failed_nodes(arguments.node_names, outcome)
            return messages.reply({"NodeNames": [], "FailedAndUnresolvableNodes": failed})
        return messages.reply({"NodeNames": outcome})

    async def prioritize(request: web.Request) -> web.Response:
        """Pods that ask for no card come here too, so it never waits for a term."""
        arguments = await messages.read(request, _FilterArgs)
        try:
            async with asyncio.timeout(0):
                term = await serving_term()
        except (TimeoutError, GpupoolError):
            return messages.reply([])
        # Each score down takes twice as many ranks, so the best stand apart however many nodes there are.
        ranks = term.rank(arguments.pod, arguments.node_names).items()
        return messages.reply(
            [{"Host": node, "Score": max(MAX_SCORE - rank.bit_length(), 0)} for node, rank in ranks]
        )

    async def bind(request: web.Request) -> web.Response:
        arguments = await messages.read(request, _BindArgs)
        subject = Metadata(name=arguments.pod_name, namespace=arguments.pod_namespace, uid=arguments.pod_uid)
        try:
            await (await serving_term()).binder.bind(subject, arguments.node)
        except GpupoolError as error:
            return messages.reply({"Error": str(error)})
        return messages.reply({})

    app = web.Application(client_max_size=bounds.EXTENDER.body_bytes)
    app.add_routes(
        [web.post("/filter", filter_nodes), web.post("/prioritize", prioritize), web.post("/bind", bind)]
    )
    return app


def _failed_nodes(nodes: list[str], refusal: Refusal) -> dict[str, str]:
    """kube-scheduler prints each distinct text after a count of the nodes that have it."""
    text = str(refusal).removesuffix(".")
    if len(nodes) <= MAX_NODES_REFUSED_EACH:
        return dict.fromkeys(nodes, text)
    return {nodes[0]: f"{text} (as on every other node that passed)"}
