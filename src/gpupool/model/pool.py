"""The spec of the cluster's one GpuPool. The chart's files/pool-schema.yaml describes each field."""

import math
from typing import Literal

import msgspec

POOL_NAME = "default"


class _Part(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    pass


class Variable(_Part, frozen=True, kw_only=True):
    name: str
    value: str = ""


class Operand(_Part, frozen=True, kw_only=True):
    """What the driver and the toolkit have in common."""

    enabled: bool = True
    repository: str = ""
    image: str = ""
    version: str = ""
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    resources: dict[str, dict[str, int | str]] = {}
    host_network: bool = False


class Licensing(_Part, frozen=True, kw_only=True):
    secret_name: str = ""
    config_map_name: str = ""
    nls_enabled: bool = True


class DriverSpec(Operand, frozen=True, kw_only=True):
    repository: str = "nvcr.io/nvidia"
    image: str = "driver"
    version: str = "595.91.07"
    args: tuple[str, ...] = ()
    node_selector: dict[str, str] = {}
    kernel_module_type: str = "auto"
    use_precompiled: bool = False
    use_driver_toolkit: bool = True
    driver_toolkit_image: str = ""
    repo_config: str = ""
    cert_config: str = ""
    kernel_module_config: str = ""
    virtual_topology_config: str = ""
    licensing: Licensing = Licensing()
    secret_env: str = ""
    startup_timeout_seconds: int = 1200


class ToolkitSpec(Operand, frozen=True, kw_only=True):
    repository: str = "nvcr.io/nvidia/k8s"
    image: str = "container-toolkit"
    version: str = "v1.20.0"
    with_host_driver: bool = False
    install_dir: str = "/usr/local/nvidia"


class DrainSpec(_Part, frozen=True, kw_only=True):
    force: bool = False
    timeout_seconds: int = 300


class CompletionSpec(_Part, frozen=True, kw_only=True):
    pod_selector: str = ""
    timeout_seconds: int = 0


class UpgradeSpec(_Part, frozen=True, kw_only=True):
    automatic: bool = True
    max_parallel: int = 1
    max_unavailable: int | str = "25%"
    drain: DrainSpec = DrainSpec()
    wait_for_completion: CompletionSpec = CompletionSpec()

    def unavailable_bound(self, node_count: int) -> int:
        if isinstance(self.max_unavailable, int):
            return self.max_unavailable
        return math.ceil(node_count * int(self.max_unavailable.rstrip("%")) / 100)


class MigSpec(_Part, frozen=True, kw_only=True):
    strategy: Literal["none", "single", "mixed"] = "single"


class ValidationSpec(_Part, frozen=True, kw_only=True):
    enabled: bool = True
    timeout_seconds: int = 300


class DaemonSetsSpec(_Part, frozen=True, kw_only=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    # None tolerates every taint.
    tolerations: tuple[dict[str, int | str], ...] | None = None
    priority_class_name: str = "system-node-critical"


class PoolSpec(_Part, frozen=True, kw_only=True):
    driver: DriverSpec = DriverSpec()
    toolkit: ToolkitSpec = ToolkitSpec()
    upgrade: UpgradeSpec = UpgradeSpec()
    mig: MigSpec = MigSpec()
    validation: ValidationSpec = ValidationSpec()
    daemonsets: DaemonSetsSpec = DaemonSetsSpec()
