"""Each mistake gets one problem, with its code, its field and its fix."""

from pathlib import Path

import pytest

from gpupool.dialects import Code, DialectSettings, gpu_resource_names, read_pod
from gpupool.dialects.syntaxes import ANNOTATIONS
from tests.dialects.builders import container, pod, pod_of

GPU = "nvidia.com/gpu"
ORION = {"virtaitech.com/gpu": 1}
KAI = "nvidia.com/container.main"
FROM_CONFIG_MAP = {"configMapKeyRef": {"name": "sizes", "key": "size"}}
TWO_CARDS = {"aliyun.com/gpu-count": "2"}

ERRORS = [
    (pod({GPU: "all"}), "InvalidValue", 'limits[nvidia.com/gpu]: "all" is not a number'),
    (pod({GPU: True}), "InvalidValue", "true is not a number"),
    (pod({GPU: -1}), "OutOfRange", "negative"),
    (pod({GPU: "1Gi"}), "OutOfRange", "not a number of cards"),
    (pod({GPU: 1.5}), "OutOfRange", "gpupool.io/vgpu: 2 with gpupool.io/compute: 75"),
    (pod({GPU: 0.005}), "OutOfRange", "0.01 or more"),
    (pod(requests={GPU: 1}), "LimitMissing", "Add nvidia.com/gpu: 1 under limits"),
    (pod({GPU: 1}, requests={"nvidia.com/gpumem": 3000}), "LimitMissing", "requests[nvidia.com/gpumem]"),
    (pod({GPU: 1}, requests={GPU: 0.5}), "RequestDiffersFromLimit", "0.5 must equal the limit, 1"),
    (pod({"gpupool.io/memory": 8000}), "OutOfRange", "8000 bytes"),
    (pod({"gpupool.io/memory": "8GB"}), "InvalidValue", "Write 8Gi"),
    (pod({"gpupool.io/memory": "0.3Gi"}), "InvalidValue", "Write 308Mi"),
    (pod({"gpupool.io/memory": "1e99"}), "OutOfRange", "too large"),
    (pod({"gpupool.io/compute": 101}), "OutOfRange", "1 to 100"),
    (pod({"gpupool.io/vgpu": 0.5}), "InvalidValue", "whole number"),
    (pod({"gpupool.io/mem": "4Gi"}), "UnknownKey", "gpupool.io/memory"),
    (pod({"gpu": 1}), "UnknownKey", "Write nvidia.com/gpu."),
    (pod({"nvidia.com/gpumem": "512m"}), "InvalidValue", "MiB is Mi"),
    (pod({"nvidia.com/gpumem-percentage": 150}), "OutOfRange", "150 is over 100"),
    (pod({"nvidia.com/mig-1g.5GB+me": 1}), "UnknownKey", "Write nvidia.com/mig-1g.5gb.me"),
    (pod({GPU: 0.5}, annotations={"nvidia.com/vgpu-mode": "mig"}), "NotServed", "MIG"),
    (pod({GPU: 1, "aliyun.com/gpu-mem": 4}), "MixedSyntaxes", "aliyun.com/gpu-mem (4)"),
    (pod({GPU: 1, "gpupool.io/vgpu": 1}), "MixedSyntaxes", "Remove one"),
    (pod({GPU: 0.5, "nvidia.com/gpumem": 4000}), "MixedSyntaxes", "nvidia.com/gpu (0.5)"),
    (pod({"gpupool.io/compute": 5, "nvidia.com/gpumem": 4000}), "MixedSyntaxes", "gpupool.io/compute"),
    (pod({"gpupool.io/vgpu": 2, **ORION}), "ConflictingValues", "counts 2 cards"),
    (pod({"aliyun.com/gpu-mem": 5}, labels=TWO_CARDS), "ConflictingValues", "such as 6"),
    (
        pod({"aliyun.com/gpu-mem": 4, "aliyun.com/gpu-core.percentage": 30}, labels=TWO_CARDS),
        "ConflictingValues",
        "each of the 2 cards",
    ),
    (pod({"aliyun.com/gpu-mem": 4}, labels={"aliyun.com/gpu-count": 2}), "InvalidField", "quotes"),
    (pod({"aliyun.com/gpu-mem": 4, "aliyun.com/gpu-count": 2}), "MisplacedKey", "metadata.labels"),
    (pod(ORION, env={"ORION_GMEM": 4096}), "InvalidField", "env[0].value"),
    (pod(ORION, env={"ORION_GMEM": "0"}), "OutOfRange", "Write a positive size, or remove it."),
    (pod({"aliyun.com/gpu-mem": 8}, labels={"aliyun.com/gpu-count": "0"}), "OutOfRange", "number of cards"),
    (pod(annotations={"gpu-fraction": "0.5", "gpu-fraction-num-devices": "0"}), "OutOfRange", "of cards"),
    (pod(annotations={f"{KAI}.gpu-memory.limit": "0"}), "OutOfRange", "0 bytes"),
    (pod(ORION, env={"ORION_RATIO": "50%"}), "InvalidValue", '"50%"'),
    (pod(ORION, env={"ORION_GMEM": FROM_CONFIG_MAP}), "UnreadableVariable", "env[0].valueFrom"),
    (pod(annotations={"gpu-fraction": "1.5"}), "OutOfRange", "gpu-fraction-num-devices"),
    (pod(annotations={"gpu-fraction": "0,5"}), "InvalidValue", "0.5"),
    (pod(annotations={"gpu-fraction": "0.5", "gpu-memory": "2000"}), "ConflictingValues", "Remove one"),
    (pod(annotations={"gpu-fraction-num-devices": "2"}), "LimitMissing", "Add gpu-fraction"),
    (
        pod(annotations={"gpu-fraction": "0.5", "gpu-fraction-container-name": "mian"}),
        "UnknownContainer",
        "Name one of: main",
    ),
    (
        pod_of(container(), container({GPU: 1}, name="other"), annotations={"gpu-fraction": "0.5"}),
        "MixedSyntaxes",
        "other asks for whole cards",
    ),
    (
        pod(annotations={"nvidia.com/container.x.gpu-memory.limit": "1Gi"}),
        "UnknownContainer",
        "no container x",
    ),
    (pod(annotations={f"{KAI}.gpu-memory.limit": "4096"}), "OutOfRange", "less than 1 MiB"),
    (
        pod(annotations={f"{KAI}.gpu-memory.limit": "1Gi", f"{KAI}.gpu-memory.request": "2Gi"}),
        "ConflictingValues",
        "over the limit",
    ),
    (pod({"gpu-fraction": "0.5"}), "MisplacedKey", "metadata.annotations"),
    (pod({GPU: 1}, annotations={"gpupool.io/policy": "dense"}), "InvalidValue", "pack or spread"),
    (pod({GPU: 0.5}, annotations={"gpupool.io/elastic": "maybe"}), "InvalidValue", '"true" or "false"'),
    (pod({GPU: 1}, annotations={"prometheus.io/port": 9090}), "InvalidField", "quotes"),
    (pod(resources={"limits": {GPU: 1}}), "MisplacedKey", "spec.resources.limits"),
    (pod_of(container(resources={GPU: 1})), "MisplacedKey", "resources[nvidia.com/gpu]"),
    (pod_of(container(resources={"limit": {GPU: 1}})), "MisplacedKey", "resources.limit["),
    (pod_of(container(resources={"limits": "nvidia.com/gpu:1"})), "InvalidField", "space after the colon"),
    (pod_of(container(resources={"limits": [{GPU: 1}]})), "InvalidField", "but is a list"),
    (pod_of(container({GPU: 1}), container()), "InvalidField", "2 containers are called main"),
]

