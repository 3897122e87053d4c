"""Leases: each agent's sign of life, and the leader's."""

from datetime import datetime
from typing import Self

from gpupool.kube.objects import Metadata, Object, Part, selector_of
from gpupool.model import names

AGENT_LEASE_LABELS = names.NAME_LABELS | {names.COMPONENT_LABEL: "agent"}
AGENT_LEASE_SELECTOR = selector_of(AGENT_LEASE_LABELS)


def leases_path(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


class LeaseSpec(Part, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class Lease(Object, frozen=True):
    spec: LeaseSpec = LeaseSpec()

    @classmethod
    def in_place_of_unreadable(cls, metadata: Metadata, _cause: str) -> Self:
        """Held by nobody. The API server takes the year 0, for one."""
        return cls(metadata)
