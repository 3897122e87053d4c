"""The GpuNode resource: a node's cards and tenants, written by its agent."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, Self

import msgspec

from gpupool.kube.objects import Metadata, Object, Part
from gpupool.kube.pods import Condition
from gpupool.model import names
from gpupool.model.card import Card
from gpupool.model.enforcement import TenantState
from gpupool.model.finding import Finding

GPU_NODES = f"/apis/{names.API_VERSION}/gpunodes"
NOT_INSTALLED = "gpupool is not installed in this cluster: it has no GpuNode resource"
_FIRST_TENANT_FIELDS = ("podUID", "container", "layer", "overrun")


class GpuNodeStatus(Part, frozen=True):
    ready: bool = False
    message: str = ""
    # Another stack has the node. It is not ready, yet the report is current while the agent's Lease is.
    observed: bool | msgspec.UnsetType = msgspec.UNSET
    agent_version: str = ""
    driver_version: str = ""
    driver_delivery: str = ""
    card_count: int = 0
    healthy_card_count: int = 0
    models: str = ""
    cards: tuple[Card, ...] = ()
    tenants: tuple[TenantState, ...] = ()
    # None until the agent has examined the node.
    findings: tuple[Finding, ...] | None = None


class GpuNode(Object, frozen=True):
    status: GpuNodeStatus = GpuNodeStatus()

    @classmethod
    def in_place_of_unreadable(cls, metadata: Metadata, cause: str) -> Self:
        """With no cards, so that one node's agent closes only that node."""
        message = f"this release cannot read its report: {cause}. Run the same release on the node."
        return cls(metadata, msgspec.structs.replace(cls().status, message=message))


class StagedStatus(GpuNodeStatus, frozen=True):
    """With the part that the GpuPool's reconciler writes."""

    stage: str = ""
    stage_message: str = ""
    conditions: tuple[Condition, ...] = ()

    @property
    def has_failed(self) -> bool:
        return any(each.status == "False" for each in self.conditions if each.type != "Ready")


class StagedGpuNode(GpuNode, frozen=True):
    status: StagedStatus = StagedStatus()


def in_each_definition(status: GpuNodeStatus) -> Iterator[GpuNodeStatus | dict[str, Any]]:
    """As it is, and then with only the fields of each older definition, which Helm leaves in place."""
    yield status
    fields: dict[str, Any] = msgspec.to_builtins(status)
    fields.pop("observed", None)
    for card in fields["cards"]:
        card.pop("guests", None)
        card.pop("exclusive", None)
    # Without those fields they would pass for plain cards that take pods.
    fields["cards"] = [card for card in fields["cards"] if "mig" not in card and "reshaping" not in card]
    for card in fields["cards"]:
        del card["cordoned"]
    fields["tenants"] = [{key: each[key] for key in _FIRST_TENANT_FIELDS} for each in fields["tenants"]]
    yield deepcopy(fields)
    del fields["agentVersion"], fields["findings"]
    for card in fields["cards"]:
        del card["outsiders"], card["links"]
    yield fields
