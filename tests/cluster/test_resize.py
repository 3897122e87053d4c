"""Resizes of running containers on simulated cards, and who may ask for one."""

import json
import sys

import pytest

from gpupool.kube.resizes import resizes_path
from gpupool.model.names import API_VERSION, GUARDED_ANNOTATIONS
from gpupool.sandbox.cluster.waiting import NotYetError
from tests.cluster.driving import container, granted_cards, memory, on_node, pod
from tests.cluster.test_limits import ESCAPE
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
# Holds 1.5 GiB in one process for life, and prints each total that CUDA reports to it.
FOLLOWER = """
import ctypes, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
free, total = ctypes.c_size_t(), ctypes.c_size_t()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxSetCurrent(context)
assert cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(1536 << 20)) == 0
last = None
while True:
    cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    if total.value != last:
        print(total.value >> 20, time.time(), flush=True)
    last = total.value
    time.sleep(0.02)
"""
AS_USER = """
file=$(mktemp) && trap 'rm $file' EXIT && kubectl config view --raw --flatten > $file
token=$(kubectl -n $1 create token $2) && export KUBECONFIG=$file
kubectl config set-credentials user --token=$token > /dev/null
kubectl config set-context --current --user=user --namespace=$1 > /dev/null
shift 2; "$@"
"""
GPUPOOL = (sys.executable, "-m", "gpupool")


def follower(name, limits, **spec):
    return pod(name, containers=[container(limits, command=["python", "-c", FOLLOWER])], **spec)


def sizes_seen(cluster, name="p"):
    return [int(line.split()[0]) for line in cluster.logs(name).splitlines()]


def gpu_resize(name="r", **spec):
    return {"apiVersion": API_VERSION, "kind": "GpuResize", "metadata": {"name": name}, "spec": spec}


def resize(cluster, **spec):
    path, request = resizes_path(cluster.namespace), gpu_resize(**{"pod": "p"} | spec)
    cluster.api.request("POST", path, request)
    status = eventually(lambda: cluster.api.get(f"{path}/r").get("status"))
    cluster.api.request("DELETE", f"{path}/r")
    return f"{status['reason']}: {status['message']}"


def test_a_running_container_follows_its_size_in_every_layer(cluster):
    card = cluster.cards("node2")[0]
    cluster.apply(
        follower("p", memory(2048), card=card["uuid"]),
        pod("neighbour", memory(card["memory_mib"] - 8192) | {"gpupool.io/compute": 40}, card=card["uuid"]),
    )
    cluster.running("p", "neighbour")
    assert sizes_seen(cluster) == [2048]
    eventually(lambda: "driver" in [t["enforcement"] for t in cluster.cards("node2")[0]["tenants"]])

    command = (*GPUPOOL, "resize", "p", "-n", cluster.namespace)
    grown = cluster.run(*command, "--memory", "6Gi", "--compute", "60")
    assert grown.stdout == "pod/p resized: main has 6 GiB, 60% compute; it had 2 GiB.\n"
    # The last program goes round the shim, so only the driver's own limit could stop its 3 GiB.
    checks = "cuda-client alloc 3500; cuda-client alloc 5000; grep ^card /.gpupool/limits/limits"
    checks += '; nvidia-smi --query-gpu=memory.total --format=csv,noheader; python -c "$0"'
    assert cluster.exec("p", "sh", "-c", checks, ESCAPE.replace("3600", "0")).stdout.splitlines() == [
        *("CUDA_SUCCESS", "CUDA_ERROR_OUT_OF_MEMORY", f"card {card['uuid']} 6144 60", "6144 MiB", "0")
    ]

    refused = cluster.run(*command, "--memory", "1Gi", check=False)
    assert refused.returncode == 1
    assert "MemoryInUse: asks 1 GiB, and main holds 1." in refused.stderr
    assert "InsufficientMemory: asks 9 GiB, and node2 card 0 has room for 8 GiB" in resize(
        cluster, memory="9Gi"
    )
    assert "InsufficientCompute" in resize(cluster, compute=61)
    assert "MemoryInUse" in cluster.event("p", "ResizeRefused", saying="asks 1 GiB")

    cluster.apply(pod("waiting", memory(5120), card=card["uuid"]))
    cluster.event("waiting", "InsufficientMemory")
    assert resize(cluster, memory="3Gi", compute=50).startswith("Resized")
    assert granted_cards(cluster.running("waiting")["p"]) == {card["uuid"]: 3072}
    eventually(lambda: sizes_seen(cluster)[-1] == 3072)
    assert sizes_seen(cluster) == [2048, 6144, 3072], "a refused shrink never touched the limit"

    cluster.exec("p", "sh", "-c", "kill 1", check=False)
    eventually(lambda: sizes_seen(cluster) == [3072])


