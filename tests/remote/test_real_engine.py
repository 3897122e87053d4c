"""LUPINE itself in a sandbox, over simulated cards."""

import json

import pytest

from tests.cluster.driving import cards_in, container, grant_of, memory, pod
from tests.cluster.fixtures import cluster  # noqa: F401
from tests.remote.engines import NO_REAL_ENGINE, real_engine
from tests.support.shared_sandbox import shared_sandbox
from tests.support.waiting import eventually

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(not real_engine(), reason=NO_REAL_ENGINE)]
SHARE_MIB = 2048
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 23456,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
NVML = """
import json, pynvml as n
n.nvmlInit()
cards = map(n.nvmlDeviceGetHandleByIndex, range(n.nvmlDeviceGetCount()))
print(json.dumps({n.nvmlDeviceGetUUID(each): n.nvmlDeviceGetMemoryInfo(each).total >> 20 for each in cards}))
"""
MAPPED = """
import ctypes
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
print(*{line.split()[-1] for line in open("/proc/self/maps") if "nghttp2" in line})
"""


@pytest.fixture(scope="module")
def sandbox(request):
    options = {"gpus": ["1xT4", "1xA10", "none"], "remote_engine": real_engine()}
    with shared_sandbox("real-engine", request.session, **options) as sandbox:
        yield sandbox


def start(cluster, name, cards, command, **spec):  # noqa: F811
    limits = memory(SHARE_MIB) | {"gpupool.io/vgpu": cards}
    main = container(limits, command=command, securityContext=RESTRICTED)
    cluster.kubectl("label", "namespace", cluster.namespace, "pod-security.kubernetes.io/enforce=restricted")
    cluster.apply(pod(name, annotations={"gpupool.io/remote": "true"}, containers=[main], **spec))
    return cluster.running(name)[name]


def legs_of(tenant):
    return {leg["node"]: leg["containers"][0]["cards"][0]["uuid"] for leg in grant_of(tenant)["legs"]}


def test_a_pod_on_a_node_with_no_card_adds_vectors_within_its_limit(cluster):  # noqa: F811
    def run(*argv):
        return cluster.exec("far", *argv, check=False).stdout.strip()

    tenant = start(
        cluster, "far", 1, ["cuda-client", "work"], nodeSelector={"kubernetes.io/hostname": "node3"}
    )
    (uuid,) = legs_of(tenant).values()
    assert tenant["spec"]["nodeName"] == "node3"
    assert not tenant["spec"].get("hostIPC")
    eventually(lambda: "Test PASSED" in cluster.logs("far"))
    assert cards_in(run("cuda-client", "info")) == {uuid: SHARE_MIB}
    assert json.loads(run("python", "-c", NVML)) == {uuid: SHARE_MIB}
    query = "--query-gpu=uuid,memory.total", "--format=csv,noheader"
    assert run("nvidia-smi", *query) == f"{uuid}, {SHARE_MIB} MiB"
    assert run("cuda-client", "vector-add", "--elements=500000") == "Test PASSED"
    assert run("cuda-client", "alloc", "512") == "CUDA_SUCCESS"
    # It would fit but for the first process, which the same limit holds.
    assert run("cuda-client", "alloc", "1600") == "CUDA_ERROR_OUT_OF_MEMORY"
    assert run("sh", "-c", "ls /dev/nvidia* /usr/lib/*/libnghttp2* /usr/lib/*/libcuda*") == ""
    assert run("python", "-c", MAPPED).startswith("/.gpupool-remote/")


def test_a_pod_uses_the_cards_of_two_nodes_at_once(cluster):  # noqa: F811
    legs = legs_of(start(cluster, "wide", 2, ["cuda-client", "work", "--hold-mib=1024"]))
    assert sorted(legs) == ["node1", "node2"]
    eventually(lambda: "Test PASSED" in cluster.logs("wide"))
    listed = [line.split(", ")[1:] for line in cluster.logs("wide").splitlines() if line.startswith("card ")]
    assert listed == [[f"{SHARE_MIB} MiB", uuid] for uuid in legs.values()]
    for node in legs:
        query = "nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"
        assert int(cluster.run(*query, node=node).stdout) > 1024
