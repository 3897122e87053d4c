"""Finding pod templates."""

import pytest
import yaml

from gpupool.admission.edits import put
from tests.dialects.builders import container, pod
from tests.manifests.running import check_text

GPU = "nvidia.com/gpu"


def template(cards):
    return {"spec": {"containers": [container({GPU: cards})]}}


def of_kind(kind, api_version="example.com/v1", **fields):
    return {"apiVersion": api_version, "kind": kind, **fields}


def report_on(manifest):
    return check_text(yaml.safe_dump(manifest, sort_keys=False))


@pytest.mark.parametrize(
    ("manifest", "cards"),
    [
        (of_kind("CronJob", "batch/v1", spec={"jobTemplate": {"spec": {"template": template(2)}}}), [2]),
        (of_kind("List", "v1", items=[pod({GPU: 3}), of_kind("List", "v1", items=[pod({GPU: 1})])]), [3, 1]),
        (of_kind("Template", objects=[pod({GPU: 3})]), [3]),
        ([pod({GPU: 3}), pod({GPU: 2})], [3, 2]),
        (of_kind("Job", spec={"tasks": [{"template": template(0.5)}, {"template": template(4)}]}), [1, 4]),
        (
            of_kind(
                "RayCluster",
                spec={
                    "workerGroupSpecs": [{"template": template(2)}],
                    "headGroupSpec": {"template": template(1)},
                },
            ),
            [2, 1],
        ),
        (of_kind("InferenceService", spec={"predictor": template(2)["spec"]}), [2]),
        (of_kind("Workflow", spec={"templates": [{"container": {"resources": {"limits": {GPU: 2}}}}]}), [2]),
        (
            of_kind(
                "Service", spec={"template": {"spec": {"containers": [{"resources": {"limits": {GPU: 2}}}]}}}
            ),
            [2],
        ),
        (of_kind("Notebook", spec={"template": template(1)}, status={"template": template(8)}), [1]),
        (of_kind("ResourceQuota", "v1", spec={"hard": {f"requests.{GPU}": 8}}), []),
        (of_kind("LimitRange", "v1", spec={"limits": [{"max": {GPU: 8}}]}), []),
        (of_kind("ControllerRevision", "apps/v1", data={"spec": {"template": template(1)}}), []),
        (of_kind("Deployment", "apps/v1", spec={"replicas": 3}), []),
    ],
)
def test_templates_in_document_order(manifest, cards):
    report = report_on(manifest)
    assert ([request["gpus"] for request in report["requests"]], report["problems"]) == (cards, [])


def test_a_templates_own_annotations_count():
    kai = put(template(0), ("metadata", "annotations", "gpu-fraction"), "0.25")
    assert (
        report_on(of_kind("Job", spec={"tasks": [{"template": kai}]}))["requests"][0]["memory_percent"] == 25
    )


@pytest.mark.parametrize(
    ("manifest", "severity", "field"),
    [
        (
            of_kind(
                "Deployment",
                "apps/v1",
                metadata={"annotations": {"gpu-fraction": "0.5"}},
                spec={"template": template(0)},
            ),
            "warning",
            "metadata.annotations[gpu-fraction]",
        ),
        (of_kind("Deployment", "apps/v1", **template(1)), "error", "spec.containers[0]"),
        (of_kind("Pod", "v1", spec={"container": [container({GPU: 1})]}), "error", "spec.container[0]"),
        (of_kind("Pod", "v1", spec={"containers": container({GPU: 1})}), "error", "spec.containers"),
        (
            of_kind("Workflow", spec={"container": {"resources": {"limits": {GPU: "x"}}}}),
            "error",
            "spec.container.resources.limits[nvidia.com/gpu]",
        ),
        ({"replicaCount": 1}, "warning", ""),
    ],
)
def test_misplaced_parts(manifest, severity, field):
    assert [(each["severity"], each["field"]) for each in report_on(manifest)["problems"]] == [
        (severity, field)
    ]
