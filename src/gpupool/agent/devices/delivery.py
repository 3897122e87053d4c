"""What a container needs in order to use its cards: device nodes, and the driver's files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from gpupool.agent.devices import cdi
from gpupool.agent.hardware.driver_files import (
    CONTROL_DEVICES,
    LIBRARY_DIRS,
    MULTIARCH_DIR,
    OPTIONAL_DEVICES,
    PROGRAM_DIRS,
    DriverFiles,
)
from gpupool.agent.hardware.mig_capabilities import capability_nodes
from gpupool.agent.hardware.nvml import CardFacts
from gpupool.agent.settings import AgentSettings, Delivery
from gpupool.errors import GpupoolError
from gpupool.model.names import VISIBLE_DEVICES_VARIABLE
from gpupool.shim import Mount

# As a host has it, and as the GPU Operator installs it.
TOOLKIT_CONFIGS = (
    "/etc/nvidia-container-runtime/config.toml",
    "/usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml",
)
# k3s and RKE2 bring their own containerd, whose version ends in -k3sN, and write its config themselves.
RANCHER_CONFIGS = tuple(
    f"/var/lib/rancher/{name}/agent/etc/containerd/config.toml" for name in ("rke2", "k3s")
)
# The loader searches the first in Debian's and Ubuntu's images, and the second in Red Hat's.
CONTAINER_LIBRARY_DIRS = (MULTIARCH_DIR, "/usr/lib64")
# Each library's soname ends in this number; None where it ends in the driver's version.
LIBRARIES = {
    "libcuda": 1,
    "libnvidia-ml": 1,
    "libnvidia-ptxjitcompiler": 1,
    "libnvidia-nvvm": 4,
    "libnvidia-gpucomp": None,
    "libnvidia-tileiras": None,
    "libnvidia-pkcs11": None,
    "libnvidia-pkcs11-openssl3": None,
    "libnvidia-opencl": 1,
    "libnvidia-allocator": 1,
    "libnvidia-cfg": 1,
    "libnvidia-encode": 1,
    "libnvidia-opticalflow": 1,
    "libnvcuvid": 1,
    "libcudadebugger": 1,
}
# libcuda loads it too, but its name has no driver version.
OLD_CARDS_COMPILER = "libnvidia-nvvm70.so.4"
SOCKETS = ("/run/nvidia-persistenced/socket", "/run/nvidia-fabricmanager/socket")


@dataclass
class Edits:
    variables: dict[str, str] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)
    device_nodes: dict[str, PurePosixPath] = field(default_factory=dict)
    cdi_devices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class DriverDelivery:
    files: DriverFiles
    driver_version: str
    method: Delivery
    state_dir: Path = Path(AgentSettings().state_dir)
    runtime: str = ""  # the Node's containerRuntimeVersion

    @property
    def library_dirs(self) -> tuple[str, ...]:
        """Where the driver's libraries may be inside a container."""
        return tuple(dict.fromkeys([*CONTAINER_LIBRARY_DIRS, self.files.library_dirs[0]]))

    def edits(self, cards: Sequence[CardFacts]) -> Edits:
        # Images bake in "all", so the variable is always set.
        edits = Edits(variables={VISIBLE_DEVICES_VARIABLE: "void"})
        # Nodes in the container's spec survive a cgroup update; those that NVIDIA's hook adds do not.
        for name in (*CONTROL_DEVICES, *OPTIONAL_DEVICES, *(f"nvidia{card.minor}" for card in cards)):
            node = self.files.device_dir / name
            if name not in OPTIONAL_DEVICES or self.files.here(node).exists():
                edits.device_nodes[f"/dev/{name}"] = node
        for instance in filter(None, (card.mig for card in cards)):
            edits.device_nodes |= capability_nodes(self.files, self.state_dir, instance)
        if self.method is Delivery.RUNTIME:
            edits.variables[VISIBLE_DEVICES_VARIABLE] = ",".join(card.uuid for card in cards)
        elif self.method is Delivery.CDI and self._cdi_is_current(cards, edits):
            edits.cdi_devices = [f"{cdi.KIND}={card.uuid}" for card in cards]
        else:
            edits.mounts = list(self._driver_mounts())
            # Triton, and so torch.compile and vLLM, would look in the loader's cache, which nothing updates.
            edits.variables["TRITON_LIBCUDA_PATH"] = CONTAINER_LIBRARY_DIRS[0]
        return edits

    def _cdi_is_current(self, cards: Sequence[CardFacts], edits: Edits) -> bool:
        """A spec from before a card was reshaped lacks its instances, or names nodes that are not theirs."""
        on_node = {
            path for path, source in edits.device_nodes.items() if not source.is_relative_to(self.state_dir)
        }
        listed = cdi.devices(self.files, self.runtime)
        found = (listed.get(card.uuid) for card in cards)
        return all(device and device.is_intact and device.card_nodes <= on_node for device in found)

    def _driver_mounts(self) -> Iterator[Mount]:
        for library, names in _library_names(self.driver_version).items():
            if source := self.files.find(self.files.library_dirs, library):
                for folder in CONTAINER_LIBRARY_DIRS:
                    yield from (Mount(Path(source), f"{folder}/{name}", True) for name in names)
        if source := self.files.find(PROGRAM_DIRS, "nvidia-smi"):
            yield Mount(Path(source), "/usr/bin/nvidia-smi", True)
        for path in SOCKETS:
            if source := self.files.find([""], path):
                yield Mount(Path(source), path, True)


