"""Alibaba's gpushare and ACK. Its memory figure is a total over the cards, unlike everyone else's."""

from collections.abc import Mapping

from gpupool.dialects.ask import Ask
from gpupool.dialects.pod_view import ContainerView, PodView
from gpupool.dialects.problems import Code
from gpupool.dialects.settings import DialectSettings
from gpupool.dialects.values import Value
from gpupool.model.card import Card
from gpupool.model.grant import ContainerGrant, Grant

NAME = "alibaba"
MEMORY = "aliyun.com/gpu-mem"
COMPUTE = "aliyun.com/gpu-core.percentage"
WHOLE_CARDS = "aliyun.com/gpu"  # ACK's topology mode
COUNT_LABEL = "aliyun.com/gpu-count"
# The count is a label on pods but a resource on nodes, so it turns up under limits too.
RESOURCES = (MEMORY, COMPUTE, WHOLE_CARDS, COUNT_LABEL)

_UNITS_MIB = {"GiB": 1024, "MiB": 1}


def read_whole_cards(container: ContainerView, pod: PodView, settings: DialectSettings) -> Ask | None:
    value = container.limit(WHOLE_CARDS)
    if value is None:
        return None
    return Ask(dialect=NAME, source=value, gpus=value.card_count(), whole=True, counted_by_nvidia_key=True)


def read(container: ContainerView, pod: PodView, settings: DialectSettings) -> Ask | None:
    if misplaced := container.limit(COUNT_LABEL):
        raise misplaced.refusal(
            Code.MISPLACED_KEY,
            f"is a pod label, not a limit. Move it to metadata.labels, and give the total in {MEMORY}.",
        )
    memory, compute = container.limit(MEMORY), container.limit(COMPUTE)
    source = memory or compute
    if source is None:
        return None
    label = pod.label(COUNT_LABEL)
    gpus = label.card_count() if label else 1
    if compute and gpus > 1:
        raise compute.refusal(
            Code.CONFLICTING_VALUES,
            f"{compute} could be for each of the {gpus} cards in the label {COUNT_LABEL}, or for all. "
            "Remove it, or use gpupool.io/vgpu, gpupool.io/memory and gpupool.io/compute.",
        )
    if memory is None:
        pod.problems.warning(
            Code.ADJUSTED, source.path, f"has no {MEMORY}, so it gets the same percentage of memory. Add one."
        )
    return Ask(
        dialect=NAME,
        source=source,
        gpus=gpus,
        memory_mib=_memory_on_each_card_mib(memory, gpus, settings) if memory else None,
        compute_percent=compute.percent() if compute else None,
    )


def _memory_on_each_card_mib(memory: Value, gpus: int, settings: DialectSettings) -> int:
    unit = settings.aliyun_memory_unit
    total_mib = memory.memory_mib(_UNITS_MIB[unit])
    step_mib = gpus * _UNITS_MIB[unit]
    if gpus > 1 and total_mib % step_mib:
        raise memory.refusal(
            Code.CONFLICTING_VALUES,
            f"{memory} is the total for the {gpus} cards in the label {COUNT_LABEL}, and does not split "
            f"into whole {unit}. Write a multiple of {gpus}, such as {(total_mib // step_mib + 1) * gpus}.",
        )
    return total_mib // gpus


def variables(
    own: ContainerGrant, grant: Grant, cards: Mapping[str, Card], settings: DialectSettings
) -> dict[str, str]:
    def in_units(memory_mib: int) -> str:
        return str(max(1, memory_mib // _UNITS_MIB[settings.aliyun_memory_unit]))

    pod_shares = [share for container in grant.containers for share in container.cards]
    own_size = in_units(sum(share.memory_mib for share in own.cards))
    sizes = {
        "ALIYUN_COM_GPU_MEM_CONTAINER": own_size,
        # Applications take CONTAINER / DEV of what CUDA reports, and CUDA reports the share as the card.
        "ALIYUN_COM_GPU_MEM_DEV": own_size,
        "ALIYUN_COM_GPU_MEM_POD": in_units(sum(share.memory_mib for share in pod_shares)),
    }
    if any(share.uuid not in cards for share in own.cards):
        return sizes
    return sizes | {"ALIYUN_COM_GPU_MEM_IDX": ",".join(str(cards[share.uuid].index) for share in own.cards)}
