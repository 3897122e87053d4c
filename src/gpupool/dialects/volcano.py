"""Volcano vGPU: HAMi's rules under other names."""

from gpupool.dialects import hami
from gpupool.dialects.ask import Ask
from gpupool.dialects.pod_view import ContainerView, PodView
from gpupool.dialects.settings import DialectSettings

NAME = "volcano"
COUNT = "volcano.sh/vgpu-number"
MEMORY = "volcano.sh/vgpu-memory"
MEMORY_PERCENT = "volcano.sh/vgpu-memory-percentage"
COMPUTE = "volcano.sh/vgpu-cores"
RESOURCES = (COUNT, MEMORY, MEMORY_PERCENT, COMPUTE)

MODE = "volcano.sh/vgpu-mode"
ANNOTATIONS = (MODE,)


def read(container: ContainerView, pod: PodView, settings: DialectSettings) -> Ask | None:
    count, memory, percent, compute = (container.limit(key) for key in RESOURCES)
    source = memory or percent or compute or count
    if source is None:
        return None
    return Ask(
        dialect=NAME,
        source=source,
        gpus=count.card_count() if count else None,
        memory_mib=memory.memory_mib(settings.volcano_memory_factor) if memory else None,
        memory_percent=hami.memory_percent(percent, memory, pod),
        compute_percent=compute.percent() if compute else None,
        implied_memory_percent=100,
        zero_count_key=COUNT if container.turns_off(COUNT) else None,
    )