def _library_names(driver_version: str) -> dict[str, list[str]]:
    """With no hook to make links or run ldconfig, each file is mounted under each of its names."""
    names = {OLD_CARDS_COMPILER: [OLD_CARDS_COMPILER]}
    for library, major in LIBRARIES.items():
        versioned = f"{library}.so.{driver_version}"
        names[versioned] = [versioned, *([f"{library}.so.{major}", f"{library}.so"] if major else [])]
    return names


def choose_method(wanted: Delivery, files: DriverFiles, cards: Sequence[CardFacts], runtime: str) -> Delivery:
    """`runtime` is the Node's containerRuntimeVersion."""
    if wanted is Delivery.AUTO:
        if _runtime_reads_cdi(files, runtime) and _cdi_covers(files, cards, runtime):
            return Delivery.CDI
        return Delivery.RUNTIME if _nvidia_runtime_serves_tenants(files) else Delivery.AGENT
    if wanted is Delivery.CDI and not _cdi_covers(files, cards, runtime):
        raise GpupoolError(
            f"driverDelivery is cdi, but no current spec in {' or '.join(cdi.FOLDERS)} has every UUID. "
            "Run `nvidia-ctk cdi generate --output=/run/cdi/nvidia.yaml` on the node."
        )
    return wanted


def _nvidia_runtime_serves_tenants(files: DriverFiles) -> bool:
    """The agent's own pod asks it for the libraries, so their presence proves that it is in use. But the
    agent is privileged, and the runtime can be told to ignore the variable in other containers."""
    if not any(Path(folder, "libnvidia-ml.so.1").exists() for folder in LIBRARY_DIRS):
        return False
    setting = "accept-nvidia-visible-devices-envvar-when-unprivileged"
    return all(_switch(files.here(config), setting) is not False for config in TOOLKIT_CONFIGS)


def _switch(config: Path, name: str) -> bool | None:
    """A boolean that has one name in a TOML file, in whichever table that file's version puts it."""
    text = config.read_text(errors="replace") if config.is_file() else ""
    stated = re.search(rf"^\s*{name}\s*=\s*(true|false)", text, re.MULTILINE)
    return stated[1] == "true" if stated else None


def _runtime_reads_cdi(files: DriverFiles, runtime: str) -> bool:
    """A runtime with CDI off ignores CDI devices without a word. containerd has it on from 2.0."""
    if cdi.newest_spec(runtime) is None:
        return False
    if not runtime.startswith("containerd://"):
        return True
    configs = RANCHER_CONFIGS if "-k3s" in runtime else ("/etc/containerd/config.toml",)
    switches = (_switch(files.here(config), "enable_cdi") for config in configs)
    stated = next((each for each in switches if each is not None), None)
    return not runtime.startswith("containerd://1.") if stated is None else stated


def _cdi_covers(files: DriverFiles, cards: Sequence[CardFacts], runtime: str) -> bool:
    """Reshaping outdates a spec, and must not close the node. Such a card's containers do without CDI."""
    listed = cdi.devices(files, runtime)
    from_mig_mode = any(name.startswith("MIG-") for name in listed)

    def is_covered(card: CardFacts) -> bool:
        if card.mig_enabled or (card.mig_capable and from_mig_mode):
            return True
        device = listed.get(card.uuid)
        return device is not None and device.is_intact and device.card_nodes <= {f"/dev/nvidia{card.minor}"}

    return bool(listed) and all(map(is_covered, cards))
