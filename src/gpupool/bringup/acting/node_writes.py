"""Writes a verdict: labels and the record on the Node, the stage on its GpuNode, and an event."""

from functools import partial

import msgspec

from gpupool.bringup.acting.attempts import Attempts
from gpupool.bringup.acting.chart_spec import changes
from gpupool.bringup.acting.status import node_status
from gpupool.bringup.planning.verdict import Verdict
from gpupool.bringup.state import objects
from gpupool.bringup.state.objects import Manifest, owned_by
from gpupool.bringup.state.watches import Watches
from gpupool.kube.client import ApiClient
from gpupool.kube.events import EventRecorder
from gpupool.kube.gpu_nodes import GPU_NODES
from gpupool.kube.nodes import NODES
from gpupool.model import names, stored
from gpupool.model.pool_names import RECORD_ANNOTATION, Stage

ENDS = {
    Stage.READY: ("GpuNodeReady", "the node takes GPU pods"),
    Stage.NO_GPU: ("GpuCardsGone", "no NVIDIA card is on the node's PCI bus, so its GpuNode is deleted"),
}


def node_patch(verdict: Verdict) -> Manifest | None:
    """Fails if the Node has changed since it was judged, as under another controller."""
    view = verdict.view
    if verdict.labels == view.labels and verdict.record == view.record:
        return None
    return {
        "metadata": {
            "resourceVersion": view.node.metadata.resource_version,
            "labels": changes(view.labels, verdict.labels),
            "annotations": {RECORD_ANNOTATION: stored.encode(verdict.record)},
        }
    }


def gpu_node_status(verdict: Verdict, now: int) -> Manifest | None:
    """A node that failed its probe gets a GpuNode only if it is known to have a card."""
    return node_status(verdict, now) if verdict.has_cards or verdict.view.gpu_node else None


class NodeWriter:
    def __init__(self, api: ApiClient, events: EventRecorder, watches: Watches, attempts: Attempts) -> None:
        self._api, self._events, self._watches, self._attempts = api, events, watches, attempts
        # Of nodes with no GpuNode to say that their failure has been announced.
        self._announced: set[str] = set()

    async def write(self, verdict: Verdict, patch: Manifest | None, status: Manifest | None) -> None:
        name, make = verdict.view.name, self._attempts.make
        if patch and not await make(f"Node {name}", partial(self._patch_node, name, patch)):
            return
        if (
            status
            and await make(f"GpuNode {name}", partial(self._report, verdict, status))
            and _is_news(verdict)
        ):
            self._announce(verdict)

    def announce_failed_probes(self, verdicts: list[Verdict]) -> None:
        failed = {each.view.name: each for each in verdicts if each.standing.failed and not each.has_cards}
        for name in failed.keys() - self._announced:
            self._announce(failed[name])
        probing = {each.view.name for each in verdicts if each.stage is Stage.DISCOVERY}
        self._announced = (self._announced & probing) | failed.keys()

    async def _patch_node(self, name: str, patch: Manifest) -> None:
        """The next pass must see this write, or it could start one upgrade too many."""
        answer = await self._api.patch(f"{NODES}/{name}", patch)
        self._watches.nodes.note(msgspec.json.decode(answer, type=objects.Node))

    async def _report(self, verdict: Verdict, status: Manifest) -> None:
        view = verdict.view
        path = f"{GPU_NODES}/{view.name}"
        if view.gpu_node is None:
            metadata = {"name": view.name, "ownerReferences": owned_by("Node", view.node.metadata)}
            status = status | {"ready": False, "message": "its agent has not reported yet"}
            body = {
                "apiVersion": names.API_VERSION,
                "kind": "GpuNode",
                "metadata": metadata,
                "status": status,
            }
            await self._api.create(GPU_NODES, body)
        elif verdict.stage is Stage.NO_GPU:
            await self._api.delete(path)
        else:
            unchanged = {"resourceVersion": view.gpu_node.metadata.resource_version}
            answer = await self._api.patch(path, {"metadata": unchanged, "status": status})
            self._watches.gpu_nodes.note(msgspec.json.decode(answer, type=objects.GpuNode))

    def _announce(self, verdict: Verdict) -> None:
        standing, stage = verdict.standing, verdict.stage
        warning = standing.failed or stage is Stage.NO_GPU
        reason = f"Gpu{stage}{'Failed' if standing.failed else ''}"
        reason, message = ENDS.get(stage, (reason, standing.message or standing.reason))
        self._events.record("Node", verdict.view.node.metadata, reason, message, warning=warning)


def _is_news(verdict: Verdict) -> bool:
    report = verdict.view.report
    reason = next((each.reason for each in report.conditions if each.type == "Ready"), "")
    is_new_step = reason != verdict.standing.reason and (
        verdict.standing.failed or verdict.stage is Stage.UPGRADE
    )
    return report.stage != verdict.stage or is_new_step
