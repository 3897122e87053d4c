"""What a pod's own status says of it, which needs no picture of the pool."""

from collections.abc import Iterator

import msgspec

from gpupool.advice.reading.lookups import found
from gpupool.advice.results import Advice, Cause, Verdict
from gpupool.dialects.pod_view import Json, dig
from gpupool.kube.client import ApiClient
from gpupool.kube.gpu_nodes import GPU_NODES, GpuNode
from gpupool.kube.pods import Pod
from gpupool.model import stored
from gpupool.model.enforcement import ElasticState, LinkState
from gpupool.model.grant import Grant
from gpupool.model.sizes import count_of, format_mib

_STARTING = ("ContainerCreating", "PodInitializing")
_KUEUE = "kueue.x-k8s.io/"


async def settled(api: ApiClient, raw: Json, warning: Cause | None) -> Advice | None:
    """None for a pod that waits for a node. `warning` is its latest such event."""
    pod = msgspec.convert(raw, Pod)
    node, metadata = pod.spec.node_name, pod.metadata
    if not (node or pod.finished or metadata.deletion_timestamp):
        return None
    advice = Advice(
        subject=f"Pod/{metadata.name}",
        namespace=metadata.namespace,
        verdict=Verdict.RUNS,
        summary=f"runs on {node}",
        nodes=[node] if node else [],
        causes=list(_kubelet_causes(raw)),
    )
    if pod.status.phase == "Failed":
        advice.verdict, advice.summary = Verdict.BLOCKED, f"has failed{node and f' on {node}'}"
    elif pod.finished or metadata.deletion_timestamp:
        advice.verdict, advice.causes = Verdict.ENDED, []
        advice.summary = "has ended" if pod.finished else "is being deleted"
    elif advice.causes:
        advice.verdict, advice.summary = Verdict.BLOCKED, f"is bound to {node}, and does not run"
    elif pod.status.phase != "Running" and warning:
        advice.verdict, advice.summary = Verdict.BLOCKED, f"is bound to {node}, and has not started"
        advice.causes.append(warning)
    elif pod.status.phase != "Running":
        advice.verdict, advice.summary = Verdict.WAITS, f"is starting on {node}"
    if advice.verdict is not Verdict.ENDED and not pod.finished:
        await _add_cards(api, pod, advice)
    return advice


def gate_cause(raw: Json) -> Cause | None:
    gates = [str(each.get("name")) for each in dig(raw, "spec", "schedulingGates") or ()]
    if not gates:
        return None
    name, step = dig(raw, "metadata", "name"), "Whatever set a gate must remove it"
    if any(each.startswith(_KUEUE) for each in gates):
        look = f"kubectl -n {raw['metadata']['namespace']} describe workloads"
        step = f"Kueue has not admitted it: `{look}` says why"
    return Cause(
        "SchedulingGated", f"no scheduler looks at {name} while it has the gate {', '.join(gates)}. {step}."
    )


def _kubelet_causes(raw: Json) -> Iterator[Cause]:
    status = raw.get("status", {})
    if status.get("reason"):
        yield Cause(status["reason"], status.get("message", ""))
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting, ended = dig(container, "state", "waiting"), dig(container, "state", "terminated")
        if waiting and waiting.get("reason") not in _STARTING:
            words = f"container {container['name']}: {waiting.get('message', 'it waits')}"
            yield Cause(waiting.get("reason", "Waiting"), words)
        elif ended and ended.get("exitCode"):
            words = f"container {container['name']} ended with status {ended['exitCode']}."
            yield Cause(ended.get("reason", "Error"), f"{words} {ended.get('message', '')}".strip())


async def _add_cards(api: ApiClient, pod: Pod, advice: Advice) -> None:
    try:
        grant = pod.grant()
    except stored.UnreadableError as error:
        advice.notes.append(f"Its cards are unknown: {error}.")
        return
    if grant is None:
        advice.notes.append("It has no Grant from gpupool." if pod.asks_for_cards else "It asks for no GPU.")
        return
    if grant.legs:
        await _add_remote_cards(api, pod, grant, advice)
        return
    node = await found(api, f"{GPU_NODES}/{grant.node}", GpuNode)
    advice.summary += f", with {_holdings(grant, node)}"
    if node is None:
        if any(each.elastic for each in grant.containers):
            advice.notes.append(
                "Whether it holds its card now is unknown: that takes the right to get gpunodes."
            )
        return
    for tenant in (each for each in node.status.tenants if each.pod_uid == pod.metadata.uid):
        if tenant.state and (tenant.note or tenant.state != ElasticState.ACTIVE):
            state = f"{tenant.state}: {tenant.note}" if tenant.note else tenant.state
            words = f"container {tenant.container} is elastic, and {state}."
            advice.causes.append(Cause(f"Elastic{tenant.state.capitalize()}", words))
        if tenant.state == ElasticState.WAITING and advice.verdict is Verdict.RUNS:
            advice.verdict = Verdict.WAITS
        if tenant.overrun:
            advice.causes.append(Cause("OverGrant", f"container {tenant.container} {tenant.overrun}"))


async def _add_remote_cards(api: ApiClient, pod: Pod, grant: Grant, advice: Advice) -> None:
    legs = [(leg, await found(api, f"{GPU_NODES}/{leg.node}", GpuNode)) for leg in grant.legs]
    advice.summary += f", with {' and '.join(f'{_holdings(leg, node)} on {leg.node}' for leg, node in legs)}"
    if pod.link_state is LinkState.UNREACHABLE:
        advice.verdict = Verdict.BLOCKED
        words = "its tunnel does not reach them. `gpupool doctor` says what is known of its servers."
        advice.causes.append(Cause("RemoteCardsUnreachable", words))


def _holdings(grant: Grant, node: GpuNode | None) -> str:
    indexes = {card.uuid: card.name for card in (node.status.cards if node else ())}
    parts = []
    for container in grant.containers:
        cards, share = (
            ", ".join(indexes.get(each.uuid, each.uuid) for each in container.cards),
            container.cards[0],
        )
        if share.uuid.startswith("MIG-"):
            parts.append(f"{count_of(len(container.cards), 'MIG instance')} ({cards})")
        elif container.whole:
            parts.append(f"{count_of(len(container.cards), 'whole card')} ({cards})")
        else:
            compute = f" and {share.compute_percent}% compute" if share.compute_percent else ""
            parts.append(f"{format_mib(share.memory_mib)}{compute} of {cards}")
    return "; ".join(parts)
