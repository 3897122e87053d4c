"""Well-formed inputs to start from."""

import struct

import msgspec

from gpupool.admission import AdmissionSettings, admit_pod
from gpupool.model.grant import Grant, ServedPod
from gpupool.model.migration import Migration
from gpupool.remote.settings import RemoteSettings
from tests.admission.strategies import in_deployment
from tests.dialects.builders import container, pod, pod_of
from tests.support.builders import grant, pod_json, request, share, whole

encode = msgspec.json.encode
# Everything that is optional is on.
FULL = AdmissionSettings(
    runtime_class_name="nvidia", migration=Migration.TAKEOVER, remote=RemoteSettings(enabled=True, image="i")
)
REMOTE = {
    "gpupool.io/remote": "true",
    "gpupool.io/network": "net",
    "k8s.v1.cni.cncf.io/networks": '[{"name":"a"}]',
}
PODS = [
    pod({"gpupool.io/vgpu": "2", "gpupool.io/memory": "8Gi", "gpupool.io/compute": "30"}, annotations=REMOTE),
    pod(
        {"gpupool.io/memory": "1Gi"},
        annotations={
            "gpupool.io/elastic": "true",
            "gpupool.io/models": "T4,A100",
            "gpupool.io/policy": "pack",
        },
    ),
    pod(
        {"nvidia.com/gpu": "1"},
        env={"NVIDIA_VISIBLE_DEVICES": "all"},
        nodeName="n",
        affinity={"nodeAffinity": {}},
    ),
    pod({"nvidia.com/gpu": "500m"}, requests={"nvidia.com/gpu": "500m"}),
    pod({"nvidia.com/mig-1g.10gb": "1"}),
    pod({"nvidia.com/gpu.shared": "1"}),
    pod(
        {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "3k", "nvidia.com/gpucores": "30"},
        annotations={"nvidia.com/use-gputype": "A10", "hami.io/gpu-scheduler-policy": "spread"},
    ),
    pod(
        {"aliyun.com/gpu-mem": "4", "aliyun.com/gpu-core.percentage": "30"},
        labels={"aliyun.com/gpu-count": "2"},
    ),
    pod({"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-memory": "3000", "volcano.sh/vgpu-cores": "50"}),
    pod(
        {"virtaitech.com/gpu": "1"},
        env={"ORION_VGPU": "1", "ORION_GMEM": "2048", "ORION_RATIO": "50", "ORION_CROSS_NODE": "1"},
    ),
    pod(annotations={"gpu-fraction": "0.5", "gpu-fraction-num-devices": "2"}),
    pod_of(
        container(),
        initContainers=[container(name="init", restartPolicy="Always")],
        annotations={"gpu-memory": "2000", "gpu-fraction-container-name": "init"},
    ),
]


def review(new, old=None):
    return encode({"request": {"uid": "7", "object": new, "oldObject": old}})


def reviews():
    for each in PODS:
        admitted = admit_pod(each, FULL).mutated
        yield from (review(each), review(admitted), review(each, admitted))
    half = in_deployment(PODS[3])
    applied = {"kubectl.kubernetes.io/last-applied-configuration": encode(half).decode()}
    half["metadata"] = {"annotations": applied, "managedFields": [{"operation": "Apply", "fieldsV1": {}}]}
    yield from (review(half), review(half, half), review(in_deployment(PODS[0])))


REQUESTS = [
    request(share(4000, 30), share(name="side", memory_percent=25.0), elastic=True),
    request(whole(2)),
    request(whole(mig_profile="1g.10gb")),
    request(share(1000), remote=True, tunnelled=True),
]
GRANTS = [
    grant("a-0", 4000, 30, elastic=True),
    Grant(node="b", containers=(), legs=(grant("a-0", 1000),)),
    Grant(node="a", containers=(), serves=ServedPod(name="p", uid="u", node="b", workload=("Job", "j"))),
]


def extender_calls():
    for asked in REQUESTS:
        each = pod_json("p", asks=asked, priority=1, overhead={"cpu": "100m", "memory": "1Gi"})
        each["metadata"] |= {"creationTimestamp": "2026-01-01T00:00:00Z", "labels": {"app": "a"}}
        yield encode({"Pod": each, "NodeNames": ["a", "cpu"]})
    each["metadata"]["labels"] = {"scheduling.x-k8s.io/pod-group": "g"}
    yield encode({"Pod": each, "NodeNames": ["a"]})
    yield encode({"PodName": "p", "PodNamespace": "team", "PodUID": "uid-p", "Node": "a"})


def shared_library():
    """The least that has a dependency and a unique symbol."""
    parts = [
        (3, b"\0libssl.so.3\0"),
        (6, struct.pack("<qQqQ", 1, 1, 0, 0)),
        (11, b"\0\0\0\0\xa1".ljust(24, b"\0")),
    ]
    body, table = b"", b""
    for kind, content in parts:
        table += struct.pack("<4xI16xQQI20x", kind, 64 + len(body), len(content), 0)
        body += content
    return struct.pack("<6s34xQ10xHH2x", b"\x7fELF\x02\x01", 64 + len(body), 64, len(parts)) + body + table
