"""What stands around a container: its pod's metadata, keys that slipped out, quotas and a cluster's marks."""

import json

import pytest

from gpupool.admission import AdmissionSettings, admit_pod
from gpupool.admission.edits import put
from gpupool.dialects.problems import field_name
from tests.dialects.builders import container, pod, pod_of
from tests.manifests.running import check_text

GPU, GPUMEM = "nvidia.com/gpu", "nvidia.com/gpumem"
HALF = {"annotations": {"gpu-fraction": "0.5"}}
QUARTER = {"annotations": {"gpu-fraction": "0.25"}}
MODEL = {"modelFormat": {"name": "onnx"}}
IMAGE = {"image": "example"}
SHARE = {"resources": {"limits": {GPU: 1, GPUMEM: 3000}}}


def read(manifest):
    report = check_text(json.dumps(manifest))
    requests = [(each["container"], each["gpus"], each["memory_percent"]) for each in report["requests"]]
    return requests, [(each["severity"], each["code"], each["field"]) for each in report["problems"]]


def of_kind(kind, spec, api_version="example.com/v1", **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x", **metadata}, "spec": spec}


def workflow(*templates, **spec):
    return of_kind("Workflow", {"templates": list(templates), **spec})


def service(predictor, **metadata):
    return of_kind("InferenceService", {"predictor": predictor}, **metadata)


def deployment():
    return of_kind("Deployment", {"template": {"spec": {"containers": [container()]}}}, "apps/v1")


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        (f"limits.{GPUMEM}", f"Write requests.{GPUMEM}. That key sums"),
        ("limits.nvidia.com/gpucores", "not multiplied by the card count"),
        (f"limits.{GPU}", "requests.gpupool.io/vgpu counts shares"),
        ("aliyun.com/gpu-mem", "Write requests.aliyun.com/gpu-mem."),
        ("limits.gpupool.io/vgpu", "Remove it: requests.gpupool.io/vgpu is enforced"),
    ],
)
def test_a_quota_key_that_nothing_enforces(key, advice):
    hard = {key: 4, "limits.cpu": 4, "requests.gpupool.io/vgpu": 4}
    (problem,) = check_text(json.dumps(of_kind("ResourceQuota", {"hard": hard}, "v1")))["problems"]
    assert (problem["severity"], problem["code"]) == ("warning", "NoEffect")
    assert problem["field"] == f"spec.hard[{key}]"
    assert advice in problem["detail"]


@pytest.mark.parametrize(
    ("manifest", "requests"),
    [
        (workflow({"metadata": HALF, "container": IMAGE}, {"container": IMAGE}), [("main", 1, 50)]),
        (
            workflow({"script": IMAGE}, {"metadata": QUARTER, "container": IMAGE}, podMetadata=HALF),
            [("main", 1, 50), ("main", 1, 25)],
        ),
        (
            workflow({"metadata": HALF, "container": IMAGE, "initContainers": [container(name="fetch")]}),
            [("main", 1, 50)],
        ),
        (workflow({"container": IMAGE, "sidecars": [container({GPU: 2}, name="s")]}), [("s", 2, None)]),
        (workflow({"metadata": HALF, "containerSet": {"containers": [container()]}}), [("main", 1, 50)]),
        (
            workflow(
                {
                    "metadata": {"labels": {"aliyun.com/gpu-count": "2"}},
                    "container": container({"aliyun.com/gpu-mem": 8}),
                }
            ),
            [("main", 2, None)],
        ),
        (service({"containers": [container()]}, **HALF), [("main", 1, 50)]),
        (service({"containers": [container()], **QUARTER}, **HALF), [("main", 1, 25)]),
        (service({"model": MODEL, **HALF}), [("kserve-container", 1, 50)]),
        (
            of_kind(
                "Trainer",
                {"labels": {"aliyun.com/gpu-count": "2"}, "worker": container({"aliyun.com/gpu-mem": 8})},
            ),
            [("main", 2, None)],
        ),
    ],
)
def test_a_lone_container_gets_the_metadata_around_it(manifest, requests):
    assert read(manifest) == (requests, [])


