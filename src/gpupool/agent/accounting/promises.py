"""What another stack promised a pod, and on which cards: from its annotations, or else its device IDs."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from gpupool.agent.hardware.nvml import CardFacts
from gpupool.dialects import kai, nvidia, volcano
from gpupool.kube.pods import Pod
from gpupool.model.card import Guest
from gpupool.model.request import ContainerRequest, Role

# `UUID,NVIDIA,MiB,cores:` for each card, and `;` after each container. HAMi's, then Volcano's.
DEVICE_LIST_ANNOTATIONS = ("hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new")
_LISTED_DEVICE = re.compile(r"([^,:;]+),[^,:;]*,(\d{1,9}),(\d{1,9})", re.ASCII)
# Alibaba's open gpushare names one card. ACK writes {"CONTAINER'S POSITION": {"CARD": memory}}.
GPUSHARE_CARD_ANNOTATION = "ALIYUN_COM_GPU_MEM_IDX"
ACK_ALLOCATION_ANNOTATION = "scheduler.framework.gpushare.allocation"
REPLICA_MARK = "::"
UNKNOWN_CARD = "its card is not known, so it counts on each"
UNKNOWN_REPLICAS = "the number of replicas to a card is not known, so it counts as a whole card"

Promise = tuple[str, Guest]  # on the card of that UUID


class Evidence(NamedTuple):
    pod: Pod
    asked: Sequence[ContainerRequest]
    # By container: the IDs that the kubelet has booked for it.
    device_ids: Mapping[str, Sequence[str]]


class Promises:
    def __init__(self, cards: Sequence[CardFacts], replicas: Mapping[str, int]) -> None:
        """`replicas` has the number to a card, by what stands before the mark in their IDs."""
        self._cards, self._replicas = cards, replicas

    def of(self, evidence: Evidence) -> list[Promise]:
        """HAMi's, Volcano's and Alibaba's device IDs are mere tokens, so their annotations come first."""
        if listed := list(self._from_device_list(evidence)):
            return listed
        return [each for asked in evidence.asked for each in self._of_container(evidence, asked)]

    def _of_container(self, evidence: Evidence, asked: ContainerRequest) -> Iterator[Promise]:
        pod = evidence.pod
        if numbers := _alibaba_cards(pod, asked.container):
            # Its plugin goes by /dev/nvidiaN and its scheduler by index. Where they differ, both count.
            named = [card for card in self._cards if {str(card.index), str(card.minor)} & numbers]
            yield from self._as_asked(pod, asked, named)
            return
        ids = evidence.device_ids.get(asked.container, ())
        if ids and not asked.whole and asked.dialect not in (nvidia.NAME, kai.NAME):
            yield from self._as_asked(pod, asked, [])
            return
        for name, count in Counter(each.partition(REPLICA_MARK)[0] for each in ids).items():
            named = self._named(name)
            if not named:
                yield from self._as_asked(pod, asked, [])
                return
            if name in ids or asked.dialect == kai.NAME:
                yield from self._as_asked(pod, asked, named)
            else:
                yield self._as_replicas(pod, asked.container, named[0], count, self._replicas.get(name))

    def _from_device_list(self, evidence: Evidence) -> Iterator[Promise]:
        pod, annotations = evidence.pod, evidence.pod.metadata.annotations
        text = next(filter(None, map(annotations.get, DEVICE_LIST_ANNOTATIONS)), "")
        lists = [found for part in text.split(";") if (found := _LISTED_DEVICE.findall(part))]
        # Older releases leave init containers out.
        apps = [each for each in evidence.asked if each.role is Role.APP] or evidence.asked
        owners = evidence.asked if len(lists) == len(evidence.asked) else apps
        for position, devices in enumerate(lists):
            asked = owners[min(position, len(owners) - 1)]
            # Volcano's figure may be in its plugin's units.
            least_mib = (asked.memory_mib or 0) if asked.dialect == volcano.NAME else 0
            for name, memory, cores in devices:
                size = ContainerRequest(
                    container=asked.container,
                    gpus=1,
                    memory_mib=max(int(memory), least_mib) or None,
                    compute_percent=min(int(cores), 100) or None,
                )
                yield from self._as_asked(pod, size, self._named(name))

    def _as_asked(self, pod: Pod, asked: ContainerRequest, cards: Sequence[CardFacts]) -> Iterator[Promise]:
        for card in cards or self._cards:
            memory_mib = card.usable_mib if asked.whole else asked.memory_on(card.usable_mib)
            guest = _guest(pod, asked.container, min(memory_mib, card.usable_mib))
            yield (
                card.uuid,
                msgspec.structs.replace(
                    guest,
                    compute_percent=100 if asked.whole else asked.compute_percent,
                    whole=asked.whole,
                    doubt=None if cards else UNKNOWN_CARD,
                ),
            )

    @staticmethod
    def _as_replicas(pod: Pod, container: str, card: CardFacts, count: int, of: int | None) -> Promise:
        """Time-slicing sets no limit, so a replica is taken as an equal part."""
        guest = _guest(pod, container, card.usable_mib * count // max(of or count, count))
        return card.uuid, guest if of else msgspec.structs.replace(guest, doubt=UNKNOWN_REPLICAS)

    def _named(self, name: str) -> list[CardFacts]:
        """Plugins use the UUID, perhaps with a suffix, or the index, or the device node."""
        return [
            card
            for card in self._cards
            if name.startswith(card.uuid) or name in (str(card.index), f"nvidia{card.minor}")
        ]


def _guest(pod: Pod, container: str, memory_mib: int) -> Guest:
    own = pod.metadata
    return Guest(
        namespace=own.namespace, pod=own.name, pod_uid=own.uid, container=container, memory_mib=memory_mib
    )


def _alibaba_cards(pod: Pod, container: str) -> set[str]:
    annotations = pod.metadata.annotations
    try:
        text = annotations.get(ACK_ALLOCATION_ANNOTATION, "{}")
        by_position = msgspec.json.decode(text, type=dict[int, dict[str, float]])
    except msgspec.DecodeError:
        by_position = {}
    names = [each.name for each in pod.spec.containers or ()]
    if container in names and (cards := by_position.get(names.index(container))):
        return set(cards)
    return {annotations[GPUSHARE_CARD_ANNOTATION]} if GPUSHARE_CARD_ANNOTATION in annotations else set()
