"""Starts the agent: waits for a working driver, then serves the node."""

import asyncio
import logging
import time
from pathlib import Path

from gpupool.agent.containers.kubelet import Kubelet, kubelet_credentials
from gpupool.agent.devices.delivery import DriverDelivery, choose_method
from gpupool.agent.hardware.driver_files import DriverFiles, find_driver
from gpupool.agent.hardware.machine import Machine
from gpupool.agent.hardware.nvml import Driver, DriverError
from gpupool.agent.mig.manager import strategy_of
from gpupool.agent.node import NodeAgent
from gpupool.agent.reporting import metrics
from gpupool.agent.reporting.checkup import Checkup
from gpupool.agent.reporting.publisher import Node, Publisher, read_node
from gpupool.agent.settings import AgentSettings
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient
from gpupool.kube.credentials import in_cluster
from gpupool.kube.gpu_nodes import GpuNodeStatus
from gpupool.listeners import bounds
from gpupool.listeners.http import listening
from gpupool.service import background, probes, wait_at_most

log = logging.getLogger(__name__)
PORT = 9400
DRIVER_CHECK_S = 5


class Agent:
    def __init__(self, settings: AgentSettings, node_name: str, node_ip: str) -> None:
        self._settings, self._node_name, self._node_ip = settings, node_name, node_ip
        self._node_agent: NodeAgent | None = None
        self._has_no_driver = False

    def is_ready(self) -> bool:
        """A node with no driver counts as ready, so that CPU nodes do not hold up a rollout."""
        return self._node_agent.ready if self._node_agent else self._has_no_driver

    async def serve(self, stopping: asyncio.Event) -> None:
        app = probes(self.is_ready)
        app.add_routes(metrics.routes(lambda: self._node_agent.exporter if self._node_agent else None))
        credentials = in_cluster()
        async with listening(app, None, PORT, bounds.METRICS), ApiClient(credentials) as api:
            node = await read_node(api, self._node_name)
            publisher = Publisher(api, node, self._settings.namespace, time.monotonic)
            checkup = Checkup(Path(self._settings.host_root), publisher.update_findings)
            port = node.status.daemon_endpoints.kubelet_endpoint.port
            async with (
                ApiClient(kubelet_credentials(credentials, self._node_ip, port)) as kubelet_client,
                background(publisher.run(), checkup.run()),
            ):
                if (opened := await self._wait_for_driver(node, publisher, checkup, stopping)) is None:
                    return
                kubelet = Kubelet(kubelet_client, Path(self._settings.kubelet_dir))
                self._node_agent = NodeAgent(self._settings, api, node, kubelet, publisher, *opened)
                async with background(self._follow_driver(node, opened[0], self._node_agent, stopping)):
                    await self._node_agent.run(stopping, checkup)

    async def _wait_for_driver(
        self, node: Node, publisher: Publisher, checkup: Checkup, stopping: asyncio.Event
    ) -> tuple[Machine, DriverDelivery] | None:
        first_files, last_message = None, None
        while True:
            files = self._find_driver()
            self._has_no_driver = files is None
            message = "this node has no NVIDIA driver; waiting for one"
            if first_files and files != first_files:
                return None  # a loaded NVML cannot be replaced, so the kubelet restarts us
            if files:
                first_files = files
                try:
                    opened = await self._open(files, node)
                except GpupoolError as error:
                    message = str(error)
                else:
                    if last_message:
                        checkup.examine_soon()  # what it found of the driver is out of date
                    return opened
            if files or checkup.explains_missing_driver:
                publisher.update(GpuNodeStatus(message=message))
            if message != last_message:
                log.warning("%s", message)
                last_message = message
            if await wait_at_most(stopping, DRIVER_CHECK_S):
                return None

    async def _open(self, files: DriverFiles, node: Node) -> tuple[Machine, DriverDelivery]:
        await asyncio.to_thread(files.create_device_nodes)
        files.link_device_nodes()
        driver = await asyncio.to_thread(Driver, files.here(files.nvml))
        minors = [card.minor for card in await asyncio.to_thread(driver.cards)]
        await asyncio.to_thread(files.create_device_nodes, minors)
        if missing := files.missing_devices(minors):
            raise DriverError(
                f"the node lacks /dev/{missing[0]}. Run `nvidia-smi` and `nvidia-modprobe -u -c=0` there."
            )
        machine = Machine(driver, Path(self._settings.state_dir), self._settings.health, strategy_of(node))
        await machine.refresh()
        if not machine.facts:
            raise DriverError(
                "the driver lists no card that answers. Check `nvidia-smi` and `dmesg` on the node."
            )
        delivery = self._delivery(files, node, machine)
        log.info("driver %s, %d cards, files by %s", driver.version, len(machine.facts), delivery.method)
        return machine, delivery

    async def _follow_driver(
        self, node: Node, machine: Machine, agent: NodeAgent, stopping: asyncio.Event
    ) -> None:
        """CDI specs come and go, and drivers are upgraded, under a running agent."""
        while True:
            await asyncio.sleep(DRIVER_CHECK_S)
            files = agent.allocator.delivery.files
            try:
                if self._find_driver() != files:
                    raise DriverError("the driver's files have changed")
                agent.allocator.delivery = await asyncio.to_thread(self._delivery, files, node, machine)
            except GpupoolError as error:
                log.warning("restarting: %s", error)
                stopping.set()

    def _find_driver(self) -> DriverFiles | None:
        return find_driver(Path(self._settings.host_root), self._settings.driver_root)

    def _delivery(self, files: DriverFiles, node: Node, machine: Machine) -> DriverDelivery:
        runtime = node.status.node_info.container_runtime_version
        method = choose_method(self._settings.driver_delivery, files, list(machine.facts.values()), runtime)
        return DriverDelivery(files, machine.driver.version, method, Path(self._settings.state_dir), runtime)
