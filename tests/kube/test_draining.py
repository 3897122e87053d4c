"""`gpupool cordon`, `uncordon` and `drain`, against an API server that can be made to race and to refuse."""

import asyncio
import copy
from datetime import UTC, datetime

import msgspec
import pytest
from click.testing import CliRunner

from gpupool.cli import cordon
from gpupool.cli.main import main
from gpupool.kube import draining
from gpupool.kube.client import ApiError
from gpupool.kube.cordons import cordoned_cards
from gpupool.model.card import Card, Outsider
from gpupool.model.grant import Grant
from gpupool.model.names import CORDON_ANNOTATION
from tests.support.builders import container_grant, pod_json

UUIDS = ("GPU-aa00", "GPU-aa11")
GROUP = {"scheduling.x-k8s.io/pod-group": "job"}


class Api:
    """Node a, with two cards. `on_list[n]` runs before the nth list of its pods."""

    def __init__(self):
        self.annotations, self.version, self.before_patch = {}, 1, []
        self.pods, self.evicted, self.refusals, self.on_list, self.lists = {}, [], {}, {}, 0
        self.budgets, self.groups, self.outsiders, self.agent_is_up = [], {}, (), True
        self.lease_s, self.started = 3600, datetime.now(UTC).isoformat()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    def add(self, name, card, labels=None, owned=True):
        granted = Grant(node="a", containers=(container_grant(UUIDS[card], 100),))
        self.pods[name] = pod_json(name, granted=granted, status={"phase": "Running"})
        owners = [{"kind": "Job", "name": "job", "controller": True}] if owned else []
        self.pods[name]["metadata"] |= {"labels": labels or {}, "ownerReferences": owners}

    def gpu_node(self):
        closed = cordoned_cards(self.annotations) if self.agent_is_up else ()
        cards = [
            Card(
                uuid=uuid,
                index=n,
                model="T4",
                memory_mib=9,
                cordoned=uuid in closed,
                outsiders=self.outsiders,
            )
            for n, uuid in enumerate(UUIDS)
        ]
        return {"metadata": {"name": "a"}, "status": {"ready": True, "cards": msgspec.to_builtins(cards)}}

    async def get(self, path, kind, query=None):
        await asyncio.sleep(0)
        if path == "/api/v1/pods":
            self.lists += 1
            self.on_list.pop(self.lists, lambda: None)()
        lease = {"holderIdentity": "a", "leaseDurationSeconds": self.lease_s, "renewTime": self.started}
        found = {
            "nodes/a": {"metadata": {"annotations": self.annotations, "resourceVersion": str(self.version)}},
            "gpunodes/a": self.gpu_node(),
            "gpunodes": {"items": [self.gpu_node()]},
            "leases": {"items": [{"metadata": {"name": "a"}, "spec": lease}]},
            "pods": {"items": list(self.pods.values())},
            "poddisruptionbudgets": {"items": self.budgets},
        } | {f"podgroups/{name}": {"spec": {"minMember": size}} for name, size in self.groups.items()}
        for ending, value in found.items():
            if path.endswith(f"/{ending}"):
                return msgspec.convert(copy.deepcopy(value), kind)
        raise ApiError(404, "not found")

    async def patch(self, _path, body):
        if self.before_patch:
            self.annotations, self.version = self.before_patch.pop(), self.version + 1
        if body["metadata"]["resourceVersion"] != str(self.version):
            raise ApiError(409, "conflict")
        self.annotations = {key: value for key, value in body["metadata"]["annotations"].items() if value}

    async def create(self, _path, eviction):
        name, options = eviction["metadata"]["name"], eviction["deleteOptions"]
        if refusal := self.refusals.get(name):
            raise refusal
        if "dryRun" not in options:
            del self.pods[name]
            self.evicted.append(name)
            self.grace_period_s = options.get("gracePeriodSeconds")


@pytest.fixture
def api(monkeypatch):
    async def no_credentials(*_):
        pass

    api = Api()
    monkeypatch.setattr(cordon, "from_kubeconfig", no_credentials)
    monkeypatch.setattr(cordon, "ApiClient", lambda _: api)
    for name, seconds in (("LOOK_S", 0.001), ("BLOCKED_LOOK_S", 0.001), ("QUIET_S", 0.05)):
        monkeypatch.setattr(draining, name, seconds)
    return api


