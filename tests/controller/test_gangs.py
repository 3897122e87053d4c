"""Gangs in the controller: the failures and restarts that a real cluster seldom shows."""

import msgspec
import pytest

from gpupool.controller.volcano import mark_queued
from gpupool.kube.client import ApiError
from gpupool.kube.objects import Metadata
from gpupool.kube.pod_groups import PodGroup
from gpupool.kube.pods import Pod
from gpupool.model.names import MIN_AVAILABLE_LABEL, POD_GROUP_LABELS
from tests.controller.scenes import CARD, HIGH, WEB, full
from tests.controller.stage import Stage


async def test_a_broken_gang_is_not_evicted_in_part():
    stage = await Stage(a=2).lead()
    stage.set_budget("team", "web", 1)
    for number in range(2):
        stage.add(f"job-{number}", CARD, gang=("job", 2), labels={"app": "web"})
    await stage.settle()
    stage.add("job-2", CARD, gang=("job", 3))
    for seconds in (0, 61):
        await stage.step(seconds)
    assert (stage.term.broken_gangs.broken(), stage.evicted) == ([("team", "job")], [])


async def test_a_gang_of_an_absurd_size_harms_nobody():
    stage = await full(a=1)
    stage.pods["low-0"]["metadata"]["labels"] = {POD_GROUP_LABELS[0]: "job", MIN_AVAILABLE_LABEL: "9" * 400}
    stage.touch("low-0")
    stage.add("urgent", CARD, **HIGH)
    await stage.settle()
    assert stage.bound() == {"urgent"}


async def test_a_replacement_is_not_bound_alone_once_the_rest_of_its_gang_has_gone():
    stage = await Stage(a=2).lead()
    stage.add_gang("job", 2, CARD, **HIGH)
    await stage.settle()
    stage.end("job-1")
    stage.add("squatter", CARD)
    await stage.settle()
    stage.add("job-2", CARD, gang=("job", 2), **HIGH)
    await stage.settle(victims_end=False)
    stage.end("job-0", "squatter")
    await stage.settle()
    assert (stage.bound(), stage.term.pool.books.tenancies) == (set(), {})


async def test_a_gang_that_must_spread_preempts_on_both_nodes():
    stage = await full(a=4, b=2)
    spread = [WEB | {"whenUnsatisfiable": "DoNotSchedule"}]
    stage.add_gang("job", 4, CARD, labels={"app": "web"}, topologySpreadConstraints=spread, **HIGH)
    await stage.settle(victims_end=False)
    assert sorted(stage.pod(name).spec.node_name for name in stage.evicted) == list("aabb")
    # As kube-scheduler may have it, by the order in which it takes them.
    rooms = stage.term.pool.books.tenancies
    stage.pinned = {f"job-{n}": {"a": "b", "b": "a"}[rooms[f"uid-job-{n}"].node] for n in range(4)}
    await stage.settle()
    assert {name: stage.pod(name).spec.node_name for name in stage.pinned} == stage.pinned


async def test_a_gang_cut_off_between_bindings_is_finished_before_others_are_placed():
    stage = await Stage(a=3).lead()
    stage.bindings_left = 1
    stage.add_gang("job", 3, CARD)
    await stage.step()
    assert len(stage.bound()) == 1
    stage.add("rival", CARD, preemptionPolicy="Never", **HIGH)
    await stage.lead()
    await stage.settle()
    assert stage.bound() == {"job-0", "job-1", "job-2"}


@pytest.mark.parametrize("status", [429, 500], ids=["refused", "outcome unknown"])
async def test_a_gang_with_one_failed_binding_is_finished_within_seconds(status):
    stage = await Stage(a=3).lead()
    create, failures = stage.create, [ApiError(status, "not now")]

    async def fail_once(path, body):
        if failures and body["metadata"]["name"] == "job-2":
            raise failures.pop()
        return await create(path, body)

    stage.create = fail_once
    stage.add_gang("job", 3, CARD)
    await stage.step()
    assert stage.bound() == {"job-0", "job-1"}
    stage.add("rival", CARD, preemptionPolicy="Never", **HIGH)
    stage.clock.now += 3
    await stage.term.binder.sweep()
    await stage.settle()
    assert stage.bound() == {"job-0", "job-1", "job-2"}


