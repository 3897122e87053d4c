"""Whose node this is while another stack runs beside gpupool, and so which device plugins may run.

During a takeover the agent advertises only `gpupool.io/vgpu`. It then displaces no plugin, and no other
scheduler sees room here for a pod that the agent would have to refuse.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpupool.agent.accounting.guests import Guests
from gpupool.agent.containers.kubelet import Kubelet
from gpupool.agent.containers.pods import NodePods
from gpupool.agent.device_plugin.allocator import Allocator
from gpupool.agent.device_plugin.plugin import DevicePlugin
from gpupool.agent.devices.delivery import Edits
from gpupool.agent.settings import AgentSettings
from gpupool.dialects import gpu_resource_names
from gpupool.errors import GpupoolError
from gpupool.model.migration import OWN_STACK, STACK_LABEL, Migration
from gpupool.model.names import GRANT_ANNOTATION, MIG_RESOURCE_PREFIX, SHARE_RESOURCE, WHOLE_CARD_RESOURCE
from gpupool.model.sizes import count_of

log = logging.getLogger(__name__)
# A pod that was bound just before the node closed has this long to show.
LINGER_S = 5
# On a node that is only observed, the other plugin's devices are read this often, and when the first
# pod holds one. Some plugins list a device for each MiB.
OBSERVE_S = 30

Loop = Callable[[], Coroutine[Any, Any, None]]


class Custody:
    def __init__(
        self,
        settings: AgentSettings,
        kubelet: Kubelet,
        pods: NodePods,
        guests: Guests,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._mode, self._resources = settings.migration, gpu_resource_names(settings.dialects)
        self._plugin_dir = Path(settings.kubelet_dir) / "device-plugins"
        self._kubelet, self._pods, self._guests, self._clock = kubelet, pods, guests, clock
        self._offered_at = self._needed_at = float("-inf")
        self._offered_for: set[str] = set()
        self._changed = asyncio.Event()
        # Whether gpupool may change the node. If not, `reason` says why.
        self.serving = self._mode is Migration.NONE
        self.reason = "the agent is starting"
        # Whether gpupool's own plugins run, and the other resources that running pods hold.
        self._registers, self._kept = self.serving, frozenset[str]()

    def advertises(self, resource: str) -> bool:
        return resource == SHARE_RESOURCE or (_is_nvidias(resource) and self._mode is Migration.NONE)

    def labels(self, of_cards: Mapping[str, str]) -> Mapping[str, str] | None:
        """To write on the Node. With none, those written earlier go; with None, the Node is not touched."""
        return of_cards if self.serving else None if self._mode is Migration.OBSERVE else {}

    async def review(self, node_labels: Mapping[str, str]) -> None:
        """Raises ApiError."""
        ours, held = self._mode.gives_us(node_labels), self._held()
        others = await self._other_plugins(ours, held)
        serving = ours and (self._mode is Migration.NONE or not others)
        tenants = sum(GRANT_ANNOTATION in pod.metadata.annotations for pod in self._pods.with_cards.values())
        if serving or tenants:
            self._needed_at = self._clock()
        if serving != self.serving:
            log.info("gpupool %s this node", "now serves" if serving else "no longer serves")
        self.serving, self.reason = serving, self._reason(ours, others, tenants)
        plan = self._clock() - self._needed_at < LINGER_S, frozenset(held - others if serving else ())
        if plan != (self._registers, self._kept):
            self._registers, self._kept = plan
            self._changed.set()

    async def run(self, own_plugins: Loop) -> None:
        running: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                self._changed.clear()
                wanted = {resource: self._caretaker(resource) for resource in self._kept}
                wanted |= {SHARE_RESOURCE: own_plugins} if self._registers else {}
                for resource in running.keys() - wanted.keys():
                    running[resource].cancel()
                    await asyncio.wait([running.pop(resource)])
                for resource in wanted.keys() - running.keys():
                    running[resource] = group.create_task(wanted[resource]())
                await self._changed.wait()

    def _held(self) -> set[str]:
        """By running pods, and served by none of gpupool's own plugins."""
        limits = (
            each.resources.limits for pod in self._pods.with_cards.values() for each in pod.all_containers
        )
        nvidias = {key for each in limits for key in each if each[key] != "0" and _is_nvidias(key)}
        return {key for key in self._guests.resources | nvidias if not self.advertises(key)}

    async def _other_plugins(self, ours: bool, held: set[str]) -> set[str]:
        """The GPU resources that they serve."""
        if self._mode is Migration.NONE and not held:
            return set()
        if (
            not ours
            and self._guests.resources <= self._offered_for
            and self._clock() - self._offered_at < OBSERVE_S
        ):
            return set()
        offered = await self._kubelet.offered()
        self._offered_at, self._offered_for = self._clock(), self._guests.resources
        others = {key for key in offered if key in self._resources and not self.advertises(key)}
        self._guests.note_replicas(each for key in others for each in offered[key])
        return others

    def _reason(self, ours: bool, others: set[str], tenants: int) -> str:
        if ours:
            served = ", ".join(sorted(others))
            return f"another device plugin still serves {served}. Take that plugin off the node."
        if tenants:
            return (
                f"given back, yet gpupool still has {count_of(tenants, 'pod')} here, which another stack "
                "would not count. Bring its plugin back once they have ended."
            )
        if self._mode is Migration.OBSERVE:
            return "observed only (migration.mode is observe)"
        return f"observed only (it lacks the label {STACK_LABEL}={OWN_STACK})"

    def _caretaker(self, resource: str) -> Loop:
        """With no plugin for its resource, the kubelet soon cannot start a pod's container again."""

        async def at_once(_: Sequence[str]) -> None:
            pass

        return DevicePlugin(resource, self._plugin_dir, _NoNewPods(), at_once, lambda: None).run


def _is_nvidias(resource: str) -> bool:
    return resource == WHOLE_CARD_RESOURCE or resource.startswith(MIG_RESOURCE_PREFIX)


class _NoNewPods(Allocator):
    """For a plugin that lists no device, so that the kubelet has nothing to ask."""

    def __init__(self) -> None:
        pass

    def kubelet_connected(self) -> None:
        pass

    async def allocate(self, resource: str, device_ids: Sequence[str]) -> Edits:
        raise GpupoolError(
            f"gpupool has taken this node over, and gives no {resource}. Create the pod again."
        )