def gpupool(line, exit_code=0):
    result = CliRunner().invoke(main, [*line.split(), "--kubeconfig=unused"], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def test_cordons_add_up_and_keep_a_concurrent_edit(api):
    api.before_patch = [{CORDON_ANNOTATION: " GPU-replaced, "}]
    assert gpupool("cordon GPU-AA1") == "a card 1 cordoned\n"
    assert gpupool("cordon a 0 1") == "a card 0 cordoned\na card 1 already cordoned\n"
    assert api.annotations == {CORDON_ANNOTATION: "GPU-aa00,GPU-aa11,GPU-replaced"}
    assert "a GPU-replaced uncordoned" in gpupool("uncordon node/a 0 GPU-aa11 GPU-replaced")
    assert api.annotations == {}


@pytest.mark.parametrize(
    ("line", "exit_code", "saying"),
    [
        ("cordon a", 2, "name a card"),
        ("cordon b 0", 1, "no GPU node 'b'"),
        ("cordon ../a 0", 1, "no GPU node"),
        ("drain a 0 2", 1, "It has: 0 (GPU-aa00), 1 (GPU-aa11)"),
        ("cordon GPU-aa", 1, "could be 2 cards"),
        ("cordon GPU-aa00 1", 1, "no node reports a card '1'"),
        ("drain a 0 --timeout soon", 2, "such as 30s"),
        ("resize p", 2, "--memory, --compute or both"),
        ("resize p --memory 8", 2, "Give a unit"),
        ("resize p --memory 0Gi", 2, "Give a unit"),
        ("resize p --memory 101%", 2, "up to 100%"),
        ("resize p --compute 0.5", 2, "from 1 to 100"),
        ("resize deploy/p --compute 5", 2, "is not a name"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(api, line, exit_code, saying):
    assert saying in gpupool(line, exit_code)
    assert api.annotations == {}


def test_only_that_cards_tenants_go_and_one_that_is_bound_late_too(api):
    api.add("tenant", 0)
    api.add("bystander", 1)
    api.on_list[2] = lambda: api.add("late", 0)
    assert gpupool("drain a 0 --grace-period 7").endswith("a card 0 drained\n")
    assert (api.evicted, api.grace_period_s) == (["tenant", "late"], 7)


def test_a_pod_with_no_controller_stops_the_drain_before_any_eviction_unless_forced(api):
    api.add("owned", 0)
    api.add("bare", 0, owned=False)
    assert "evicting pod team/bare (dry run)" in gpupool("drain a 0 --force --dry-run")
    assert api.annotations == {}
    assert "nothing would create team/bare again" in gpupool("drain a 0", 1)
    assert api.evicted == []
    gpupool("drain a 0 --force")
    assert api.evicted == ["owned", "bare"]


def test_a_budgets_refusal_is_told_once_and_tried_again_until_the_timeout(api):
    api.add("guarded", 0)
    api.refusals["guarded"] = ApiError(429, "over \x1b[31mbudget")
    output = gpupool("drain a 0 --timeout 1", 1)
    assert output.count("cannot evict") == 1
    assert "still waiting for pod team/guarded (over \\x1b[31mbudget)" in output
    api.on_list[api.lists + 3] = api.refusals.clear
    gpupool("drain a 0")
    assert api.evicted == ["guarded"]


def test_a_missing_right_ends_the_drain(api):
    api.add("tenant", 0)
    api.refusals["tenant"] = ApiError(403, "cannot create pods/eviction")
    assert "Forbidden: cannot create pods/eviction" in gpupool("drain a 0", 1)


def test_no_member_of_a_gang_goes_until_its_budget_lets_all_go(api):
    def allow_both():
        evicted_before.extend(api.evicted)
        api.budgets[0]["status"]["disruptionsAllowed"] = 2

    api.add("worker-0", 0, GROUP)
    api.add("worker-1", 1, GROUP)
    api.budgets = [{"spec": {"selector": {"matchLabels": GROUP}}, "status": {"disruptionsAllowed": 1}}]
    evicted_before, api.on_list[3] = [], allow_both
    assert "lets 1 of its 2 pods go" in gpupool("drain a 0")
    assert (evicted_before, api.evicted) == ([], ["worker-0", "worker-1"])


def test_a_group_that_needs_one_pod_is_no_gang(api):
    api.add("replica-0", 0, GROUP)
    api.add("replica-1", 1, GROUP)
    api.groups["job"] = 1
    gpupool("drain a 0")
    assert api.evicted == ["replica-0"]


def test_a_card_is_not_called_drained_while_it_is_or_may_be_in_use(api):
    api.outsiders = (Outsider(cause="deleted-pod", owner="team/old"),)
    stranger = Outsider(cause="host-process", owner="python", memory_mib=2048)
    api.on_list[3] = lambda: setattr(api, "outsiders", (stranger,))
    output = gpupool("drain a 0", 1)
    assert "waiting for the processes of the deleted pod team/old" in output
    assert "a card 0 is used without a Grant by python (host-process, 2 GiB)" in output
    api.agent_is_up = False
    assert "UseUnknown" in gpupool("drain a 0", 1)
    api.agent_is_up, api.outsiders, api.started = True, (), "2020-01-01T00:00:00Z"
    assert "UseUnknown" in gpupool("drain a 0", 1)
