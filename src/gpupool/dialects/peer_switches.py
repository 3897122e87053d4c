"""The peers' switches for enforcement and queues, none of which gpupool obeys."""

from gpupool.dialects.pod_view import ContainerView, PodView
from gpupool.dialects.problems import Code, Problems

# Each with the values that ask for nothing.
_OFF = ("false", "0")
_SWITCHES = {
    "CUDA_DISABLE_CONTROL": _OFF,
    "CUDA_OVERSUBSCRIBE": _OFF,
    "CGPU_DISABLE": _OFF,
    "GPU_CORE_UTILIZATION_POLICY": ("default", "force"),
}
_LIMIT_PREFIXES = ("CUDA_DEVICE_MEMORY_LIMIT", "CUDA_DEVICE_SM_LIMIT", "NVIDIA_GPU_MEMORY_")
_WEBHOOK_LABEL = "hami.io/webhook"
_QUEUE_KEYS = ("kai.scheduler/queue", "runai/queue", "scheduling.volcano.sh/queue-name")


def check_container(container: ContainerView, problems: Problems) -> None:
    for name, value in container.variables.items():
        switched = name in _SWITCHES and value.text.lower() not in _SWITCHES[name]
        if switched or name.startswith(_LIMIT_PREFIXES):
            problems.warning(
                Code.NO_EFFECT,
                value.path,
                f"{name} has no effect: no variable changes a container's limits. "
                "Remove it, and ask for the size that you need.",
            )


def check_pod(pod: PodView) -> None:
    if (opt_out := pod.label(_WEBHOOK_LABEL)) and opt_out.text == "ignore":
        pod.problems.warning(Code.NO_EFFECT, opt_out.path, "no GPU pod skips gpupool's webhook. Remove it.")
    for key in _QUEUE_KEYS:
        if queue := pod.label(key) or pod.annotation(key):
            pod.problems.notice(
                Code.NO_EFFECT,
                queue.path,
                f"gpupool schedules this pod, so the queue {queue} does not apply. "
                "A GpuQuota gives a team its part of the pool.",
            )
