"""Figures and names as the pages show them. None is always shown as unknown."""

from datetime import UTC, datetime
from urllib.parse import quote

from gpupool.model.enforcement import ElasticState
from gpupool.model.request import ContainerRequest
from gpupool.model.sizes import format_mib
from gpupool.overview.report import Owner, PendingPod, TenantRow

UNKNOWN = "unknown"
TIB = 1024 * 1024
VERDICT_STYLES = {"runs": "free", "fits": "free", "waits": "waiting", "blocked": "unhealthy"}
# What each of the agent's causes means, and the next step.
CAUSES = {
    "host-process": ("Started on the node itself", "End the process, or run it as a pod."),
    "host-graphics": ("A display server on the node", "Stop it if the node needs no desktop."),
    "docker-container": ("Started with docker run", "Stop the container, or run it as a pod."),
    "other-container": ("A container outside Kubernetes", "Stop the container, or run it as a pod."),
    "privileged-pod": ("A privileged pod sees every card", "Drop privileged, and ask for a card."),
    "pod-variable": ("The pod sets NVIDIA_VISIBLE_DEVICES", "Remove the variable, and ask for a card."),
    "image-variable": (
        "The image sets NVIDIA_VISIBLE_DEVICES",
        "Ask for a card, or set the variable to void.",
    ),
    "pod-device": ("The pod got the device another way", "Ask for the card in resources.limits."),
    "other-plugin": ("Served by another device plugin", "Recreate the pod, so that it gets a Grant."),
    "deleted-pod": ("Its pod has been deleted", "End the process on the node, if it stays."),
}


def size(mib: float | None) -> str:
    if mib is None:
        return UNKNOWN
    if mib >= 2 * TIB:
        return f"{mib / TIB:,.1f} TiB"
    return f"{int(mib) // 1024:,} GiB" if mib >= 100 * 1024 else format_mib(int(mib))


def percent(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return "<1%" if 0 < value < 0.5 else f"{value:,.0f}%"


def number(value: float | None, unit: str = "") -> str:
    return UNKNOWN if value is None else f"{value:,.0f}{unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def cards_worth(cards: float) -> str:
    return f"{cards:,.2f}" if cards < 10 else f"{cards:,.1f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    for unit_s, name in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * unit_s:
            return f"{seconds // unit_s:.0f} {name}"
    return f"{max(seconds, 0):.0f} s"


def age(timestamp: str | None) -> str:
    return duration(
        (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds() if timestamp else None
    )


def ask(request: ContainerRequest) -> str:
    if request.mig_profile:
        return counted(request.gpus, f"{request.mig_profile} MIG instance")
    if request.whole:
        return counted(request.gpus, "whole card")
    memory_percent = request.memory_percent or request.implied_memory_percent or 100
    text = size(request.memory_mib) if request.memory_mib is not None else f"{memory_percent:.4g}% of memory"
    if request.compute_percent is not None:
        text += f", {request.compute_percent}% compute"
    return text if request.gpus == 1 else f"{text} on each of {request.gpus} cards"


def standing(tenant: TenantRow) -> str:
    """The last line of an elastic tenant's tip."""
    return f"\nElastic: {tenant.state or UNKNOWN}" if tenant.elastic else ""


def elastic_style(state: str | None) -> str:
    """A state is an agent's word, and may be one that this release has no colour for."""
    return state if state and state in tuple(ElasticState) else UNKNOWN


def namespace_path(name: str) -> str:
    return f"/namespaces/{quote(name, safe='')}"


def node_path(name: str) -> str:
    return f"/nodes/{quote(name, safe='')}"


def why_path(pod: PendingPod) -> str:
    return f"/pending/{quote(pod.namespace, safe='')}/{quote(pod.pod, safe='')}"


def workload_path(namespace: str, owner: Owner) -> str:
    return "/workloads/" + "/".join(quote(part, safe="") for part in (namespace, owner.kind, owner.name))
