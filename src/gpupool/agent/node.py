"""The agent on a node whose driver works: advertises its cards, and reports on them."""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import UNSET

from gpupool.agent.accounting.guests import Guests
from gpupool.agent.accounting.occupancy import Occupancy
from gpupool.agent.accounting.usage import Look
from gpupool.agent.containers.kubelet import Kubelet
from gpupool.agent.containers.pods import NodePods
from gpupool.agent.containers.selinux import label_tenant_mounts
from gpupool.agent.containers.shims import Shims
from gpupool.agent.containers.tenants import TenantStore
from gpupool.agent.device_plugin.allocator import Allocator
from gpupool.agent.device_plugin.custody import Custody
from gpupool.agent.device_plugin.plugin import DevicePlugin
from gpupool.agent.device_plugin.plugins import DevicePlugins
from gpupool.agent.device_plugin.predecessors import Predecessors
from gpupool.agent.devices.access import DeviceAccess, Running, running_containers
from gpupool.agent.devices.delivery import DriverDelivery
from gpupool.agent.elastic.node_turns import NodeTurns
from gpupool.agent.enforcer import Enforcer
from gpupool.agent.hardware.inventory import Inventory
from gpupool.agent.hardware.labels import node_labels
from gpupool.agent.hardware.machine import Machine
from gpupool.agent.hardware.mig_labels import mig_labels
from gpupool.agent.hardware.topology import pci_attribute
from gpupool.agent.mig.manager import MigManager
from gpupool.agent.mig.vacancy import Vacancy
from gpupool.agent.reporting.checkup import Checkup
from gpupool.agent.reporting.metrics import Exporter
from gpupool.agent.reporting.notices import Notices
from gpupool.agent.reporting.publisher import Node, Publisher
from gpupool.agent.resizes import Resizes
from gpupool.agent.settings import AgentSettings
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.events import EventRecorder
from gpupool.kube.gpu_nodes import GpuNodeStatus
from gpupool.model.card import Card
from gpupool.model.enforcement import TenantState
from gpupool.service import background, wait_at_most

log = logging.getLogger(__name__)
# A look is most of what the agent costs, so while nothing is amiss or changing, every other one is left out.
LOOK_S = 1
# After the node is closed, pods that were already bound to it have this long to be admitted.
DRAIN_S = 2
MACHINE_NAME = Path("/sys/class/dmi/id/product_name")


