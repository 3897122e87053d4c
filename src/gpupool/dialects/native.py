"""gpupool's own syntax."""

from gpupool.dialects.ask import Ask
from gpupool.dialects.pod_view import ContainerView, PodView
from gpupool.dialects.problems import Code
from gpupool.dialects.settings import DialectSettings
from gpupool.model.names import GROUP, SHARE_RESOURCE
from gpupool.model.request import Policy

NAME = "native"
MEMORY = f"{GROUP}/memory"
COMPUTE = f"{GROUP}/compute"
RESOURCES = (SHARE_RESOURCE, MEMORY, COMPUTE)

MODELS = f"{GROUP}/models"
POLICY = f"{GROUP}/policy"
ELASTIC = f"{GROUP}/elastic"
REMOTE = f"{GROUP}/remote"
ANNOTATIONS = (MODELS, POLICY, ELASTIC, REMOTE)

POLICIES = {"pack": Policy.PACK, "binpack": Policy.PACK, "spread": Policy.SPREAD}


def read(container: ContainerView, pod: PodView, settings: DialectSettings) -> Ask | None:
    """Sizes only: admission puts `gpupool.io/vgpu` on the shares of every syntax, so it marks none."""
    memory, compute = container.limit(MEMORY), container.limit(COMPUTE)
    source = memory or compute
    if source is None:
        return None
    return Ask(
        dialect=NAME,
        source=source,
        memory_mib=memory.bytes_as_mib() if memory else None,
        compute_percent=compute.percent() if compute else None,
        counted_by_nvidia_key=True,
        zero_count_key=SHARE_RESOURCE if container.turns_off(SHARE_RESOURCE) else None,
    )


def policy(pod: PodView) -> Policy | None:
    value = pod.annotation(POLICY)
    if value is None:
        return None
    if value.text.lower() not in POLICIES:
        raise value.refusal(Code.INVALID_VALUE, f"{value} is not a policy. Write pack or spread.")
    return POLICIES[value.text.lower()]
