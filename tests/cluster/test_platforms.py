"""The chart as other platforms get it, before a real API server. Nothing of it is run here."""

import json

import pytest

from tests.chart.rendering import template
from tests.cluster.driving import Cluster
from tests.cluster.platform_kinds import DEFINITIONS

pytestmark = pytest.mark.cluster
NAMES = [f"crd/{each['metadata']['name']}" for each in DEFINITIONS]


@pytest.fixture(scope="module")
def platform(sandbox):
    """A namespace that warns of each pod which the restricted standard would refuse."""
    cluster = Cluster.in_new_namespace(sandbox)
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "gpupool-controller"}}
    cluster.apply(account, *DEFINITIONS)
    cluster.kubectl("label", "namespace", cluster.namespace, "pod-security.kubernetes.io/warn=restricted")
    cluster.kubectl("wait", "--for=condition=Established", *NAMES)
    yield cluster
    cluster.kubectl("delete", *NAMES)


def rendering(cluster, *flags):
    return template(f"--namespace={cluster.namespace}", "--set=remote.enabled=true", *flags)


def try_applying(cluster, manifests):
    flags = ("--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict")
    return cluster.kubectl("apply", *flags, "-f", "-", stdin=manifests, check=False)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--set=platform=openshift,global.registry=mirror.example.com"], "securitycontextconstraints"),
        (
            ["--kube-version=v1.34.3+rke2r1", "--api-versions=monitoring.coreos.com/v1/PrometheusRule"],
            "prometheusrule",
        ),
        (
            ["--kube-version=v1.34.3+k3s1", "--set=runtimeClassName=nvidia"],
            "job.batch/gpupool-label-namespace",
        ),
    ],
    ids=["openshift", "rke2", "k3s"],
)
def test_the_api_server_takes_the_rendering_and_only_the_agent_is_not_restricted(platform, flags, expected):
    result = try_applying(platform, rendering(platform, *flags))
    assert result.returncode == 0, result.stderr
    assert expected in result.stdout
    (warning,) = [line for line in result.stderr.splitlines() if "PodSecurity" in line]
    assert 'container "agent"' in warning


def test_a_wrong_field_would_be_refused(platform):
    flags = ("--set=platform=openshift", "-s", "templates/openshift.yaml", "-s", "templates/monitoring.yaml")
    mistakes = {
        "allowHostPID": "allowHostPid",
        "honorLabels": "honourLabels",
        json.dumps("emptyDir"): '"empty"',
    }
    for right, wrong in mistakes.items():
        result = try_applying(platform, rendering(platform, *flags).replace(right, wrong))
        assert result.returncode == 1
        assert wrong in result.stderr
