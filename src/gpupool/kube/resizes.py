"""The GpuResize resource: a request for a running share's new size, and its outcome."""

import math
import re
from datetime import datetime
from enum import StrEnum

import msgspec

from gpupool.kube.objects import Object, Part
from gpupool.model.enforcement import WantedSize
from gpupool.model.names import API_VERSION
from gpupool.model.quantity import parse_quantity
from gpupool.model.sizes import MIB

GPU_RESIZES = f"/apis/{API_VERSION}/gpuresizes"
# The CRD has the same pattern.
MEMORY = re.compile(r"^[0-9]{1,12}(\.[0-9]{1,6})?([KMGT]i|[kMGT]|%)$")


def resizes_path(namespace: str) -> str:
    return f"/apis/{API_VERSION}/namespaces/{namespace}/gpuresizes"


class Phase(StrEnum):
    SUCCEEDED = "Succeeded"
    REFUSED = "Refused"


class ResizeSpec(Part, frozen=True, omit_defaults=True):
    pod: str = ""
    pod_uid: str = msgspec.field(default="", name="podUID")
    container: str = ""
    memory: str = ""
    compute: int | None = None

    @property
    def wanted(self) -> WantedSize:
        """Memory that cannot be read becomes 0, which is refused."""
        amount = parse_quantity(self.memory.removesuffix("%")) or 0
        if self.memory.endswith("%"):
            return WantedSize(memory_percent=float(amount), compute_percent=self.compute)
        memory_mib = math.ceil(amount / MIB) if self.memory else None
        return WantedSize(memory_mib=memory_mib, compute_percent=self.compute)


class ResizeStatus(Part, frozen=True):
    phase: str = ""  # a Phase, once there is an outcome
    reason: str = ""
    message: str = ""
    finished_at: datetime | None = None


class GpuResize(Object, frozen=True):
    spec: ResizeSpec = ResizeSpec()
    status: ResizeStatus = ResizeStatus()

    @property
    def path(self) -> str:
        return f"{resizes_path(self.metadata.namespace)}/{self.metadata.name}"
