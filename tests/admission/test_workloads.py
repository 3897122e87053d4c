"""Fractions in workloads, through the merges that later applies make."""

import copy
import itertools
import json

import pytest

from gpupool.admission import TEMPLATE_PATHS, AdmissionSettings, admit_pod, admit_workload
from gpupool.admission.edits import put
from gpupool.dialects.pod_view import dig
from tests.dialects.builders import container

GPU, MILLICARDS = "nvidia.com/gpu", "gpupool.io/millicards"
LAST_APPLIED = ("metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
TEMPLATE = ("spec", "template")
RESOURCES = (*TEMPLATE, "spec", "containers", 0, "resources")
SETTINGS = AdmissionSettings()


def workload(limits=None, requests=None, kind=("apps", "Deployment")):
    base = {"apiVersion": f"{kind[0]}/v1".lstrip("/"), "kind": kind[1], "metadata": {"name": "example"}}
    main = container({"cpu": "1", **(limits or {})}, requests=requests)
    return put(
        base, TEMPLATE_PATHS[kind], {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [main]}}
    )


def admitted(manifest, previous=None):
    decision = admit_workload(manifest, SETTINGS, previous)
    assert decision.errors == ()
    return decision.mutated


def three_way_merge(live, last, new):
    """kubectl's rule: what the last file had and the new one lacks is deleted; the rest of `live` stays."""
    if isinstance(new, list):
        return [three_way_merge(dig(live, i), dig(last, i), item) for i, item in enumerate(new)]
    if not isinstance(new, dict):
        return new
    kept = {key: value for key, value in (live or {}).items() if key not in (last or {})}
    return kept | {key: three_way_merge(dig(live, key), dig(last, key), value) for key, value in new.items()}


def apply(manifest, live=None, *, tell_previous=True):
    last = json.loads(dig(live, *LAST_APPLIED) or "{}")
    merged = put(three_way_merge(live, last, manifest), LAST_APPLIED, json.dumps(manifest))
    return admitted(merged, live if tell_previous else None)


@pytest.mark.parametrize("kind", TEMPLATE_PATHS)
def test_a_fraction_becomes_storable_and_means_the_same(kind):
    original = workload({GPU: "125m"}, {GPU: "125m"}, kind)
    before = copy.deepcopy(original)
    template = dig(admitted(original), *TEMPLATE_PATHS[kind])
    assert original == before
    assert template["spec"]["containers"][0]["resources"] == {"limits": {"cpu": "1", MILLICARDS: "125"}}
    assert template["metadata"]["annotations"] == {"gpupool.io/rewritten": "true"}
    assert admit_pod(template, SETTINGS).request == admit_workload(original, SETTINGS).request


@pytest.mark.parametrize(
    "manifest",
    [
        workload({GPU: 1, "nvidia.com/gpumem": 3000}),
        workload({MILLICARDS: "500"}),
        workload(),
        workload({GPU: 0.5}) | {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job"},
    ],
)
def test_all_else_is_left_alone(manifest):
    assert admitted(manifest) == manifest


FILES = [
    workload({GPU: 0.5}),
    workload({GPU: 0.5}, {GPU: 0.5}),
    workload({GPU: 0.25}),
    workload({GPU: 1}),
    workload({GPU: 0}),
    workload({"gpupool.io/memory": "4Gi"}),
    workload({"gpupool.io/vgpu": 2}),
    workload(),
]


@pytest.mark.parametrize("tell_previous", [True, False])
def test_after_any_applies_the_template_is_what_the_last_file_alone_gives(tell_previous):
    for files in itertools.product(FILES, repeat=3):
        live = None
        for file in files:
            live = apply(file, live, tell_previous=tell_previous)
            assert dig(live, *TEMPLATE) == dig(apply(file), *TEMPLATE)


def test_a_replica_set_passes_unchanged():
    template = dig(apply(workload({GPU: 0.5})), *TEMPLATE)
    replica_set = put(workload(kind=("apps", "ReplicaSet")), TEMPLATE, template)
    assert admitted(replica_set) == replica_set
    assert admitted(replica_set, replica_set) == replica_set


def test_a_fraction_added_outside_apply_survives_later_updates():
    live = apply(workload())
    edited = admitted(put(live, (*RESOURCES, "limits", GPU), "500m"), live)
    scaled = admitted(put(edited, ("spec", "replicas"), 3), edited)
    assert dig(scaled, *RESOURCES, "limits", MILLICARDS) == "500"


def test_another_limit_replaces_the_fraction_with_no_record_of_applies():
    live = admitted(workload({GPU: 0.5}))
    patched = admitted(put(live, (*RESOURCES, "limits", "gpupool.io/memory"), "4Gi"), live)
    assert dig(patched, *TEMPLATE) == dig(workload({"gpupool.io/memory": "4Gi"}), *TEMPLATE)


def test_server_side_apply_removes_the_fraction():
    def applied_with(key):
        path = (
            "f:spec",
            "f:template",
            "f:spec",
            "f:containers",
            'k:{"name":"main"}',
            "f:resources",
            "f:limits",
        )
        entry = {"manager": "flux", "operation": "Apply", "fieldsV1": put({}, path, {f"f:{key}": {}})}
        return put(admitted(workload({GPU: 0.5})), ("metadata", "managedFields"), [entry])

    live = applied_with(GPU)
    assert admitted(live, live) == live
    assert dig(admitted(applied_with("cpu"), live), *TEMPLATE) == dig(workload(), *TEMPLATE)


@pytest.mark.parametrize("record", ["", "{", "[]", '{"spec": 1}', "[" * 100_000], ids=lambda text: text[:12])
def test_a_damaged_record_removes_nothing(record):
    live = put(admitted(workload({GPU: 0.5})), LAST_APPLIED, record)
    assert admitted(live) == live


def test_problems_name_the_field_in_the_workload():
    (error,) = admit_workload(workload({GPU: 1.5}, kind=("batch", "CronJob")), SETTINGS).errors
    assert error.field == "spec.jobTemplate.spec.template.spec.containers[0].resources.limits[nvidia.com/gpu]"


def test_an_update_that_leaves_a_bad_template_alone_passes():
    bad = put(workload({MILLICARDS: "500"}), (*TEMPLATE, "spec", "nodeName"), "node1")
    assert not admit_workload(bad, SETTINGS).ok
    assert admit_workload(put(bad, ("metadata", "finalizers"), []), SETTINGS, bad).ok
