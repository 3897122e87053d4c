"""Each syntax, read into a Request."""

import msgspec
import pytest

from gpupool.dialects import DialectSettings, Severity, read_pod
from gpupool.model.request import CardFilter, Policy, Role
from tests.dialects.builders import container, pod, pod_of

GPU = "nvidia.com/gpu"
ORION = {"virtaitech.com/gpu": 1}
KAI_MEMORY = "nvidia.com/container.main.gpu-memory"


def read(manifest, **settings):
    reading = read_pod(manifest, DialectSettings(**settings))
    assert [problem.message for problem in reading.problems if problem.severity is Severity.ERROR] == []
    return reading.request


def sizes(manifest, **settings):
    (only,) = read(manifest, **settings).containers
    return only.gpus, only.memory_mib, only.memory_percent, only.compute_percent, only.implied_memory_percent


# Cards, MiB, memory percent, compute percent, implied memory percent.
SHARES = [
    (
        pod({"gpupool.io/vgpu": 2, "gpupool.io/memory": "8Gi", "gpupool.io/compute": 30}),
        (2, 8192, None, 30, None),
    ),
    (pod({"gpupool.io/memory": "1.5Gi"}), (1, 1536, None, None, None)),
    (pod({"gpupool.io/memory": "8G"}), (1, 7630, None, None, None)),
    (pod({"gpupool.io/compute": 30}), (1, None, None, 30, 30)),
    (pod({"gpupool.io/vgpu": 1}), (1, None, None, None, 25)),
    (pod({GPU: 2, "gpupool.io/memory": "4Gi"}), (2, 4096, None, None, None)),
    (pod({GPU: 0, "gpupool.io/memory": "4Gi"}), (1, 4096, None, None, None)),
    (pod({GPU: 0.5}), (1, None, 50, 50, None)),
    (pod({GPU: "500m"}, requests={GPU: ".5"}), (1, None, 50, 50, None)),
    (pod({GPU: 0.125}), (1, None, 12.5, 12, None)),
    (pod({GPU: 0.29}), (1, None, 29, 29, None)),
    (pod({"nvidia.com/gpu.shared": 1}), (1, None, None, None, 25)),
    (pod({"aliyun.com/gpu-mem": 10, "aliyun.com/gpu-core.percentage": 30}), (1, 10240, None, 30, None)),
    (pod({"aliyun.com/gpu-mem": "4Gi"}), (1, 4096, None, None, None)),
    (pod({"aliyun.com/gpu-mem": 8}, labels={"aliyun.com/gpu-count": "4"}), (4, 2048, None, None, None)),
    (pod({"aliyun.com/gpu-core.percentage": 30}), (1, None, None, 30, 30)),
    (pod(ORION), (1, None, None, None, 25)),
    (pod(ORION, env={"ORION_GMEM": "4096", "ORION_RATIO": "100"}), (1, 4096, None, 100, None)),
    (pod(ORION, env={"ORION_GMEM": "4096", "ORION_RATIO": "0"}), (1, 4096, None, None, None)),
    (pod(ORION, env={"ORION_GMEM": "", "ORION_RATIO": "40"}), (1, None, None, 40, 40)),
    (
        pod(
            ORION,
            env={"ORION_GMEM": {"fieldRef": {"fieldPath": "metadata.annotations['size']"}}},
            annotations={"size": "2048"},
        ),
        (1, 2048, None, None, None),
    ),
    (pod({GPU: 2, "nvidia.com/gpumem": "20k"}), (2, 20000, None, None, None)),
    (pod({"nvidia.com/gpumem": "4Gi"}), (1, 4096, None, None, None)),
    (pod({"nvidia.com/gpumem": "4Ki"}), (1, 4096, None, None, None)),
    (pod({GPU: 1, "nvidia.com/gpucores": 30}), (1, None, None, 30, 100)),
    (pod({GPU: 1, "nvidia.com/gpucores": 150}), (1, None, None, 100, 100)),
    (pod({"nvidia.com/gpumem": 0, "nvidia.com/gpumem-percentage": 50}), (1, None, 50, None, None)),
    (pod(annotations={"gpu-fraction": "0.07", "gpu-fraction-num-devices": "2"}), (2, None, 7, None, None)),
    (pod(annotations={"gpu-memory": "2000", "gpu-fraction": ""}), (1, 2000, None, None, None)),
    (pod(annotations={f"{KAI_MEMORY}.request": "2Gi"}), (1, 2048, None, None, None)),
    (
        pod(annotations={f"{KAI_MEMORY}.request": "2Gi", f"{KAI_MEMORY}.limit": "3Gi"}),
        (1, 3072, None, None, None),
    ),
    (pod({"volcano.sh/vgpu-number": 2}), (2, None, None, None, 100)),
    (pod({"volcano.sh/vgpu-memory-percentage": 40, "volcano.sh/vgpu-cores": 5}), (1, None, 40, 5, None)),
]


@pytest.mark.parametrize(("manifest", "expected"), SHARES)
def test_shares(manifest, expected):
    assert sizes(manifest) == expected
    assert not read(manifest).containers[0].whole


