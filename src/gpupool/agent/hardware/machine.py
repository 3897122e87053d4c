"""The cards of this machine as they are now: facts, health and processes. Knows nothing of Kubernetes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec import UNSET, UnsetType
from pynvml import NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, NVML_COMPUTEMODE_PROHIBITED

from gpupool.agent.hardware.health import XidHealth
from gpupool.agent.hardware.inventory import Inventory
from gpupool.agent.hardware.nvml import CardFacts, Driver, DriverError, Reading, Xid
from gpupool.agent.hardware.topology import Position, read_topology
from gpupool.agent.settings import HealthSettings
from gpupool.model.card import Card, MigInstance, MigStrategy, Outsider

log = logging.getLogger(__name__)
XID_WAIT_MS = 500
READS_PER_SCAN = 10
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Machine:
    def __init__(
        self, driver: Driver, state_dir: Path, settings: HealthSettings, strategy: MigStrategy | None = None
    ) -> None:
        self.driver = driver
        self.strategy = strategy  # takes effect at the next refresh
        self._xids = XidHealth(state_dir / "health.json", BOOT_ID.read_text().strip(), settings)
        self._reads = 0
        self._positions: dict[str, Position] = {}
        self.last_xids: dict[str, int] = {}
        self.inventory = Inventory()
        self.card_readings: dict[str, Reading] = {}
        # Of what can be granted, so with instances in their card's place. One that stops answering stays.
        self.facts: dict[str, CardFacts] = {}
        self.readings: dict[str, Reading] = {}
        self._refreshing, self._watching = asyncio.Lock(), asyncio.Lock()
        # The cards that are being reshaped, until a scan has seen the outcome and set `scanned`.
        self.in_flux: frozenset[str] = frozenset()
        self.scanned = asyncio.Event()
        self._cutting = False

    async def refresh(self) -> None:
        async with self._refreshing:
            inventory, may_scan = self.inventory, not self._cutting
            due = self._reads % READS_PER_SCAN == 0 or self.in_flux or self.strategy != inventory.strategy
            self._reads += 1
            readings = {} if due and may_scan else await asyncio.to_thread(self._read, inventory, may_scan)
            if may_scan and (due or _layout_has_moved(inventory, readings)):
                inventory = await asyncio.to_thread(self._scan)
                readings = await asyncio.to_thread(self._read, inventory, may_scan)
                if not self._cutting:
                    self.in_flux = frozenset()
                    self.scanned.set()
            if inventory != self.inventory:
                self.inventory, self.facts = inventory, inventory.listed()
            self.card_readings = {uuid: readings[uuid] for uuid in inventory.cards}
            self.readings = {uuid: readings[uuid] for uuid in self.facts}

    @asynccontextmanager
    async def changing(self, uuids: Iterable[str]) -> AsyncIterator[None]:
        """Keeps the last picture of these cards, and lets go of them, as a reset needs."""
        self.in_flux, self._cutting = frozenset(uuids), True
        self.scanned.clear()
        try:
            async with self._refreshing:
                pass  # one that is under way must not see a card half cut
            async with self._watching:
                await asyncio.to_thread(self.driver.stop_watching)
                yield
        finally:
            self._cutting = False

    def card(self, uuid: str, unaccounted_mib: int = 0, outsiders: tuple[Outsider, ...] = ()) -> Card:
        facts = self.facts[uuid]
        fault = self._xids.fault(facts.card_uuid) or self._xids.fault(uuid) or self.readings[uuid].fault
        fault = fault or self.inventory.why_unserved(facts)
        mode = self.readings[uuid].compute_mode
        if mode == NVML_COMPUTEMODE_PROHIBITED:
            fault = fault or f"its compute mode is prohibited; run `nvidia-smi -i {facts.index} -c DEFAULT`"
        position = self._positions[facts.card_uuid]
        return Card(
            uuid=uuid,
            index=facts.index,
            model=facts.model,
            memory_mib=facts.usable_mib,
            unaccounted_mib=min(unaccounted_mib, facts.usable_mib),
            outsiders=outsiders,
            numa_node=position.numa_node,
            links=() if facts.mig else position.links,
            healthy=fault is None,
            unhealthy_reason=fault,
            mig=_as_instance(facts, self.inventory.strategy),
            exclusive=mode == NVML_COMPUTEMODE_EXCLUSIVE_PROCESS or UNSET,
        )

    async def watch_xids(self) -> None:
        while True:
            # Cards with a standing fault are left out, so that they are registered anew after their reset.
            uuids = [uuid for uuid, reading in self.card_readings.items() if reading.fault is None]
            try:
                async with self._watching:
                    xid = (
                        await asyncio.to_thread(self.driver.wait_for_xid, uuids, XID_WAIT_MS)
                        if uuids
                        else None
                    )
            except DriverError as error:
                log.warning("%s", error)
                uuids, xid = [], None
            if xid:
                self._note(xid)
            elif not uuids:
                await asyncio.sleep(1)

    def _note(self, xid: Xid) -> None:
        """One that names no instance that is listed counts against the whole card."""
        hit = [uuid for uuid, facts in self.facts.items() if facts.mig and xid.hits(facts.mig)]
        for uuid in hit or xid.cards:
            self._xids.note(uuid, xid.number)
        concerned = hit or [uuid for uuid, facts in self.facts.items() if facts.card_uuid in xid.cards]
        self.last_xids |= dict.fromkeys(concerned, xid.number)

    def _scan(self) -> Inventory:
        answering = self.driver.cards()
        inventory = self.inventory.rescanned(answering, self.strategy)
        if inventory.cards != self.inventory.cards:
            self._positions |= read_topology(answering)
        return inventory

    def _read(self, inventory: Inventory, every_card: bool) -> dict[str, Reading]:
        readings = self.card_readings | self.readings
        for uuid in inventory.cards.keys() - (() if every_card else self.in_flux):
            readings[uuid] = self.driver.read(uuid)
            for instance in inventory.instances.get(uuid, ()):
                readings[instance.uuid] = self.driver.read(instance.uuid, readings[uuid])
        return readings


def _layout_has_moved(inventory: Inventory, readings: dict[str, Reading]) -> bool:
    """Whether someone else has changed a card's mode, or destroyed an instance."""
    return any(
        readings[each.uuid].mig_enabled != card.mig_enabled
        for uuid, card in inventory.cards.items()
        if readings[uuid].fault is None
        for each in (card, *inventory.instances.get(uuid, ()))
    )


def _as_instance(facts: CardFacts, strategy: MigStrategy | None) -> MigInstance | UnsetType:
    if facts.mig is None or strategy is None:
        return UNSET
    return MigInstance(
        profile=facts.mig.profile,
        strategy=strategy,
        parent_uuid=facts.mig.parent.uuid,
        gpu_instance_id=facts.mig.gpu_instance_id,
        compute_instance_id=facts.mig.compute_instance_id,
        slices=facts.mig.compute_slices,
        parent_slices=facts.mig.parent_slices,
        parent_memory_mib=facts.mig.parent.usable_mib,
    )
