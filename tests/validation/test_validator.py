"""The validator's decisions. The test plays the API server; tests/cluster/test_validate.py has a real one."""

import itertools

import msgspec
import pytest

from gpupool.bringup.validation.outcome import ProbeReport, State, Step
from gpupool.bringup.validation.validator import PLACING_S, QUICK_RETRIES, RETRY_S, Validator
from gpupool.dialects.hami import USE_UUIDS
from gpupool.kube.client import ApiError
from gpupool.kube.gpu_nodes import GpuNode, GpuNodeStatus
from gpupool.model import names, stored
from gpupool.model.card import MigInstance, MigStrategy
from tests.support.builders import Clock, cards, grant, pod_json

TEMPLATE = {"metadata": {"labels": {}}, "spec": {"containers": [{"resources": {}}]}}
INSTANCE = MigInstance(
    profile="1g.10gb",
    strategy=MigStrategy.MIXED,
    parent_uuid="GPU-parent",
    gpu_instance_id=7,
    compute_instance_id=0,
    slices=1,
    parent_slices=7,
    parent_memory_mib=81000,
)


class Api:
    def __init__(self):
        self.status = GpuNodeStatus(ready=True, cards=cards("a", 16000, 16000))
        self.node, self.pods, self.tenants, self.writes, self.refusal = {"name": "a"}, {}, [], 0, None
        self.clock, self._uids = Clock(), itertools.count()
        self.restart()

    def restart(self):
        self.validator = Validator(self, "system", clock=self.clock)

    async def advance(self, attempt="first", after_s=0):
        self.clock.now += after_s
        return await self.validator.advance("a", attempt)

    @property
    def pod(self):
        (only,) = self.pods.values()
        return only

    def bind(self, **status):
        self.pod["spec"]["nodeName"] = "a"
        self.pod["status"] = status

    def finish(self):
        steps = (Step("sum", State.PASSED, "", cards=tuple(uuids_of(self.pod))),)
        self.bind(**in_state(terminated={"message": stored.encode(ProbeReport(steps))}))

    async def get(self, path, kind, query=None):
        found = {
            "gpunodes/a": GpuNode(status=self.status),
            "v1/nodes/a": {"metadata": self.node},
            "v1/pods": {"items": self.tenants},
            "system/pods": {"items": list(self.pods.values())},
            "gpupool-validator": {"template": TEMPLATE},
        }
        (answer,) = (value for end, value in found.items() if path.endswith(end))
        return msgspec.json.decode(msgspec.json.encode(answer), type=kind)

    async def create(self, _path, pod):
        if self.refusal:
            raise self.refusal
        self.writes += 1
        pod["metadata"]["uid"] = str(next(self._uids))
        pod["metadata"]["annotations"][names.REQUEST_ANNOTATION] = "{}"
        self.pods[pod["metadata"]["name"]] = pod

    async def delete(self, path):
        self.writes += 1
        del self.pods[path.rpartition("/")[2]]


@pytest.fixture
def api():
    return Api()


def uuids_of(pod):
    return pod["metadata"]["annotations"][USE_UUIDS].split(",")


def limits_of(pod):
    return pod["spec"]["containers"][0]["resources"]["limits"]


def in_state(**state):
    return {"containerStatuses": [{"state": state}]}


async def test_it_resumes_after_a_restart_and_writes_only_the_pod(api):
    assert (await api.advance()).state is State.RUNNING
    assert limits_of(api.pod) == {"gpupool.io/vgpu": "2", "gpupool.io/memory": "1536Mi"}
    api.restart()
    assert (await api.advance()).state is State.RUNNING
    api.finish()
    assert (await api.advance(after_s=2 * RETRY_S)).message == "2 cards passed"
    assert api.writes == 1
    await api.validator.clear("a")
    assert not api.pods


async def test_the_result_of_another_attempt_is_not_taken(api):
    await api.advance("old driver")
    api.finish()
    assert [(await api.advance("new driver")).state for _ in range(3)] == [State.RUNNING] * 3
    assert "status" not in api.pod


async def test_full_cordoned_and_broken_cards_are_left_out(api):
    api.status = GpuNodeStatus(
        ready=True,
        cards=(*cards("a", *[16000] * 3), *cards("b", 16000, healthy=False, unhealthy_reason="Xid 79")),
    )
    api.node["annotations"] = {names.CORDON_ANNOTATION: "a-2"}
    api.tenants = [pod_json("big", granted=grant("a-0", 15000))]
    await api.advance()
    assert uuids_of(api.pod) == ["a-1"]
    api.finish()
    assert (await api.advance()).message == (
        "1 card passed, and 3 not tested: no room beside its tenants; cordoned; out of service (Xid 79)"
    )