@pytest.mark.parametrize(
    ("manifest", "code", "field"),
    [
        (service({"nodeName": "n1", "model": MODEL | SHARE}), "NodeNameOnShare", "spec.predictor.nodeName"),
        (
            workflow(
                {"script": IMAGE}, {"script": IMAGE}, podMetadata={"annotations": {"gpu-fraction": "2"}}
            ),
            "OutOfRange",
            "spec.podMetadata.annotations[gpu-fraction]",
        ),
    ],
)
def test_a_problem_in_a_carried_field_is_told_once_where_the_file_has_it(manifest, code, field):
    assert read(manifest) == ([], [("error", code, field)])


@pytest.mark.parametrize(
    ("manifest", "place"),
    [
        (workflow({"container": IMAGE}) | {"metadata": HALF}, "metadata"),
        (workflow({"metadata": HALF, "steps": []}, {"container": IMAGE}), "spec.templates[0].metadata"),
        (of_kind("Notebook", deployment()["spec"], **HALF), "metadata"),
        (of_kind("Service", {}, "v1", **HALF), "metadata"),
        (
            of_kind("CronJob", {"jobTemplate": {"metadata": HALF, "spec": deployment()["spec"]}}, "batch/v1"),
            "spec.jobTemplate.metadata",
        ),
    ],
)
def test_an_annotation_that_no_template_takes(manifest, place):
    assert read(manifest) == ([], [("warning", "MisplacedKey", f"{place}.annotations[gpu-fraction]")])


@pytest.mark.parametrize(
    ("manifest", "path"),
    [
        (deployment(), ("spec", "resources", "limits", GPU)),
        (deployment(), ("spec", "template", "annotations", "gpu-fraction")),
        (deployment(), ("spec", "template", "labels", "aliyun.com/gpu-count")),
        (deployment(), ("spec", "template", "spec", "limits", GPU)),
        (pod(), ("annotations", "gpu-fraction")),
        (pod(), ("metadata", "gpu-fraction")),
        (pod(), ("spec", "annotations", "gpu-fraction")),
        (pod(), ("spec", "resources", "limits", GPU)),
        (pod(), ("spec", "containers", 0, "limits", GPU)),
        (pod(), ("spec", "containers", 0, "metadata", "annotations", "gpu-fraction")),
    ],
)
def test_a_misindented_key_of_a_built_in_kind_is_one_error(manifest, path):
    assert read(put(manifest, path, "1")) == ([], [("error", "MisplacedKey", field_name(path))])


def test_a_misindented_orion_variable():
    manifest = put(pod(), ("spec", "env"), [{"name": "ORION_GMEM", "value": "4096"}])
    assert read(manifest) == ([], [("error", "MisplacedKey", "spec.env[0].name")])


@pytest.mark.parametrize(
    "manifest",
    [
        pod(nodeSelector={GPU: "true"}),
        put(deployment(), ("spec", "selector", "matchLabels", "aliyun.com/gpu-count"), "2"),
        pod() | {"status": {"containerStatuses": [{"allocatedResources": {GPU: "1"}}]}},
        of_kind("ConfigMap", {}, "v1") | {"data": {"gpu-memory": "8"}},
        of_kind("ClusterPolicy", {"rules": [{"mutate": {"metadata": HALF}}]}),
    ],
)
def test_a_gpu_key_where_any_key_may_stand(manifest):
    assert read(manifest) == ([], [])


def test_a_gpu_container_with_no_name():
    assert read(pod_of(container(), SHARE)) == ([], [("error", "InvalidField", "spec.containers[1]")])


@pytest.mark.parametrize("mark", [("metadata", "uid"), ("status", "phase")])
def test_a_running_share_is_reported_by_check_and_refused_by_the_webhook(mark):
    admitted = admit_pod(pod({GPU: 0.5}), AdmissionSettings()).mutated
    written = put(admitted, ("spec", "nodeName"), "node1")
    running = put(written, mark, "Running")
    listed = {"apiVersion": "v1", "kind": "List", "items": [running]}
    assert read(listed) == ([("main", 1, 50)], [("warning", "NodeNameOnShare", "spec.nodeName")])
    assert read(written) == ([], [("error", "NodeNameOnShare", "spec.nodeName")])
    assert [error.code for error in admit_pod(running, AdmissionSettings()).errors] == ["NodeNameOnShare"]


def test_a_stored_workloads_node_name_is_its_authors():
    template = {"spec": {"nodeName": "node1", "containers": [container() | SHARE]}}
    stored = of_kind("Deployment", {"template": template}, "apps/v1", uid="1")
    assert read(stored) == ([], [("error", "NodeNameOnShare", "spec.template.spec.nodeName")])