WARNINGS = [
    (pod({"nvidia.com/gpus": 1}), "UnknownKey", "Write nvidia.com/gpu."),
    (pod({"nvidia.com/GPU": 1}), "UnknownKey", "Write nvidia.com/gpu."),
    (pod({"nvidia/gpu": 1}), "UnknownKey", "Write nvidia.com/gpu."),
    (pod({"nvidia.com/gup": 1}), "UnknownKey", "Write nvidia.com/gpu."),
    (pod({GPU: 1, "nvidia.com/gpu-memory": 3000}), "UnknownKey", "Write nvidia.com/gpumem."),
    (pod({"aliyun.com/gpu-core": 30}), "UnknownKey", "Write aliyun.com/gpu-core.percentage."),
    (pod({"koordinator.sh/gpu-core": 50}), "NotServed", "gpupool.io/compute"),
    (pod({GPU: None}), "NoEffect", "counts as 0"),
    (pod({GPU: 0, "nvidia.com/gpumem": 4000}), "NoEffect", "nvidia.com/gpu is 0"),
    (pod({"nvidia.com/gpumem": 4}), "UnlikelySize", "4 MiB"),
    (pod({"aliyun.com/gpu-mem": 4096}), "UnlikelySize", "more than any card"),
    (pod({"nvidia.com/gpucores": 150}), "Adjusted", "read as 100"),
    (pod({"nvidia.com/gpu.shared": 2}), "Adjusted", "2 different cards"),
    (pod({GPU: 1}, annotations={"gpupool.io/model": "T4"}), "UnknownKey", "Write gpupool.io/models."),
    (pod(annotations={"gpu_fraction": "0.5"}), "UnknownKey", "Write gpu-fraction."),
    (pod(labels={"gpu-fraction": "0.5"}), "MisplacedKey", "metadata.annotations"),
    (pod({"aliyun.com/gpu-mem": 4}, annotations=TWO_CARDS), "MisplacedKey", "metadata.labels"),
    (pod({GPU: 1}, annotations={"hami.io/gpu-scheduler-policy": "mutex"}), "NoEffect", "card to itself"),
    (pod({GPU: 0.5}, env={"CUDA_DISABLE_CONTROL": "true"}), "NoEffect", "CUDA_DISABLE_CONTROL"),
    (pod({GPU: 0.5}, env={"GPU_CORE_UTILIZATION_POLICY": "disable"}), "NoEffect", "limits"),
    (pod({GPU: 0.5}, env={"CUDA_DEVICE_MEMORY_LIMIT_0": "99g"}), "NoEffect", "limits"),
    (pod({GPU: 0.5}, labels={"hami.io/webhook": "ignore"}), "NoEffect", "webhook"),
    (pod(env={"ORION_GMEM": "4096"}), "NoEffect", "virtaitech.com/gpu"),
    (pod(ORION, env={"ORION_MEM": "4096"}), "UnknownKey", "Write ORION_GMEM."),
    (pod(ORION, env={"ORION_RESERVED": FROM_CONFIG_MAP}), "UnreadableVariable", "not set"),
    (pod_of(container(ORION, envFrom=[{"configMapRef": {"name": "x"}}])), "UnreadableVariable", "envFrom"),
]