@pytest.mark.parametrize(
    "limits",
    [
        {GPU: 2},
        {GPU: "2000m"},
        {GPU: 2.0},
        {GPU: 2, "nvidia.com/gpumem": 0, "nvidia.com/gpucores": "0", "gpupool.io/vgpu": 0},
        {GPU: 2, "nvidia.com/priority": 1},
        {"aliyun.com/gpu": 2},
    ],
)
def test_whole_cards(limits):
    assert sizes(pod(limits)) == (2, None, None, None, None)
    assert read(pod(limits)).containers[0].whole


@pytest.mark.parametrize(
    "limits",
    [
        {"cpu": 1, "memory": "1Gi"},
        {GPU: 0},
        {GPU: "0", "nvidia.com/gpumem": 4000},
        {"gpupool.io/vgpu": 0, "gpupool.io/memory": "4Gi"},
        {"volcano.sh/vgpu-number": 0, "volcano.sh/vgpu-memory": 4000},
        {"aliyun.com/gpu-mem": 0},
        {"amd.com/gpu": 1},
    ],
)
def test_no_gpu(limits):
    assert read(pod(limits)) is None


@pytest.mark.parametrize(
    ("limits", "settings", "memory_mib"),
    [
        ({"aliyun.com/gpu-mem": "3k"}, {"aliyun_memory_unit": "MiB"}, 3000),
        ({"nvidia.com/gpumem": 4}, {"hami_memory_factor": 1024}, 4096),
        ({"nvidia.com/gpumem": "4Gi"}, {"hami_memory_factor": 1024}, 4096),
        ({"volcano.sh/vgpu-memory": 300}, {"volcano_memory_factor": 10}, 3000),
        ({"example.com/vgpu": 1}, {"orion_resource": "example.com/vgpu", "shares_per_card": 10}, 1600),
    ],
)
def test_settings(limits, settings, memory_mib):
    assert read(pod(limits), **settings).containers[0].memory_on(16000) == memory_mib


def test_settings_decode_from_chart_values():
    assert msgspec.convert({"sharesPerCard": 8}, DialectSettings).unsized_memory_percent == 12.5
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"sharesPerCard": 0}, DialectSettings)


def test_containers_come_in_starting_order_each_in_its_own_syntax():
    request = read(
        pod_of(
            container({"aliyun.com/gpu-mem": 2}, name="app"),
            container(name="proxy"),
            initContainers=[
                container({GPU: 1}, name="warm"),
                container({"nvidia.com/gpumem": 500}, name="side", restartPolicy="Always"),
            ],
        )
    )
    assert [(each.container, each.role, each.dialect) for each in request.containers] == [
        ("warm", Role.INIT, "nvidia"),
        ("side", Role.SIDECAR, "hami"),
        ("app", Role.APP, "alibaba"),
    ]


@pytest.mark.parametrize(("named", "expected"), [("", "first"), ("second", "second"), ("init", "init")])
def test_kai_chooses_its_container(named, expected):
    manifest = pod_of(
        container(name="first"),
        container(name="second"),
        initContainers=[container(name="init")],
        annotations={"gpu-fraction": "0.5", "gpu-fraction-container-name": named},
    )
    assert [each.container for each in read(manifest).containers] == [expected]


def test_card_filters():
    annotations = {
        "gpupool.io/models": "T4, A100",
        "nvidia.com/use-gputype": "A10,",
        "nvidia.com/nouse-gputype": "",
        "nvidia.com/use-gpuuuid": " GPU-1 , GPU-2",
        "nvidia.com/nouse-gpuuuid": "GPU-2",
        "nvidia.com/numa-bind": "True",
    }
    assert read(pod({GPU: 1}, annotations=annotations)).cards == CardFilter(
        models=("T4", "A100"),
        model_substrings=("A10",),
        uuids=("GPU-1", "GPU-2"),
        excluded_uuids=("GPU-2",),
        same_numa_node=True,
    )


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({}, (None, None)),
        ({"gpupool.io/policy": "spread", "hami.io/node-scheduler-policy": "binpack"}, (Policy.SPREAD,) * 2),
        ({"hami.io/node-scheduler-policy": "spread"}, (Policy.SPREAD, None)),
        ({"hami.io/gpu-scheduler-policy": "numa,binpack,spread"}, (None, Policy.PACK)),
    ],
)
def test_policies(annotations, expected):
    request = read(pod({GPU: 0.5}, annotations=annotations))
    assert (request.node_policy, request.card_policy) == expected


@pytest.mark.parametrize(
    ("manifest", "elastic", "remote"),
    [
        (pod(ORION, env={"ORION_RESERVED": "1", "ORION_CROSS_NODE": "0"}), False, False),
        (pod(ORION, env={"ORION_RESERVED": "0"}), True, False),
        (pod(ORION, env={"ORION_RESERVED": "true", "ORION_CROSS_NODE": "1"}), True, True),
        (pod(ORION, env={"ORION_RESERVED": "0"}, annotations={"gpupool.io/elastic": "false"}), False, False),
        (pod_of(container(ORION, env={"ORION_RESERVED": "0"}), container(ORION, name="held")), False, False),
        (
            pod({GPU: 0.5}, annotations={"gpupool.io/elastic": "true", "gpupool.io/remote": "true"}),
            True,
            True,
        ),
        (pod({GPU: 1}, annotations={"gpupool.io/elastic": "true"}), False, False),
    ],
)
def test_elastic_and_remote_are_recorded(manifest, elastic, remote):
    reading = read_pod(manifest, DialectSettings())
    assert (reading.request.elastic, reading.request.remote) == (elastic, remote)