def test_rbac_and_quotas_decide_and_annotations_gain_nothing(cluster):
    forged = dict.fromkeys(
        GUARDED_ANNOTATIONS, '{"version": 1, "node": "node1", "containers": [], "id": "x"}'
    )
    subject = {"kind": "ServiceAccount", "namespace": cluster.namespace}
    cluster.apply(
        follower("p", memory(2048), annotations=forged, **on_node("node1")),
        *({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": n}} for n in ("edit", "view")),
        *(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "RoleBinding",
                "metadata": {"name": role},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
                "subjects": [subject | {"name": role}],
            }
            for role in ("edit", "view")
        ),
        {
            "apiVersion": API_VERSION,
            "kind": "GpuQuota",
            "metadata": {"name": "team"},
            "spec": {"ceiling": {"memory": "4Gi"}},
        },
    )
    annotations = cluster.running("p")["p"]["metadata"]["annotations"]
    assert not forged.items() & annotations.items()
    assert sizes_seen(cluster) == [2048]

    def as_user(role, *argv):
        return cluster.run("sh", "-c", AS_USER, "sh", cluster.namespace, role, *argv, check=False)

    denied = as_user("view", *GPUPOOL, "resize", "p", "--memory", "3Gi")
    assert (denied.returncode, "Ask for the role edit" in denied.stderr) == (1, True)
    assert "resized" in as_user("edit", *GPUPOOL, "resize", "p", "--memory", "3Gi").stdout
    assert "QuotaExceeded" in resize(cluster, memory="5Gi")

    larger = annotations["gpupool.io/grant"].replace("2048", "9000")
    path = f"/api/v1/namespaces/{cluster.namespace}/pods/p"
    for key in GUARDED_ANNOTATIONS:
        for target in (path, f"{path}/status"):
            edited = cluster.api.get(path)
            del edited["metadata"]["resourceVersion"]
            edited["metadata"]["annotations"][key] = larger
            with pytest.raises(NotYetError, match="only gpupool may write"):
                cluster.api.request("PUT", target, edited)

    cluster.kubectl("create", "quota", "gpus", "--hard=requests.gpupool.io/memory=100Gi")
    assert "ResourceQuotaApplies" in resize(cluster, memory="4Gi")
    eventually(lambda: sizes_seen(cluster) == [2048, 3072])


def test_the_api_server_refuses_a_request_that_makes_no_sense_or_is_edited(cluster):
    bad = [
        {},
        {"memory": "8"},
        {"memory": "0Gi"},
        {"memory": "101%"},
        {"compute": 0},
        {"pod": "a/b", "compute": 1},
    ]
    requests = [gpu_resize(f"bad-{n}", **{"pod": "p"} | spec) for n, spec in enumerate(bad)]
    result = cluster.apply(*requests, gpu_resize(pod="p", memory="1.5Gi"), check=False)
    assert result.stderr.count("is invalid") == len(bad)
    assert "cannot be changed" in cluster.apply(gpu_resize(pod="p", memory="2Gi"), check=False).stderr
    eventually(lambda: "NoSuchPod" in cluster.kubectl("get", "gpuresizes").stdout)


def test_a_queue_can_steer_a_gated_pod_and_let_it_go(cluster):
    """The edits that Kueue makes when it admits a pod."""
    cluster.apply(
        pod("p", {"nvidia.com/gpu": "500m"}, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    )
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["node2"]}]}
    spec = {
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [*cluster.pods()["p"]["spec"]["tolerations"], {"key": "spot", "operator": "Exists"}],
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        },
    }
    patch = {
        "metadata": {"labels": {"kueue.x-k8s.io/podset": "main"}},
        "spec": spec | {"schedulingGates": None},
    }
    cluster.kubectl("patch", "pod", "p", "--type=merge", "-p", json.dumps(patch))
    admitted = eventually(lambda: (own := cluster.pods()["p"]["spec"]).get("nodeName") and own)
    assert admitted["nodeName"] == "node2"
    assert {key: admitted[key] for key in spec} == spec
