"""How a pod is changed, or why it is refused."""

import pytest

from gpupool.admission import AdmissionSettings, admit_pod
from gpupool.model import stored
from gpupool.model.names import GUARDED_ANNOTATIONS, REQUEST_ANNOTATION
from gpupool.model.request import Request
from tests.dialects.builders import container, pod, pod_of

GPU, SHARE, VISIBLE = "nvidia.com/gpu", "gpupool.io/vgpu", "NVIDIA_VISIBLE_DEVICES"
THIS_NODE = {"key": "metadata.name", "operator": "In", "values": ["node1"]}
ZONE = {"key": "zone", "operator": "Exists"}
OTHER_NODE = {"key": "metadata.name", "operator": "NotIn", "values": ["node2"]}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def admit(manifest, **settings):
    return admit_pod(manifest, AdmissionSettings(**settings))


def codes(problems):
    return [problem.code for problem in problems]


@pytest.mark.parametrize(
    ("manifest", "limits"),
    [
        (pod({GPU: "2", SHARE: "0", "cpu": "1"}), {GPU: "2", "cpu": "1"}),
        (pod({GPU: "2", "nvidia.com/gpumem": "3k"}), {SHARE: "2", "nvidia.com/gpumem": "3k"}),
        (pod({GPU: "500m"}, requests={GPU: "500m"}), {SHARE: "1", "gpupool.io/millicards": "500"}),
        (pod({"aliyun.com/gpu": "2"}), {GPU: "2", "aliyun.com/gpu": "2"}),
        (pod({"aliyun.com/gpu-mem": "4", GPU: "0"}), {SHARE: "1", "aliyun.com/gpu-mem": "4"}),
        (pod(annotations={"gpu-memory": "2000", "gpu-fraction-num-devices": "3"}), {SHARE: "3"}),
    ],
)
def test_one_device_resource_and_every_other_key(manifest, limits):
    resources = admit(manifest).mutated["spec"]["containers"][0]["resources"]
    assert resources["limits"] == limits
    assert resources["requests"].items() <= limits.items()


def test_a_forged_request_and_grant_are_replaced():
    forged = dict.fromkeys(GUARDED_ANNOTATIONS, "{}")
    decision = admit(pod({GPU: 1}, annotations=forged | {"team": "a"}))
    annotations = decision.mutated["metadata"]["annotations"]
    assert set(annotations) == {"team", REQUEST_ANNOTATION}
    assert stored.decode(annotations[REQUEST_ANNOTATION], Request) == decision.request
    assert admit(pod(annotations=forged)).mutated == pod()


def test_a_pod_that_asks_for_no_gpu_is_unchanged():
    manifest = pod_of(
        container({GPU: 0}, env={VISIBLE: "all"}, securityContext={"privileged": True}), nodeName="node1"
    )
    decision = admit(manifest, runtime_class_name="nvidia")
    assert (decision.ok, decision.mutated, decision.request) == (True, manifest, None)
    assert codes(decision.warnings) == ["UnmeteredAccess"]


@pytest.mark.parametrize(("named", "warnings"), [("orion-scheduler", []), ("yunikorn", ["Adjusted"])])
def test_scheduler_is_replaced(named, warnings):
    decision = admit(pod({GPU: 1}, schedulerName=named), scheduler_name="pool")
    assert decision.mutated["spec"]["schedulerName"] == "pool"
    assert codes(decision.warnings) == warnings


def test_visible_devices_is_stripped_in_every_form():
    main = container({GPU: 1}, env={VISIBLE: "all", "KEPT": "1"}, envFrom=[{"secretRef": {"name": "x"}}])
    main["env"].append({"name": VISIBLE, "valueFrom": {"secretKeyRef": {"name": "x", "key": "y"}}})
    decision = admit(pod_of(main))
    assert decision.mutated["spec"]["containers"][0]["env"] == [{"name": "KEPT", "value": "1"}]
    assert (codes(decision.warnings), codes(decision.notices)) == (["Adjusted"], ["UnreadableVariable"])


def test_runtime_class_hides_the_cards_from_other_containers():
    manifest = pod_of(
        container({GPU: 1}),
        container(name="own", env={VISIBLE: "none"}),
        initContainers=[container(name="init")],
    )
    spec = admit(manifest, runtime_class_name="nvidia").mutated["spec"]
    assert spec["runtimeClassName"] == "nvidia"
    assert [each.get("env") for each in spec["initContainers"] + spec["containers"]] == [
        [{"name": VISIBLE, "value": "void"}],
        None,
        [{"name": VISIBLE, "value": "none"}],
    ]


def test_the_pods_own_runtime_class_stays():
    manifest = pod_of(container({GPU: 1}), container(name="proxy"), runtimeClassName="kata")
    spec = admit(manifest, runtime_class_name="nvidia").mutated["spec"]
    assert (spec["runtimeClassName"], spec["containers"][1]) == ("kata", container(name="proxy"))


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([], [{"matchFields": [THIS_NODE]}]),
        ([{"matchFields": [THIS_NODE]}], [{"matchFields": [THIS_NODE]}]),
        (
            [{"matchExpressions": [ZONE]}, {"matchFields": [OTHER_NODE]}, {}],
            [
                {"matchExpressions": [ZONE], "matchFields": [THIS_NODE]},
                {"matchFields": [OTHER_NODE, THIS_NODE]},
                {},
            ],
        ),
    ],
)
def test_node_name_joins_every_affinity_term(terms, expected):
    affinity = {"podAffinity": {}, "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    spec = admit(pod({GPU: 1}, nodeName="node1", affinity=affinity)).mutated["spec"]
    assert "nodeName" not in spec
    assert spec["affinity"] == {
        "podAffinity": {},
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": expected}},
    }


@pytest.mark.parametrize(
    ("manifest", "code"),
    [
        (pod({GPU: 0.5}, nodeName="node1"), "NodeNameOnShare"),
        (pod_of(container({GPU: 1}), container({SHARE: 1}, name="b"), nodeName="node1"), "NodeNameOnShare"),
        (
            pod({GPU: 0.5}, initContainers=[container(name="init", securityContext={"privileged": True})]),
            "PrivilegedShare",
        ),
        (pod({GPU: 1}, nodeName="node1", affinity=["zone"]), "InvalidField"),
    ],
)
def test_refusals_change_nothing(manifest, code):
    decision = admit(manifest)
    assert (codes(decision.errors), decision.mutated, decision.request) == ([code], manifest, None)


def test_a_privileged_pod_may_have_whole_cards():
    decision = admit(pod_of(container({GPU: 1}, securityContext={"privileged": True})))
    assert decision.ok
    assert codes(decision.warnings) == ["UnmeteredAccess"]