def problems_of(manifest):
    return list(read_pod(manifest, DialectSettings()).problems)


@pytest.mark.parametrize(
    ("severity", "manifest", "code", "text"),
    [("error", *row) for row in ERRORS] + [("warning", *row) for row in WARNINGS],
)
def test_mistake(severity, manifest, code, text):
    (problem,) = problems_of(manifest)
    assert (problem.severity, problem.code) == (severity, code)
    assert text in problem.message
    assert problem.message.startswith(f"{code}: {problem.field}: ")


@pytest.mark.parametrize(
    "manifest",
    [
        pod(
            {
                GPU: 1,
                "cpu": 2,
                "memory": "1Gi",
                "hugepages-2Mi": "1Gi",
                "rdma/hca": 1,
                "nvidia.com/hostdev": 1,
            }
        ),
        pod({"amd.com/gpu": 1, "gpu.intel.com/i915": 1, "google.com/tpu": 1, "nvidia.com/mig-1g.5gb": 0}),
        pod({GPU: 1}, annotations={"policy": "x", "memory": "x"}, labels={GPU: "true", "gpu": "on"}),
        pod({GPU: 0.5}, env={"GPU_CORE_UTILIZATION_POLICY": "force", "ORION_GROUP_ID": "x", "EMPTY": None}),
        pod(env={"PORT": 8080}),
    ],
)
def test_what_is_not_about_our_gpus_passes_in_silence(manifest):
    assert problems_of(manifest) == []


def test_each_container_reports_its_own_mistake():
    manifest = pod_of(container({GPU: "x"}), container({GPU: -1}, name="second"))
    assert [problem.path[2] for problem in problems_of(manifest)] == [0, 1]


def test_the_manual_names_every_code_and_key():
    manual = (Path(__file__).parents[2] / "docs/reference/requests.md").read_text()
    names = [*Code, *gpu_resource_names(DialectSettings()), *ANNOTATIONS]
    assert [name for name in names if f"`{name}" not in manual] == []
