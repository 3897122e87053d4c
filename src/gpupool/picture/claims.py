"""Reads a pod's Request and its Claim."""

import sys
from functools import lru_cache

from gpupool.kube.objects import NO_ENTRIES
from gpupool.kube.pods import Pod
from gpupool.model import stored
from gpupool.model.names import REQUEST_ANNOTATION
from gpupool.model.request import Request
from gpupool.scheduling.claim import Claim

SYSTEM_CRITICAL_PRIORITY = 2_000_000_000


def request_of(pod: Pod) -> Request:
    """Raises KeyError or UnreadableError."""
    return _decode_request(pod.metadata.annotations[REQUEST_ANNOTATION])


def claim_of(pod: Pod, request: Request, *, cpu_only_victim: bool = False) -> Claim:
    metadata, group = pod.metadata, pod.group
    namespace = sys.intern(metadata.namespace)
    # Every pod with a card can be evicted, or its owner could keep borrowed cards by what it writes.
    evictable = pod.asks_for_cards or (bool(group or cpu_only_victim) and not _belongs_to_its_node(pod))
    return Claim(
        uid=metadata.uid,
        namespace=namespace,
        name=metadata.name,
        request=request,
        host=pod.host,
        priority=pod.spec.priority,
        created=metadata.creation_timestamp or "",
        gang=(namespace, group) if group and evictable else None,
        labels=_shared(tuple(metadata.labels.items())) if evictable else NO_ENTRIES,
        grace_s=pod.spec.termination_grace_period_seconds,
        health=pod.health,
        may_preempt=pod.spec.preemption_policy != "Never",
        evictable=evictable,
        tolerations=pod.spec.tolerations if request.tunnelled else (),
    )


def _belongs_to_its_node(pod: Pod) -> bool:
    owner = pod.metadata.controller
    return pod.spec.priority >= SYSTEM_CRITICAL_PRIORITY or bool(
        owner and owner.kind in ("DaemonSet", "Node")
    )


@lru_cache(maxsize=1024)
def _decode_request(text: str) -> Request:
    return stored.decode(text, Request)


@lru_cache(maxsize=1024)
def _shared(labels: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """One copy for all the replicas of a workload."""
    return dict(labels)