async def test_a_full_node_is_untested_until_it_has_room(api):
    api.tenants = [pod_json(f"on-{n}", granted=grant(f"a-{n}", 16000, 100, whole=True)) for n in (0, 1)]
    assert ((await api.advance()).state, api.writes) == (State.UNTESTED, 0)
    api.tenants.pop()
    assert (await api.advance()).state is State.RUNNING


async def test_whole_cards_and_instances_are_taken_whole(api):
    api.node["labels"] = {"gpupool.io/pool": "whole"}
    api.status = GpuNodeStatus(
        ready=True, cards=(*cards("a", 16000, 16000), *cards("m", 9000, 9000, mig=INSTANCE))
    )
    await api.advance()
    instance = {"nvidia.com/mig-1g.10gb": "1"}
    assert list(map(limits_of, api.pods.values())) == [instance, instance, {"nvidia.com/gpu": "2"}]


@pytest.mark.parametrize(
    ("refusal", "state", "reason"),
    [
        ("NodesNotServing: no GPU node takes pods now", State.FAILED, "NotPlaced"),
        ("0/1 nodes are available: 1 InsufficientMemory: asks 1.5 GiB", State.UNTESTED, "NoRoom"),
    ],
)
async def test_a_pod_that_gets_no_node(api, refusal, state, reason):
    await api.advance()
    api.pod["status"] = {"conditions": [{"type": "PodScheduled", "message": refusal}]}
    assert (await api.advance()).state is State.RUNNING
    outcome = await api.advance(after_s=PLACING_S)
    assert (outcome.state, outcome.reason) == (state, reason)


@pytest.mark.parametrize(
    ("status", "reason", "words"),
    [
        (
            in_state(waiting={"reason": "ImagePullBackOff", "message": "not found"}),
            "ImageNotPulled",
            "not found",
        ),
        (in_state(waiting={"reason": "CreateContainerError", "message": "no CDI"}), "NotStarted", "no CDI"),
        (
            in_state(terminated={"exitCode": 139, "message": "first\nSegfault\n"}),
            "Crashed",
            "139 (): Segfault",
        ),
        (in_state(terminated={"exitCode": 0}), "Crashed", "it printed nothing"),
        ({"phase": "Failed", "reason": "DeadlineExceeded"}, "TimedOut", "in time"),
    ],
)
async def test_a_failure_is_named_kept_and_later_tried_again(api, status, reason, words):
    await api.advance()
    api.bind(**status)
    outcome = await api.advance()
    assert (outcome.state, outcome.reason, api.writes) == (State.FAILED, reason, 1)
    assert words in outcome.message
    assert (await api.advance(after_s=RETRY_S)).state is State.RUNNING
    assert not api.pods


async def test_a_rejection_by_the_kubelet_counts_only_if_it_lasts(api):
    states = []
    for _ in range(QUICK_RETRIES + 1):
        await api.advance()
        api.bind(phase="Failed", reason="UnexpectedAdmissionError", message="no healthy devices")
        states.append((await api.advance()).state)
    assert states == [State.RUNNING] * QUICK_RETRIES + [State.FAILED]


async def test_a_refusal_is_a_failure_and_an_outage_is_not(api):
    api.refusal = ApiError(403, "exceeded quota")
    assert (await api.advance()).message == "the pod was refused: exceeded quota"
    api.refusal = ApiError(None, "no answer")
    with pytest.raises(ApiError):
        await api.advance()


@pytest.mark.parametrize(
    ("status", "state", "reason"),
    [
        (GpuNodeStatus(message="no NVML"), State.FAILED, "AgentNotReady"),
        (GpuNodeStatus(ready=True, cards=cards("a", 1, healthy=False)), State.FAILED, "NoHealthyCard"),
        (GpuNodeStatus(observed=True), State.UNTESTED, "Observed"),
    ],
)
async def test_a_node_that_cannot_serve_gets_no_pod(api, status, state, reason):
    api.status = status
    outcome = await api.advance()
    assert (outcome.state, outcome.reason, api.writes) == (state, reason, 0)
