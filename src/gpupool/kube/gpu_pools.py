"""The GpuPool resource: the cluster's policy for its nodes, and how far they have come."""

from typing import Any

import msgspec

from gpupool.kube.objects import Object, Part
from gpupool.model import names

GPU_POOLS = f"/apis/{names.API_VERSION}/gpupools"


class TimedCondition(Part, frozen=True):
    type: str
    status: str = "Unknown"
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""


class GpuPoolStatus(Part, frozen=True):
    observed_generation: int = 0
    state: str = ""
    message: str = ""
    nodes: int = 0
    ready_nodes: int = 0
    failed_nodes: int = 0
    outdated_nodes: int = 0
    conditions: tuple[TimedCondition, ...] = ()


class GpuPool(Object, frozen=True):
    # As written: the chart's values fill in a field that is left out, but not one set to its default.
    spec: dict[str, Any] = msgspec.field(default_factory=dict)
    status: GpuPoolStatus = GpuPoolStatus()
