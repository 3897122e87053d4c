"""The agent's device plugins: one for each resource. A MIG profile's starts when its instances appear."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress

from gpupool.agent.device_plugin.plugin import DevicePlugin
from gpupool.agent.mig.manager import resource_of
from gpupool.kube.client import ApiError
from gpupool.model.card import SLOTS_PER_CARD, Card
from gpupool.model.names import DEVICE_RESOURCES, SHARE_RESOURCE

CHECK_OFFER_S = 10


class DevicePlugins:
    def __init__(
        self,
        new_plugin: Callable[[str], DevicePlugin],
        advertises: Callable[[str], bool],
        offered: Callable[[], Awaitable[Mapping[str, Sequence[str]]]],
    ) -> None:
        self._new_plugin, self._advertises, self._offered = new_plugin, advertises, offered
        self._plugins = {each: new_plugin(each) for each in DEVICE_RESOURCES if advertises(each)}
        self._added = asyncio.Event()
        self._slots = 0

    @property
    def connected(self) -> bool:
        return all(plugin.connected.is_set() for plugin in self._plugins.values())

    def advertise(self, cards: Sequence[Card]) -> None:
        """The plugin of a profile that has gone stays, with no devices, so that the Node shows 0 at once."""
        devices: dict[str, dict[str, bool]] = {each: {} for each in self._plugins if each != SHARE_RESOURCE}
        for card in (card for card in cards if self._advertises(resource_of(card))):
            devices.setdefault(resource_of(card), {})[card.uuid] = card.healthy
        for resource, health_by_id in devices.items():
            if resource not in self._plugins:
                self._plugins[resource] = self._new_plugin(resource)
                self._added.set()
            self._plugins[resource].advertise(health_by_id)
        # Slots are tokens, tied to no card: the Grant names the cards. Reshaping takes none from its holder.
        slots = SLOTS_PER_CARD * len({card.card_uuid for card in cards})
        if slots != self._slots:
            self._slots = slots
            self._plugins[SHARE_RESOURCE].advertise({f"slot-{slot}": True for slot in range(slots)})

    async def run(self) -> None:
        running: set[str] = set()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._take_back_what_is_dropped())
            while True:
                self._added.clear()
                for resource in self._plugins.keys() - running:
                    running.add(resource)
                    group.create_task(self._plugins[resource].run())
                await self._added.wait()

    async def _take_back_what_is_dropped(self) -> None:
        """The kubelet does not tell a plugin that another has displaced it, nor turn back to it when that one
        leaves. One check is not believed: a new list of devices may be on its way."""
        missed_before: set[str] = set()
        while True:
            await asyncio.sleep(CHECK_OFFER_S)
            missed = set()
            with suppress(ApiError):
                offered = await self._offered()
                missed = {key for key, each in self._plugins.items() if each.offers_devices} - offered.keys()
            for resource in missed & missed_before:
                self._plugins[resource].register_again()
            missed_before = missed - missed_before
