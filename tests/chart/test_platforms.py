"""What differs by platform, and the registry override. tests/cluster/ shows them to the API server."""

import json
import re

import pytest

from gpupool.model.images import mirrored
from tests.chart.rendering import render, template

MIRROR = "mirror.example.com:5000/gpu"
OPENSHIFT = "--api-versions=security.openshift.io/v1"


def pod_specs(rendered):
    for (kind, name), each in rendered.items():
        if kind in ("Deployment", "DaemonSet", "Job"):
            yield name, each["spec"]["template"]["spec"]
        elif kind in ("Pod", "PodTemplate"):
            yield name, each.get("template", each)["spec"]


def settings(rendered):
    return rendered["ConfigMap", "gpupool-controller"]["data"]["settings.json"]


@pytest.mark.parametrize(
    ("flags", "platform"),
    [
        (["--kube-version=v1.31.4-eks-2d5f260"], "kubernetes"),
        (["--kube-version=v1.31.4+k3s1"], "k3s"),
        (["--kube-version=v1.31.4+rke2r1"], "rke2"),
        (["--kube-version=v1.31.4+e790d7f", OPENSHIFT], "openshift"),
    ],
)
def test_the_detected_platform_renders_as_the_named_one(flags, platform):
    detected = template(*flags)
    assert detected == template("--kube-version=1.31.4", f"--set=platform={platform}")
    assert (detected == template(*flags, "--set=platform=kubernetes")) == (platform == "kubernetes")


def test_on_openshift_each_pod_fits_restricted_v2_or_an_scc_that_its_account_may_use():
    rendered, privileged = render(OPENSHIFT), []
    for name, spec in pod_specs(rendered):
        if scc := rendered.get(("SecurityContextConstraints", spec.get("serviceAccountName"))):
            privileged.append(name)
            assert {key for volume in spec["volumes"] for key in volume} - {"name"} <= set(scc["volumes"])
            assert scc["allowPrivilegedContainer"]
            assert scc["allowHostPID"]
            assert not (scc["allowHostNetwork"])
            assert not (scc["allowHostIPC"])
            assert not (scc["allowHostPorts"])
        else:
            assert not re.search(
                'runAsUser|runAsGroup|fsGroup|hostPath|privileged": true', json.dumps(spec)
            ), name
    assert privileged == ["gpupool-agent"]
    for account in ("gpupool-agent", "gpupool-bringup"):
        assert ("ServiceAccount", account) in rendered
        assert rendered["Role", f"{account}-scc"]["rules"][0]["resourceNames"] == [account]
        assert [each["name"] for each in rendered["RoleBinding", f"{account}-scc"]["subjects"]] == [account]


def test_openshifts_prometheus_is_let_in_unless_monitoring_is_off():
    def monitoring(*flags):
        rendered = render("--set=platform=openshift", *flags)
        hook = dict(pod_specs(rendered))["gpupool-label-namespace"]["containers"][0]["command"]
        objects = [("ServiceMonitor", "gpupool-agent"), ("RoleBinding", "gpupool-prometheus")]
        return ["openshift.io/cluster-monitoring" in hook, *(each in rendered for each in objects)]

    assert all(monitoring())
    assert not any(monitoring("--set=monitoring.serviceMonitors.enabled=false"))


def test_the_mirror_reaches_every_image_and_the_list_names_them_all():
    rendered = render(f"--set=global.registry={MIRROR}/,remote.enabled=true,platform=openshift")
    lines = rendered["ConfigMap", "gpupool-images"]["data"]["images"].splitlines()
    listed = dict(map(str.split, lines))
    assert listed == {source: mirrored(source, MIRROR) for source in listed}
    pulled = {each["image"] for _, spec in pod_specs(rendered) for each in spec["containers"]}
    pulled |= set(re.findall(r'"\w*[iI]mage":"([^"]+)"', settings(rendered)))
    by_the_reconciler = {name for name in listed.values() if "/nvidia/" in name}
    site = json.loads(rendered["ConfigMap", "gpupool-pool"]["data"]["site.json"])
    assert len(by_the_reconciler) == 2
    assert site["registry"] == MIRROR
    assert site["image"] in pulled
    assert pulled == set(listed.values()) - by_the_reconciler
    assert len(pulled) == 4


@pytest.mark.parametrize(
    ("repository", "expected"),
    [
        ("team/gpupool", f"{MIRROR}/team/gpupool"),
        ("localhost/gpupool", f"{MIRROR}/gpupool"),
        ("hub:5000/a/gpupool", f"{MIRROR}/a/gpupool"),
        (f"{MIRROR}/x/gpupool", f"{MIRROR}/x/gpupool"),
    ],
)
def test_the_chart_and_the_code_mirror_alike(repository, expected):
    digest = f"sha256:{'a' * 64}"
    rendered = render(f"--set=global.registry={MIRROR},image.repository={repository},image.tag={digest}")
    assert dict(pod_specs(rendered))["gpupool-agent"]["containers"][0]["image"] == f"{expected}@{digest}"
    assert mirrored(f"{repository}@{digest}", MIRROR) == f"{expected}@{digest}"
