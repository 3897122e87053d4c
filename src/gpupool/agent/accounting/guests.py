"""The pods that another stack put on this node's cards. They keep what they were promised until they end."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from gpupool.agent.accounting.promises import REPLICA_MARK, Evidence, Promises
from gpupool.agent.accounting.usage import Look
from gpupool.agent.containers.kubelet import Holdings, Kubelet
from gpupool.agent.containers.pods import LocalPod, NodePods
from gpupool.agent.containers.tenants import Tenant
from gpupool.agent.hardware.nvml import CardFacts
from gpupool.dialects import DialectSettings, gpu_resource_names, kai, read_pod
from gpupool.files import write_atomically
from gpupool.model import stored
from gpupool.model.card import Guest
from gpupool.model.names import GRANT_ANNOTATION
from gpupool.model.request import ContainerRequest
from gpupool.overview.guests import as_grants, state_of, without_guests
from gpupool.scheduling.booking import NOTHING, footprint

log = logging.getLogger(__name__)
# KAI's shares hold no device. A reservation pod holds their card, and all have this label, or one below it.
KAI_GROUP_LABEL = "runai-gpu-group"


class _Replicas(stored.Stored, frozen=True, kw_only=True):
    by_card: dict[str, int] = msgspec.field(default_factory=dict)


class Guests:
    def __init__(self, pods: NodePods, kubelet: Kubelet, dialects: DialectSettings, state_dir: Path) -> None:
        self._pods, self._kubelet, self._dialects = pods, kubelet, dialects
        self._resources = gpu_resource_names(dialects)
        self._replicas_file = state_dir / "replicas.json"
        self._replicas = self._read_replicas()
        self._asked: dict[str, Sequence[ContainerRequest]] = {}
        # By pod: what it holds, once that can no longer change.
        self._settled: dict[str, dict[tuple[str, str], list[str]]] = {}
        self.on_card: dict[str, tuple[Guest, ...]] = {}
        # Those of which the kubelet has booked devices for them.
        self.resources: set[str] = set()

    async def find(self, cards: Sequence[CardFacts]) -> None:
        """Raises ApiError, and then keeps what it knew."""
        pods = self._askers()
        unsettled = any(pod.metadata.uid not in self._settled for pod in pods)
        held = self._held_by(pods, await self._kubelet.holdings() if unsettled else {})
        self.resources = {resource for devices in held.values() for _, resource in devices}
        promises, on_card = Promises(cards, self._replicas), dict[str, list[Guest]]()
        for evidence in _with_kai_cards([self._evidence(pod, held.get(pod.metadata.uid)) for pod in pods]):
            for uuid, guest in promises.of(evidence) if evidence.device_ids else ():
                on_card.setdefault(uuid, []).append(guest)
        self.on_card = {uuid: tuple(guests) for uuid, guests in on_card.items()}

    def note_replicas(self, offered: Iterable[str]) -> None:
        """Only the other plugin knows their number, and it will have left when that matters."""
        counts = Counter(each.partition(REPLICA_MARK)[0] for each in offered if REPLICA_MARK in each)
        if (replicas := self._replicas | counts) != self._replicas:
            self._replicas = replicas
            try:
                write_atomically(self._replicas_file, stored.encode(_Replicas(by_card=replicas)).encode())
            except OSError as error:
                log.warning("writing %s: %s", self._replicas_file, error)

    def as_tenants(self) -> list[Tenant]:
        """For telling whose a process is. Nothing holds them to their size."""
        return [
            Tenant(uid=guest.pod_uid, namespace=guest.namespace, pod=guest.pod, grant=grant)
            for guest, grant in as_grants(self.on_card)
        ]

    def shown_in(self, look: Look) -> Look:
        """With them as tenants, for the metrics."""
        known = self._pods.all
        if not (tenants := [each for each in self.as_tenants() if each.uid in known]):
            return look
        booked = dict(look.booked)
        for uuid, booking in footprint(each.grant for each in tenants).items():
            booked[uuid] = booked.get(uuid, NOTHING) + booking
        return replace(
            look,
            cards=[without_guests(card) for card in look.cards],
            pods={**look.pods, **{each.uid: _past_its_start(known[each.uid]) for each in tenants}},
            tenants=[*look.tenants, *tenants],
            states=[*look.states, *(state_of(*each.key) for each in tenants)],
            booked=booked,
        )

    def _askers(self) -> list[LocalPod]:
        pods = {
            pod.metadata.uid: pod
            for pod in self._pods.all.values()
            if GRANT_ANNOTATION not in pod.metadata.annotations or not pod.asks_for_cards
        }
        known = self._asked
        self._asked = {uid: known[uid] if uid in known else self._read(pod) for uid, pod in pods.items()}
        return [pods[uid] for uid in sorted(pods) if self._asked[uid]]

    def _read(self, pod: LocalPod) -> Sequence[ContainerRequest]:
        """A container that gpupool would refuse, the other stack has served. It counts as whole cards."""
        request = read_pod(msgspec.json.decode(msgspec.json.encode(pod)), self._dialects).request
        read = {each.container: each for each in (request.containers if request else ())}
        return [
            read.get(each.name) or ContainerRequest(container=each.name, gpus=1, whole=True)
            for each in pod.all_containers
            if each.name in read
            or any(key in self._resources and each.asks_for(key) for key in each.resources.limits)
        ]

    def _held_by(
        self, pods: Sequence[LocalPod], holdings: Holdings
    ) -> dict[str, dict[tuple[str, str], list[str]]]:
        held, settled = {}, {}
        for pod in pods:
            own = pod.metadata
            devices = self._settled.get(own.uid, holdings.get((own.namespace, own.name)))
            if devices is not None:
                held[own.uid] = {key: ids for key, ids in devices.items() if key[1] in self._resources}
                if pod.status.phase == "Running":
                    settled[own.uid] = held[own.uid]
        self._settled = settled
        return held

    def _evidence(self, pod: LocalPod, held: Mapping[tuple[str, str], list[str]] | None) -> Evidence:
        asked, ids = self._asked[pod.metadata.uid], dict[str, list[str]]()
        if held is None and pod.status.phase == "Running":
            # A kubelet that has just started lists no pods yet. An ID of no card could be any.
            ids = {each.container: ["?"] for each in asked if each.dialect != kai.NAME}
        for (container, _), devices in (held or {}).items():
            ids.setdefault(container, []).extend(devices)
        return Evidence(pod, asked, ids)

    def _read_replicas(self) -> dict[str, int]:
        try:
            return stored.decode(self._replicas_file.read_bytes(), _Replicas).by_card
        except (OSError, stored.UnreadableError):
            return {}


def _with_kai_cards(found: list[Evidence]) -> list[Evidence]:
    """Each share gets the cards of its reservation pods, which then count for nothing themselves."""

    def groups(each: Evidence) -> list[str]:
        labels = each.pod.metadata.labels
        return [value for key, value in labels.items() if key.partition("/")[0] == KAI_GROUP_LABEL]

    reserving = {group: each for each in found if each.device_ids for group in groups(each)}
    resolved = {each.pod.metadata.uid: each for each in found}
    for share in (each for each in found if each.asked[0].dialect == kai.NAME and not each.device_ids):
        holders = [reserving[group] for group in groups(share) if group in reserving]
        if ids := [device for each in holders for ids in each.device_ids.values() for device in ids]:
            resolved[share.pod.metadata.uid] = share._replace(
                device_ids={each.container: ids for each in share.asked}
            )
        for each in holders:
            resolved.pop(each.pod.metadata.uid, None)
    return list(resolved.values())


def _past_its_start(pod: LocalPod) -> LocalPod:
    """With no Grant, nothing says which side of its init containers holds the room."""
    return msgspec.structs.replace(pod, spec=msgspec.structs.replace(pod.spec, init_containers=()))
