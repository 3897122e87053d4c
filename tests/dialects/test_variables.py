"""The variables that each syntax's applications read."""

import pytest

from gpupool.dialects import DialectSettings, application_variables, read_pod
from gpupool.model.card import Card
from gpupool.model.grant import CardShare, ContainerGrant, Grant
from tests.dialects.builders import container, pod, pod_of

CARDS = {f"GPU-{i}": Card(uuid=f"GPU-{i}", index=i, model="Tesla T4", memory_mib=15000) for i in (2, 3)}


def variables(manifest, cards=CARDS, name="main"):
    request = read_pod(manifest, DialectSettings()).request
    grants = [
        ContainerGrant(
            container=asked.container,
            whole=asked.whole,
            cards=tuple(
                CardShare(uuid=uuid, memory_mib=asked.memory_on(15000), compute_percent=asked.compute_percent)
                for uuid in list(CARDS)[: asked.gpus]
            ),
        )
        for asked in request.containers
    ]
    return application_variables(
        request, Grant(node="n", containers=tuple(grants)), name, cards, DialectSettings()
    )


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (pod({"nvidia.com/gpu": 1}), {}),
        (pod({"aliyun.com/gpu": 1}), {}),
        (
            pod_of(container({"aliyun.com/gpu-mem": 3}), container({"aliyun.com/gpu-mem": 2}, name="other")),
            {
                "ALIYUN_COM_GPU_MEM_CONTAINER": "3",
                "ALIYUN_COM_GPU_MEM_POD": "5",
                "ALIYUN_COM_GPU_MEM_DEV": "3",
                "ALIYUN_COM_GPU_MEM_IDX": "2",
            },
        ),
        (pod({"virtaitech.com/gpu": 2}), {"ORION_VGPU": "2", "ORION_GMEM": "3750"}),
        (
            pod({"nvidia.com/gpu": 2, "nvidia.com/gpumem": 3000, "nvidia.com/gpucores": 30}),
            {
                "CUDA_DEVICE_MEMORY_LIMIT_0": "3000m",
                "CUDA_DEVICE_MEMORY_LIMIT_1": "3000m",
                "CUDA_DEVICE_SM_LIMIT": "30",
            },
        ),
        (
            pod({"volcano.sh/vgpu-memory": 3000}),
            {"CUDA_DEVICE_MEMORY_LIMIT_0": "3000m", "CUDA_DEVICE_SM_LIMIT": "0"},
        ),
        (
            pod(annotations={"gpu-fraction": "0.5"}),
            {"GPU_PORTION": "0.5", "RUNAI_NUM_OF_GPUS": "0.5", "CUDA_DEVICE_MEMORY_LIMIT": "7500m"},
        ),
        (
            pod(annotations={"gpu-memory": "2000"}),
            {"GPU_PORTION": "0.14", "RUNAI_NUM_OF_GPUS": "0.14", "CUDA_DEVICE_MEMORY_LIMIT": "2000m"},
        ),
    ],
)
def test_variables(manifest, expected):
    assert variables(manifest) == expected


def test_what_depends_on_a_lost_card_is_left_out():
    assert set(variables(pod({"aliyun.com/gpu-mem": 3}), cards={})) == {
        "ALIYUN_COM_GPU_MEM_DEV",
        "ALIYUN_COM_GPU_MEM_CONTAINER",
        "ALIYUN_COM_GPU_MEM_POD",
    }


def test_a_container_with_no_grant_gets_none():
    assert variables(pod({"aliyun.com/gpu-mem": 3}), name="proxy") == {}
