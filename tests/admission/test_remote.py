"""Which pods get a tunnel."""

import pytest

from gpupool.admission import AdmissionSettings, admit_pod
from gpupool.model.names import LINK_ANNOTATION, TUNNEL_CONTAINER
from gpupool.remote.settings import RemoteSettings
from tests.dialects.builders import container, pod, pod_of

ON = AdmissionSettings(remote=RemoteSettings(enabled=True, image="gpupool:test"))
SHARE, ALLOWED = {"gpupool.io/memory": "4Gi"}, {"gpupool.io/remote": "true"}
ORION = pod({"virtaitech.com/gpu": "1"}, env={"ORION_GMEM": "4096", "ORION_CROSS_NODE": "1"})


def has_tunnel(decision):
    names = [each["name"] for each in decision.mutated["spec"].get("initContainers", ())]
    assert (TUNNEL_CONTAINER in names) == decision.request.tunnelled
    return decision.request.tunnelled


@pytest.mark.parametrize("manifest", [pod(SHARE, annotations=ALLOWED | {LINK_ANNOTATION: "forged"}), ORION])
def test_a_pod_that_allows_remote_cards_gets_one_once(manifest):
    decision = admit_pod(manifest, ON)
    assert has_tunnel(decision)
    assert not decision.warnings
    assert LINK_ANNOTATION not in decision.mutated["metadata"]["annotations"]
    assert admit_pod(decision.mutated, ON).mutated == decision.mutated


@pytest.mark.parametrize(
    ("own", "added"), [("/usr/lo", True), ("/usr/local/bin/", False), ("/usr/local/bin/nvidia-smi", False)]
)
def test_nvidia_smi_is_mounted_unless_a_volume_of_the_pod_has_its_place(own, added):
    manifest = pod(SHARE, annotations=ALLOWED)
    manifest["spec"]["containers"][0]["volumeMounts"] = [{"name": "own", "mountPath": own}]
    mounts = admit_pod(manifest, ON).mutated["spec"]["containers"][0]["volumeMounts"]
    assert any(each.get("subPath") == "nvidia-smi" for each in mounts) == added


def test_other_shares_get_none():
    assert not has_tunnel(admit_pod(pod(SHARE), ON))


@pytest.mark.parametrize(
    ("manifest", "settings", "cause"),
    [
        (pod(SHARE, annotations=ALLOWED), AdmissionSettings(), "remote.enabled"),
        (ORION, AdmissionSettings(), "ORION_CROSS_NODE|env"),
        (pod(SHARE, annotations=ALLOWED, hostNetwork=True), ON, "hostNetwork"),
        (pod_of(container(SHARE), container(SHARE, name="b"), annotations=ALLOWED), ON, "one container"),
    ],
)
def test_a_pod_that_cannot_have_them_is_placed_locally_with_a_warning(manifest, settings, cause):
    decision = admit_pod(manifest, settings)
    assert decision.ok
    assert not has_tunnel(decision)
    (warning,) = decision.warnings
    assert any(word in warning.message for word in cause.split("|"))
