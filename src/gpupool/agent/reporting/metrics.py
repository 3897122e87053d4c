"""Answers /metrics and /usage from the agent's last look, so that no request waits for the driver."""

import asyncio
import time
from collections.abc import Callable, Mapping

import msgspec
from aiohttp import web
from prometheus_client import Counter, generate_latest

from gpupool.agent.accounting.usage import Look, card_usages
from gpupool.agent.containers.tenants import Tenant, TenantStore
from gpupool.agent.hardware.machine import Machine
from gpupool.agent.hardware.sensors import Sensors, read_instance_sensors, read_sensors
from gpupool.agent.reporting.dcgm_series import add_dcgm_series, dcgm_labels
from gpupool.agent.reporting.exposition import Exposition
from gpupool.agent.reporting.pool_series import add_pool_series
from gpupool.agent.reporting.publisher import HUNG, STALE_S
from gpupool.model.usage import CardUsage, NodeUsage
from gpupool.shim import Counters, read_counters

SENSE_S = 2
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
ALLOCATIONS = Counter("gpupool_container_admissions", "Containers that the kubelet asked about.", ["result"])


class Exporter:
    def __init__(
        self, node: str, machine: Machine, tenants: TenantStore, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._node, self._machine, self._tenants, self._clock = node, machine, tenants, clock
        self._look: Look | None = None
        self._sensors: dict[str, Sensors] = {}
        self._looked_at = self._sensed_at = clock()

    def observe(self, look: Look) -> None:
        self._look, self._looked_at = look, self._clock()

    async def run(self) -> None:
        """Apart from the agent's own loop: a slow sensor must not delay the health checks."""
        while True:
            await asyncio.to_thread(self.sense)
            await asyncio.sleep(SENSE_S)

    def sense(self) -> None:
        since_us = int((time.time() - SENSE_S) * 1e6)
        listed = self._machine.facts.values()
        sensors = {uuid: read_sensors(uuid, since_us) for uuid in {each.card_uuid for each in listed}}
        self._sensors = sensors | {
            each.uuid: read_instance_sensors(each.uuid, sensors[each.card_uuid])
            for each in listed
            if each.mig
        }
        self._sensed_at = self._clock()

    def usage(self) -> NodeUsage | None:
        """None where the last look says nothing of the present. Reads the tenants' files."""
        if (look := self._fresh_look()) is None:
            return None
        return NodeUsage(node=self._node, cards=card_usages(look, self._fresh_sensors(), self._counters))

    def text(self) -> str:
        if (look := self._fresh_look()) is None:
            return ""
        page, sensors, machine = Exposition(), self._fresh_sensors(), self._machine
        usages = card_usages(look, sensors, self._counters)
        facts = machine.facts  # an instance may have gone since the look
        # As in dcgm-exporter, compute instances have their GPU instance's series, whose memory they share.
        by_gpu_instance: dict[tuple[str, int | None], CardUsage] = {}
        for usage in (usage for usage in usages if usage.uuid in facts):
            own = facts[usage.uuid]
            key = own.card_uuid, own.mig.gpu_instance_id if own.mig else None
            if key not in by_gpu_instance or usage.tenants:
                by_gpu_instance[key] = usage
        for usage in by_gpu_instance.values():
            label_text = dcgm_labels(self._node, machine.driver.version, facts[usage.uuid], usage)
            last_xid = machine.last_xids.get(usage.uuid, None if look.readings[usage.uuid].fault else 0)
            add_dcgm_series(page, label_text, sensors.get(usage.uuid, Sensors()), last_xid)
        add_pool_series(page, self._node, look, usages)
        return page.text()

    def _fresh_look(self) -> Look | None:
        return self._look if self._clock() - self._looked_at <= STALE_S else None

    def _fresh_sensors(self) -> Mapping[str, Sensors]:
        return self._sensors if self._clock() - self._sensed_at <= STALE_S else {}

    def _counters(self, tenant: Tenant, uuid: str) -> Counters | None:
        return None if tenant.grant.whole else read_counters(self._tenants.folder(tenant), uuid)


def routes(exporter: Callable[[], Exporter | None]) -> list[web.RouteDef]:
    """There is no exporter until the node has a driver."""
    # However many ask, the other threads stay free for the driver.
    one_thread = asyncio.Lock()

    async def scrape(_: web.Request) -> web.Response:
        async with one_thread:
            cards = await asyncio.to_thread(current.text) if (current := exporter()) else ""
        return web.Response(body=generate_latest() + cards.encode(), headers={"Content-Type": CONTENT_TYPE})

    async def usage(_: web.Request) -> web.Response:
        if (current := exporter()) is None:
            raise web.HTTPServiceUnavailable(text="this node has no working NVIDIA driver")
        async with one_thread:
            found = await asyncio.to_thread(current.usage)
        if found is None:
            raise web.HTTPServiceUnavailable(text=f"the agent is starting, or {HUNG}")
        return web.Response(body=msgspec.json.encode(found), content_type="application/json")

    return [web.get("/metrics", scrape), web.get("/usage", usage)]
