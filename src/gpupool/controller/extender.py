"""kube-scheduler's extender protocol. Failures go in the `Error` field, which makes it try the pod again."""

from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from gpupool.controller import messages
from gpupool.controller.term import Term
from gpupool.errors import GpupoolError
from gpupool.kube.objects import Metadata, Pod
from gpupool.scheduling.refusal import Refusal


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
            outcome = (await serving_term()).filter(arguments.pod, arguments.node_names)
        except GpupoolError as error:
            return messages.reply({"Error": str(error)})
        if isinstance(outcome, Refusal):
            # One text for all nodes, because kube-scheduler prints each distinct text with a count.
            failed = dict.fromkeys(arguments.node_names, str(outcome).removesuffix("."))
            return messages.reply({"NodeNames": [], "FailedAndUnresolvableNodes": failed})
        return messages.reply({"NodeNames": [outcome.node]})

    async def bind(request: web.Request) -> web.Response:
        arguments = await messages.read(request, _BindArgs)
        subject = Metadata(name=arguments.pod_name, namespace=arguments.pod_namespace, uid=arguments.pod_uid)
        try:
            await (await serving_term()).binder.bind(subject, arguments.node)
        except GpupoolError as error:
            return messages.reply({"Error": str(error)})
        return messages.reply({})

    app = web.Application(client_max_size=messages.MAX_BODY_BYTES)
    app.add_routes([web.post("/filter", filter_nodes), web.post("/bind", bind)])
    return app
