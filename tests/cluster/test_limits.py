"""The layers that hold a share, inside real containers on simulated cards."""

import pytest

from tests.cluster.driving import container, memory, on_node, pod
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
PYTHON = "$(command -v python)"
CLIENT = "/usr/local/bin/cuda-client"
# Loads NVIDIA's library by its versioned name, as no ordinary program does. An argument is a FIFO to wait on.
ESCAPE = """
import ctypes, glob, sys, time
cuda = ctypes.CDLL(max(glob.glob("/usr/lib/*/libcuda.so.*.*")))
context, pointer = ctypes.c_void_p(), ctypes.c_uint64()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxSetCurrent(context)
sys.argv[1:] and open(sys.argv[1]).read()
print(cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(3 << 30)), flush=True)
time.sleep(3600)
"""


def layers(cluster):
    return {tenant["pod"]: tenant["enforcement"] for card in cluster.cards() for tenant in card["tenants"]}


def assert_held_to_2048(cluster, name, prefix=""):
    script = f"for mib in 1500 2049; do {prefix} {PYTHON} {CLIENT} alloc $mib; done"
    assert (
        cluster.exec(name, "sh", "-c", script, check=False).stdout
        == "CUDA_SUCCESS\nCUDA_ERROR_OUT_OF_MEMORY\n"
    )


def test_the_limit_holds_for_any_user_any_environment_and_after_a_restart(cluster):
    locked_down = {"runAsUser": 4321, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
    variables = {"NVIDIA_VISIBLE_DEVICES": "all", "CUDA_DISABLE_CONTROL": "true", "LD_PRELOAD": ""}
    tenant = container(
        memory(2048),
        securityContext=locked_down,
        env=[{"name": name, "value": value} for name, value in variables.items()],
    )
    cluster.apply(pod("tenant", containers=[tenant], **on_node("node1")))
    cluster.running("tenant")
    assert_held_to_2048(cluster, "tenant")
    assert_held_to_2048(cluster, "tenant", "env -i")
    assert_held_to_2048(
        cluster, "tenant", "env LD_LIBRARY_PATH=$(echo /usr/lib/*-linux-gnu) CUDA_DEVICE_MEMORY_LIMIT=99g"
    )

    # The container dies with memory in hand, which its successor must get back.
    die = "cuda-client alloc 1700 --hold 3600 | (read held; kill 1)"
    cluster.exec("tenant", "sh", "-c", die, check=False)

    def restarted():
        status = cluster.pods()["tenant"]["status"]["containerStatuses"][0]
        return status["restartCount"] == 1 and "running" in status["state"]

    eventually(restarted)
    assert_held_to_2048(cluster, "tenant")


def test_the_driver_holds_a_program_that_gets_round_the_shim_where_it_can(cluster):
    working = container(memory(2048), command=["cuda-client", "work"])
    escaping = container(
        memory(2048), command=["sh", "-c", 'mkfifo /tmp/go; exec python -c "$0" /tmp/go', ESCAPE]
    )
    cluster.apply(
        pod("plain", containers=[working], **on_node("node1")),
        pod("whole", {"nvidia.com/gpu": 1}),
        pod("escaping", containers=[escaping], **on_node("node2")),
    )
    eventually(lambda: layers(cluster) == {"plain": "shim", "whole": "card", "escaping": "driver"})
    cluster.exec("escaping", "sh", "-c", "echo > /tmp/go")
    assert cluster.logs("escaping") == "2\n"  # CUDA_ERROR_OUT_OF_MEMORY


def test_the_watchdog_reports_and_evicts_a_container_over_its_grant(cluster):
    escaping = container(memory(1024), command=["python", "-c", ESCAPE])
    offender = pod("offender", containers=[container({}, "first"), escaping], **on_node("node1"))
    offender["metadata"]["labels"] = {"protected": "yes"}
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"protected": "yes"}}}
    cluster.apply(
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "keep"},
            "spec": budget,
        },
        offender,
        pod(
            "neighbour",
            containers=[container(memory(1024), command=["cuda-client", "work"])],
            **on_node("node1"),
        ),
    )
    assert "container main holds 3" in cluster.event("offender", "OverGrant")
    assert "disruption budget" in cluster.event("offender", "OverGrantNotEvicted")
    eventually(lambda: layers(cluster) == {"offender": "watchdog", "neighbour": "shim"})
    assert max(card["unaccounted_mib"] for card in cluster.cards()) > 2048, "the excess is not granted again"
    cluster.kubectl("delete", "poddisruptionbudget", "keep")
    assert "its Grant is 1024 MiB" in cluster.event("offender", "OverGrantEvicted")
    eventually(lambda: list(cluster.pods()) == ["neighbour"])


def test_a_share_with_no_compute_figure_gets_what_is_not_booked(cluster):
    card = cluster.cards("node1")[0]["uuid"]

    def cap_percent():
        return cluster.exec("open", "grep", "^card", "/.gpupool/limits/limits").stdout.split()[-1]

    cluster.apply(pod("open", memory(1024), card=card))
    cluster.running("open")
    assert cap_percent() == "100"
    cluster.apply(pod("booked", memory(1024) | {"gpupool.io/compute": 70}, card=card))
    eventually(lambda: cap_percent() == "30")
    cluster.kubectl("delete", "pod", "booked")
    eventually(lambda: cap_percent() == "100")