class NodeAgent:
    def __init__(
        self,
        settings: AgentSettings,
        api: ApiClient,
        node: Node,
        kubelet: Kubelet,
        publisher: Publisher,
        machine: Machine,
        delivery: DriverDelivery,
    ) -> None:
        self._kubelet, self._publisher, self._machine = kubelet, publisher, machine
        state_dir = Path(settings.state_dir)
        label_tenant_mounts(state_dir, Path(settings.host_root))
        tenants = TenantStore(state_dir)
        self._events = EventRecorder(api, "gpupool-agent")
        self._look_again = asyncio.Event()
        self._pods = NodePods(api, node.metadata.name, self._look_again.set)
        self._notices = Notices(self._events, node.metadata, self._pods)
        self._guests = Guests(self._pods, kubelet, settings.dialects, state_dir)
        self._custody = Custody(settings, kubelet, self._pods, self._guests)
        self._occupancy = Occupancy(
            self._pods, kubelet, machine, tenants, self._guests, Path(settings.host_root)
        )
        self.exporter = Exporter(node.metadata.name, machine, tenants)
        self._shims = Shims(state_dir, tenants)
        self._enforcer = Enforcer(settings, machine, tenants, self._pods.with_cards)
        self._turns = NodeTurns(settings, machine, tenants, self._pods, self._events, self._look_again.set)
        self._predecessors = Predecessors(
            machine,
            tenants,
            self._pods.with_cards,
            lambda: self._turns.arbiter.standings,
            self._look_again.set,
        )
        self._resizes = Resizes(machine, tenants, self._pods.with_cards, parked_mib=self._turns.parked_mib)
        self.allocator = Allocator(
            api, kubelet, machine, tenants, self._enforcer, self._shims, delivery, settings.dialects
        )
        plugin_dir = Path(settings.kubelet_dir) / "device-plugins"
        self._plugins = DevicePlugins(
            lambda resource: DevicePlugin(
                resource, plugin_dir, self.allocator, self._before_start, self._look_again.set
            ),
            self._custody.advertises,
            kubelet.offered,
        )
        vacancy = Vacancy(api, node.metadata.name, kubelet, machine, tenants)
        self._mig = MigManager(
            settings,
            api,
            node,
            machine,
            self._pods,
            self._custody,
            vacancy,
            self._events,
            self._look_again.set,
        )
        self._cards: tuple[Card, ...] = ()
        self._labelled: tuple[Inventory, dict[str, str]] = (Inventory(), {})
        self._tenant_states: tuple[TenantState, ...] = ()
        self._kubelet_error: str | None = "not yet asked"
        self._stopping = False
        self.ready = False

    async def run(self, stopping: asyncio.Event, checkup: Checkup) -> None:
        self._cards = self._occupancy.cards()
        self._plugins.advertise(self._cards)
        files = self.allocator.delivery.files
        access = DeviceAccess(files.here("/sys/fs/cgroup"), files.here(files.device_dir))
        loops = (
            checkup.watch_access(access, self._running_containers, self._events),
            self._machine.watch_xids(),
            self._pods.watch.run(),
            self.exporter.run(),
            self._events.run(),
            self._mig.run(),
            self._shims.run(),
            self._keep_looking(),
        )
        async with background(self._custody.run(self._plugins.run), *loops):
            await stopping.wait()
            self._stopping = True
            self._report()
            await self._publisher.flush()
            await asyncio.sleep(DRAIN_S)

    async def _keep_looking(self) -> None:
        await self._pods.watch.synced.wait()
        await self._ask_kubelet()  # whether the node is ours to reshape
        await self._mig.start()
        async with background(self._occupancy.tidy()):
            while True:
                self._look_again.clear()
                await self._ask_kubelet()
                look = await self._look()
                changed = self._tenant_states != tuple(look.states)
                self._tenant_states = tuple(look.states)
                self._advertise(tuple(look.cards))
                self._notices.tell(look)
                self.exporter.observe(self._guests.shown_in(replace(look, cards=self._cards)))
                self._report()
                await wait_at_most(self._look_again, min(LOOK_S, self._resizes.next_answer_in_s()))
                if self.ready and not changed and look.is_calm and look.pods == self._pods.with_cards:
                    await wait_at_most(self._look_again, min(LOOK_S, self._resizes.next_answer_in_s()))

    async def _ask_kubelet(self) -> None:
        try:
            # Allocate depends on this, and it is better to find out before a pod does.
            is_starting = not self.ready and not (await self._kubelet.view()).has_api_pods
            await self._guests.find(list(self._machine.facts.values()))
            await self._custody.review(self._publisher.node_labels)
            self._kubelet_error = "it has yet to list them" if is_starting else None
        except ApiError as error:
            self._kubelet_error = str(error)

    async def _look(self) -> Look:
        began_at = time.monotonic()
        await self._machine.refresh()
        await self._occupancy.take_census()
        pods, holders = dict(self._pods.with_cards), self._occupancy.holders
        self._predecessors.observe(began_at, holders)
        trial_mib = self._resizes.review(holders, began_at)
        cards = self._mig.with_device_nodes(self._occupancy.cards(), self.allocator.delivery.files)
        self._turns.observe(began_at, cards, holders)
        self._enforcer.follow_tenants(self.allocator.delivery, trial_mib, self._turns.arbiter.standings)
        self._resizes.note_limits_in_force(
            lambda key: self._enforcer.has_current_limits(key) and self._turns.has_its_room(key)
        )
        return Look(
            cards=cards,
            readings=self._machine.readings,
            holders=holders,
            pods=pods,
            tenants=self._enforcer.live,
            booked=self._enforcer.booked,
            holding=frozenset(key for key, each in self._turns.arbiter.standings.items() if each.held),
            states=self._resizes.with_answers(
                self._turns.with_standings(await self._enforcer.enforce(holders))
            ),
        )

    async def _before_start(self, device_ids: Sequence[str]) -> None:
        await self._turns.wait_for_way(device_ids)
        await self._predecessors.wait(device_ids)  # an evicted pod may be one

    def _running_containers(self) -> Iterable[Running]:
        return running_containers(self._pods.with_cards.values(), self._enforcer.live, self._machine.facts)

    def _advertise(self, cards: tuple[Card, ...]) -> None:
        self._plugins.advertise(cards)
        self._cards = self._mig.with_closures(cards)

    def _report(self) -> None:
        cards, driver, obstacle = self._cards, self._machine.driver, self._obstacle()
        self.ready, serving = obstacle is None, self._custody.serving
        status = GpuNodeStatus(
            ready=self.ready and serving,
            observed=(self.ready and not serving) or UNSET,
            message=obstacle or ("" if serving else self._custody.reason),
            driver_version=driver.version,
            driver_delivery=self.allocator.delivery.method,
            card_count=len(cards),
            healthy_card_count=sum(card.healthy for card in cards),
            models=", ".join(dict.fromkeys(card.model for card in cards)),
            cards=cards,
            tenants=self._tenant_states,
        )
        self._publisher.update(status, self._custody.labels(self._labels()))

    def _labels(self) -> dict[str, str]:
        inventory, driver = self._machine.inventory, self._machine.driver
        if inventory is not self._labelled[0]:
            cards = list(inventory.cards.values())
            pci_classes = [pci_attribute(card, "class") for card in cards]
            labels = node_labels(cards, driver.version, driver.cuda_version, _machine_name(), pci_classes)
            self._labelled = inventory, labels | mig_labels(inventory)
        return self._labelled[1] | self._mig.state_labels()

    def _obstacle(self) -> str | None:
        if self._stopping:
            return "the agent has stopped"
        if self._custody.serving and not self._plugins.connected:
            return "the kubelet is not connected to the device plugin"
        return self._kubelet_error and f"cannot read the kubelet's pods: {self._kubelet_error}"


def _machine_name() -> str:
    try:
        return MACHINE_NAME.read_text(errors="replace")
    except OSError:
        return "unknown"
