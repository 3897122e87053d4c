"""HAMi: `nvidia.com/gpu` counts the cards, and further limits size the share of each."""

from gpupool.dialects import mig
from gpupool.dialects.ask import Ask
from gpupool.dialects.native import POLICIES
from gpupool.dialects.pod_view import ContainerView, PodView
from gpupool.dialects.problems import Code
from gpupool.dialects.settings import DialectSettings
from gpupool.dialects.values import Value
from gpupool.model.grant import ContainerGrant
from gpupool.model.names import WHOLE_CARD_RESOURCE
from gpupool.model.request import Policy

NAME = "hami"
MEMORY = "nvidia.com/gpumem"
MEMORY_PERCENT = "nvidia.com/gpumem-percentage"
COMPUTE = "nvidia.com/gpucores"
PRIORITY = "nvidia.com/priority"
RESOURCES = (MEMORY, MEMORY_PERCENT, COMPUTE, PRIORITY)

USE_MODELS = "nvidia.com/use-gputype"
AVOID_MODELS = "nvidia.com/nouse-gputype"
USE_UUIDS = "nvidia.com/use-gpuuuid"
AVOID_UUIDS = "nvidia.com/nouse-gpuuuid"
NUMA_BIND = "nvidia.com/numa-bind"
MODE = "nvidia.com/vgpu-mode"
NODE_POLICY = "hami.io/node-scheduler-policy"
CARD_POLICY = "hami.io/gpu-scheduler-policy"
ANNOTATIONS = (USE_MODELS, AVOID_MODELS, USE_UUIDS, AVOID_UUIDS, NUMA_BIND, MODE, NODE_POLICY, CARD_POLICY)


def read(container: ContainerView, pod: PodView, settings: DialectSettings) -> Ask | None:
    if priority := container.limit(PRIORITY):
        pod.problems.notice(
            Code.NO_EFFECT,
            priority.path,
            f"gpupool pauses no tenant for another. Book compute with {COMPUTE}.",
        )
    memory, percent, compute = (container.limit(key) for key in (MEMORY, MEMORY_PERCENT, COMPUTE))
    source = memory or percent or compute
    if source is None:
        return None
    return Ask(
        dialect=NAME,
        source=source,
        memory_mib=memory.memory_mib(settings.hami_memory_factor) if memory else None,
        memory_percent=memory_percent(percent, memory, pod),
        compute_percent=_capped_percent(compute, pod) if compute else None,
        implied_memory_percent=100,
        counted_by_nvidia_key=True,
        zero_count_key=WHOLE_CARD_RESOURCE if container.turns_off(WHOLE_CARD_RESOURCE) else None,
    )


def memory_percent(percent: Value | None, memory: Value | None, pod: PodView) -> int | None:
    """The percentage, unless an absolute size stands beside it."""
    if percent is None:
        return None
    amount = percent.percent()
    if memory is None:
        return amount
    pod.problems.warning(
        Code.NO_EFFECT, percent.path, f"{percent} is ignored, since {memory.key} ({memory}) wins. Remove one."
    )
    return None


def _capped_percent(compute: Value, pod: PodView) -> int:
    if compute.integer() > 100:
        pod.problems.warning(
            Code.ADJUSTED, compute.path, f"{compute} is read as 100, all of each card. Write 100 or less."
        )
    return min(compute.integer(), 100)


def policy(pod: PodView, key: str) -> Policy | None:
    """The first policy in the list that gpupool has."""
    value = pod.annotation(key)
    if value is None:
        return None
    words = [word.lower() for word in value.words()]
    if any(word not in POLICIES for word in words):
        pod.problems.warning(
            Code.NO_EFFECT,
            value.path,
            f"of {value}, only binpack and spread count. For one NUMA node set {NUMA_BIND}; "
            f"for a card to itself ask for {WHOLE_CARD_RESOURCE} alone.",
        )
    return next((POLICIES[word] for word in words if word in POLICIES), None)


def check_mode(pod: PodView, key: str) -> None:
    value = pod.annotation(key)
    if value is None or "hami-core" in value.words():
        return
    if value.text.lower() == "mig":
        # A software limit is not the hardware isolation that was asked for.
        raise value.refusal(
            Code.NOT_SERVED,
            "gpupool cuts no MIG instance to a pod's size. Remove the annotation, and either keep the share "
            f"or ask for an instance by its profile, as in {mig.EXAMPLE}.",
        )
    pod.problems.warning(
        Code.NO_EFFECT,
        value.path,
        f"{value} is not a mode of gpupool, which has only hami-core's. Remove it.",
    )


def variables(own: ContainerGrant) -> dict[str, str]:
    limits = {f"CUDA_DEVICE_MEMORY_LIMIT_{i}": f"{share.memory_mib}m" for i, share in enumerate(own.cards)}
    return limits | {"CUDA_DEVICE_SM_LIMIT": str(own.cards[0].compute_percent or 0)}
