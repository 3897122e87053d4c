"""The commands that `gpupool why` prints, run as they stand, make the pods run."""

import json
import sys

import pytest

from tests.cluster.driving import pod, workload
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster


def gpupool(cluster, *arguments, stdin=""):
    command = (sys.executable, "-m", "gpupool", *arguments, "-n", cluster.namespace, "-o", "json")
    result = cluster.run(*command, stdin=stdin, check=False)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def follow(cluster, subject, kind):
    status, answer = gpupool(cluster, "why", subject)
    (advice,) = answer["advice"]
    assert (status, advice["verdict"]) == (1, "blocked"), advice
    suggestion = next(each for each in advice["suggestions"] if each["kinds"] == [kind])
    for command in (command for step in suggestion["steps"] for command in step["commands"]):
        cluster.run("sh", "-c", command)
    return suggestion


def running(cluster):
    return sum(each["status"]["phase"] == "Running" for each in cluster.pods().values())


def test_a_pod_a_deployment_and_a_job_run_after_their_changes(cluster):
    hami = pod("train", {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 30000})
    serve, batch = (
        workload("Deployment", "serve", {"nvidia.com/gpu": 0.5}),
        workload("Job", "batch", {"nvidia.com/gpu": 5}),
    )
    serve["spec"]["template"]["spec"]["nodeSelector"] = {"zone": "nowhere"}
    _, answer = gpupool(cluster, "why", "-f", "-", stdin=json.dumps(hami))
    foreseen = answer["advice"][0]["suggestions"][0]["edits"][0]
    cluster.apply(hami, serve, batch)
    eventually(lambda: len(cluster.pods()) == 3)

    suggestion = follow(cluster, "train", "memory")
    (edit,) = suggestion["edits"]
    assert (edit["field"], edit["was"], edit["value"]) == ("nvidia.com/gpumem", "30000", foreseen["value"])
    uid = cluster.running("train")["train"]["metadata"]["uid"]
    # Run again, the command leaves alone a pod that is bound.
    cluster.run("sh", "-c", suggestion["steps"][0]["commands"][0], check=False)
    assert cluster.pods()["train"]["metadata"]["uid"] == uid
    follow(cluster, "job/batch", "cards")
    eventually(lambda: running(cluster) == 2)
    follow(cluster, "deployment/serve", "selector")
    eventually(lambda: running(cluster) == 3)


def test_a_pod_runs_under_the_ceiling_that_was_suggested(cluster):
    metadata, spec = {"name": "gpus"}, {"ceiling": {"memory": "2Gi"}}
    cluster.apply(
        {"apiVersion": "gpupool.io/v1alpha1", "kind": "GpuQuota", "metadata": metadata, "spec": spec}
    )
    eventually(lambda: cluster.get("gpuquota/gpus").get("status"))
    cluster.apply(pod("train", {"aliyun.com/gpu-mem": 3}))
    cluster.event("train", "QuotaExceeded")
    follow(cluster, "train", "ceiling")
    cluster.running("train")
    eventually(lambda: cluster.get("gpuquota/gpus")["status"]["used"]["memory"] == "3072Mi")
    _, report = gpupool(cluster, "quota")
    (row,) = report["quotas"]
    assert (row["used"]["memory_mib"], row["ceiling"]["memory_mib"], report["current"]) == (
        3072,
        3072,
        True,
    )