async def test_a_gang_that_loses_a_pod_at_the_gate_starts_none_and_holds_nothing():
    stage = await Stage(a=3).lead()
    stage.add_gang("job", 3, CARD)
    await stage.schedule(most=2)
    (late,) = stage.pods.keys() - {each.claim.name for each in stage.term.pool.reservations.values()}
    stage.end(late)
    await stage.settle()
    assert (stage.bound(), stage.term.pool.books.tenancies) == (set(), {})
    assert {stage.refusals[name].code for name in stage.pods} == {"GangIncomplete"}


async def test_a_blocked_gang_is_tried_ever_more_seldom_and_runs_once_it_can():
    stage = await Stage(a=2).lead()
    stage.unwelcome.add("job-1")
    stage.add_gang("job", 2, CARD)
    holding = []
    for _ in range(150):
        await stage.step(2)
        holding.append(bool(stage.term.pool.books.tenancies))
    assert not stage.bound()
    assert sum(holding[75:]) <= 7 < sum(holding[:75])
    stage.unwelcome.clear()
    await stage.step(600)
    await stage.settle()
    assert len(stage.bound()) == 2


async def test_a_gang_whose_replacement_finds_no_room_is_evicted_after_a_minute():
    stage = await Stage(a=2).lead()
    stage.add_gang("job", 2, CARD)
    await stage.settle()
    stage.end("job-1")
    stage.add("squatter", CARD)
    await stage.settle()
    await stage.step(100)
    assert stage.evicted == [], "nothing says that it wants the pod back"
    stage.add("job-2", CARD, gang=("job", 2))
    for seconds, evicted in [(0, []), (59, []), (2, ["job-0"])]:
        await stage.step(seconds)
        assert stage.evicted == evicted


@pytest.mark.parametrize(("earlier_owner", "runs"), [("this-run", True), ("last-run", False)])
async def test_pods_that_succeeded_count_for_a_retry_of_the_same_job(earlier_owner, runs):
    stage = await Stage(a=1).lead()
    stage.add("retry", CARD, gang=("job", 2))
    retry = stage.pods["retry"]
    retry["metadata"]["ownerReferences"] = [{"uid": "this-run", "controller": True}]
    stage.touch("retry")
    metadata = retry["metadata"] | {
        "uid": "done",
        "ownerReferences": [{"uid": earlier_owner, "controller": True}],
    }
    stage.term.pool.groups.pod_succeeded(
        msgspec.convert({"metadata": metadata, "status": {"phase": "Succeeded"}}, Pod)
    )
    await stage.settle()
    assert bool(stage.bound()) == runs


async def test_pods_beyond_a_gangs_size_are_placed_as_room_allows():
    stage = await Stage(a=3).lead()
    for number in range(4):
        stage.add(f"job-{number}", CARD, gang=("job", 2))
    await stage.settle()
    assert len(stage.bound()) == 3
    stage.end(min(stage.bound()))
    await stage.settle()
    assert len(stage.bound()) == 3


@pytest.mark.parametrize("has_status_subresource", [True, False])
async def test_a_volcano_group_is_queued(has_status_subresource):
    written = []

    class Api:
        async def patch(self, path, body):
            if path.endswith("/status") and not has_status_subresource:
                raise ApiError(404, "not found")
            written.append((path.removesuffix("/status"), body["status"]["phase"]))

    await mark_queued(Api(), PodGroup(Metadata(name="job", namespace="team")))
    assert written == [("/apis/scheduling.volcano.sh/v1beta1/namespaces/team/podgroups/job", "Inqueue")]
