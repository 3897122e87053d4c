"""One node: a machine with a simulated driver, containerd, a kubelet and kube-proxy."""

import shlex
import sys
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpupool.sandbox.cluster import network, node_config
from gpupool.sandbox.cluster.api import Api
from gpupool.sandbox.cluster.control_plane import CONFIG, boot_machine
from gpupool.sandbox.cluster.pki import Authority
from gpupool.sandbox.cluster.waiting import NotYetError
from gpupool.sandbox.host import python_module
from gpupool.sandbox.images.catalogue import WORKLOAD_IMAGE
from gpupool.sandbox.isolation.machine import Machine
from gpupool.sandbox.plan import Plan
from gpupool.sandbox.stand_ins import hardware, kernel
from gpupool.sandbox.stand_ins.images import OS_RELEASE
from gpupool.sandbox.supply.binaries import Binaries
from gpupool.simulated_driver import DRIVER_VERSION, OLD_DRIVER_VERSION, install_driver, parse_cards
from gpupool.simulated_driver.cards import InstalledCard, install_cards
from gpupool.simulated_driver.connection import SOCKET, is_running


@dataclass(frozen=True)
class Node:
    machine: Machine
    number: int
    gpus: str | None  # as `--gpus` has it; None for a node with no card
    bare: bool = False

    @property
    def name(self) -> str:
        return self.machine.name

    @property
    def driver_root(self) -> Path:
        """On the host. A bare node's is no part of its own files."""
        return self.machine.folder / "kernel" if self.bare else self.machine.files

    def boot(self, binaries: Binaries, authority: Authority, cgroups: Mapping[str, Path], plan: Plan) -> None:
        config = self.machine.files / CONFIG.lstrip("/")
        subject = f"CN=system:node:{self.name},O=system:nodes"
        authority.issue(config, "kubelet", subject, [network.node_address(self.number), self.name])
        authority.issue(config, "kube-proxy", "CN=system:kube-proxy")
        for path, content in node_config.node_files(self.number, plan.quick_restarts).items():
            self.machine.write_file(path, content)
        self.machine.write_file("/etc/machine-id", uuid.uuid4().hex + "\n")
        cards = install_cards(parse_cards(self.gpus or "none"), self.name)
        mounts = hardware.lay_out(self.driver_root, cards)
        if self.bare:
            self.machine.write_file("/etc/os-release", OS_RELEASE)
            mounts[kernel.ON_NODE] = self.driver_root
        elif cards:
            self._install_driver(cards, plan)
            mounts[str(SOCKET.parent)] = self.driver_root / SOCKET.parent
        boot_machine(self.machine, binaries, authority, cgroups, mounts)
        self.machine.run("ldconfig; mkdir /run/cdi; touch /dev/log", "index the libraries")
        if self.gpus:
            root = str(self.driver_root)
            loader = [*python_module("stand_ins.kernel"), root, self.name, self.gpus]
            daemon = [sys.executable, "-P", "-m", "gpupool.simulated_driver", "--root", root]
            self.machine.start({"simulated-driver": loader if self.bare else daemon}, "guest")

    def _install_driver(self, cards: Sequence[InstalledCard], plan: Plan) -> None:
        version = OLD_DRIVER_VERSION if self.name in plan.old_driver else DRIVER_VERSION
        install_driver(
            self.driver_root,
            [card.model for card in cards],
            machine=self.name,
            device_nodes=True,
            nvidia_smi=Path(plan.nvidia_smi) if plan.nvidia_smi else None,
            cgroup_memory_limits=self.name in plan.driver_memory_limits,
            driver_version=version,
        )
        hardware.show_module(self.driver_root, cards, version)

    def start_runtime(self, images: Sequence[str]) -> None:
        """Also pulls the images and tries one, while the API server is still starting."""
        pull = f"ctr -n k8s.io images pull --hosts-dir {node_config.MIRRORS}"
        steps = [
            "until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done",
            *(f"{pull} {shlex.quote(image)} > /dev/null" for image in images),
            f"ctr -n k8s.io run --rm --null-io {WORKLOAD_IMAGE} trial true",
        ]
        self.machine.start({"containerd": ["containerd"], "first-container": ["sh", "-ec", "\n".join(steps)]})

    def start_kubelet(self) -> None:
        self.machine.start(
            {"kubelet": node_config.kubelet_command(self.number), "kube-proxy": node_config.KUBE_PROXY}
        )

    def restart_kubelet(self) -> None:
        self.machine.stop("kubelet")
        self.machine.start({"kubelet": node_config.kubelet_command(self.number)})

    def check_kubelet(self, api: Api) -> None:
        api.request("GET", f"/api/v1/nodes/{self.name}/proxy/healthz")

    def check_ready(self, api: Api) -> None:
        if "first-container" not in self.machine.ended_services():
            raise NotYetError("its images are still being pulled")
        if self.bare and not (self.driver_root / kernel.SOCKET_NAME).exists():
            raise NotYetError("its simulated kernel has not started")
        if self.gpus and not self.bare and not is_running(self.driver_root):
            raise NotYetError("its simulated driver has not started")
        node = api.get(f"/api/v1/nodes/{self.name}")
        for condition in node["status"].get("conditions", ()):
            if condition["type"] == "Ready" and condition["status"] != "True":
                raise NotYetError(condition.get("message", "it is not Ready"))
        if taints := node["spec"].get("taints"):
            raise NotYetError(f"it has the taint {taints[0]['key']}")
