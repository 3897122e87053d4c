"""The agent's MIG parts on the simulated NVML, with a scripted cluster. For use inside a program."""

import asyncio

import msgspec

from gpupool.agent.containers.tenants import TenantStore
from gpupool.agent.hardware.machine import Machine
from gpupool.agent.hardware.nvml import Driver
from gpupool.agent.mig.reshaper import Reshaper
from gpupool.agent.mig.vacancy import Vacancy
from gpupool.agent.settings import HealthSettings
from gpupool.kube.gpu_nodes import GpuNode, GpuNodeStatus
from gpupool.kube.objects import ObjectList
from gpupool.model.card import MigStrategy
from gpupool.model.grant import Grant
from tests.support.builders import Clock, container_grant, pod


class Bench:
    """It is the API server and the kubelet too."""

    def __init__(self, folder, strategy=MigStrategy.MIXED, configs=None):
        self.machine = Machine(Driver(), folder, HealthSettings(), strategy)
        self.clock, self.events = Clock(), []
        self.bound, self.on_kubelet, self.publishes = [], [], True
        vacancy = Vacancy(self, "node", self, self.machine, TenantStore(folder), self.clock)
        self.reshaper = Reshaper(self.machine, vacancy, configs or {}, self._tell, lambda: None)

    def _tell(self, reason, message, _warning):
        self.events.append(f"{reason}: {message}")

    async def get(self, path, _kind, _query=None):
        if path.endswith("/pods"):
            return ObjectList(items=list(self.bound))
        closed = self.reshaper.closed if self.publishes else ()
        cards = (
            msgspec.structs.replace(self.machine.card(uuid), reshaping=facts.card_uuid in closed)
            for uuid, facts in self.machine.facts.items()
        )
        return GpuNode(status=GpuNodeStatus(cards=tuple(cards)))

    async def pods(self):
        return list(self.on_kubelet)

    async def ask(self, config, steps=4):
        """Returns the state after some steps, each 3 s after the last."""
        for _ in range(steps):
            await self.machine.refresh()
            step = asyncio.ensure_future(self.reshaper.step(lambda: config))
            while not (await asyncio.wait([step], timeout=0.01))[0]:
                await self.machine.refresh()
            step.result()
            self.clock.now += 3
        return self.reshaper.state

    def profiles(self, index=0):
        listed = self.machine.facts.values()
        return sorted(each.mig.profile for each in listed if each.mig and each.index == index)

    def pod_on_first(self):
        held = container_grant(next(iter(self.machine.facts)), 1024)
        return pod("tenant", granted=Grant(node="node", containers=(held,)))


def play(scene, *arguments):
    asyncio.run(scene(*arguments))
