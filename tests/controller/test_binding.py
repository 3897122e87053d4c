import asyncio
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiError
from gpupool.kube.leases import Lease
from gpupool.kube.objects import Metadata
from gpupool.model.names import EPOCH_ANNOTATION, GRANT_ANNOTATION
from gpupool.scheduling.refusals.refusal import Refusal
from tests.controller.scripted_api import ScriptedApi, start_leader
from tests.support.builders import grant, request, share

MOST = request(share(10000))


def subject(name):
    return Metadata(name=name, namespace="team", uid=f"uid-{name}")


@pytest.fixture
def api():
    return ScriptedApi()


async def test_a_reservation_counts_before_it_is_bound(api):
    term = await start_leader(api)
    assert term.filter(api.add("first", MOST), ["a"]) == ["a"]
    assert term.filter(api.add("second", MOST), ["a"]).code == "InsufficientMemory"
    assert term.filter(api.pod("first"), ["a"]) == ["a"], "a second filter replaces the first"
    await term.binder.bind(subject("first"), "a")
    assert api.grants() == [grant("a-0", 10000)]


async def test_a_reservation_that_is_never_bound_expires(api):
    term = await start_leader(api)
    term.filter(api.add("first", MOST), ["a"])
    term.pool.clock.now += 31
    await term.binder.sweep()
    assert term.pool.find(MOST, ["a"])
    with pytest.raises(GpupoolError, match="no reservation"):
        await term.binder.bind(subject("first"), "a")


async def test_a_pod_that_changed_since_the_filter_is_still_bound(api):
    term = await start_leader(api)
    term.filter(api.add("first", MOST), ["a"])
    api.touch("first")
    await term.binder.bind(subject("first"), "a")
    assert len(api.grants()) == 1


async def test_a_namesake_does_not_get_its_predecessors_grant(api):
    term = await start_leader(api)
    term.filter(api.add("first", MOST), ["a"])
    api.add("first", request(share(1)), uid="another")
    with pytest.raises(GpupoolError, match="gone"):
        await term.binder.bind(subject("first"), "a")
    assert api.grants() == []
    assert term.pool.find(MOST, ["a"])


async def bind_without_answer(api, term):
    term.filter(api.add("first", MOST), ["a"])
    api.delay_bindings = True
    with pytest.raises(ApiError):
        await term.binder.bind(subject("first"), "a")
    api.delay_bindings = False


@pytest.mark.parametrize("lands", [True, False])
async def test_an_unanswered_binding_keeps_its_room_until_it_can_no_longer_land(api, lands):
    term = await start_leader(api)
    await bind_without_answer(api, term)
    assert not term.pool.find(MOST, ["a"])
    if lands:
        api.land(api.in_flight[0])
    term.pool.clock.now += 3
    await term.binder.sweep()
    assert bool(term.pool.find(MOST, ["a"])) != lands
    with pytest.raises(ApiError):
        api.land(api.in_flight[0])


async def test_a_dead_leaders_late_binding_is_refused(api):
    await bind_without_answer(api, await start_leader(api))
    await start_leader(api)
    with pytest.raises(ApiError):
        api.land(api.in_flight[0])


async def test_a_policy_against_updates_does_not_keep_a_pod_from_being_fenced(api):
    await bind_without_answer(api, await start_leader(api))
    api.forbidden_suffixes = ("/first",)
    await start_leader(api)
    with pytest.raises(ApiError):
        api.land(api.in_flight[0])


async def test_a_pod_that_no_write_reaches_is_waited_out(api, monkeypatch):
    term = await start_leader(api)
    await bind_without_answer(api, term)
    api.forbidden_suffixes = ("/first", "/status")
    for seconds, freed in [(59, False), (2, True)]:
        term.pool.clock.now += seconds
        await term.binder.sweep()
        assert bool(term.pool.find(MOST, ["a"])) == freed
    monkeypatch.setattr("gpupool.controller.term.REQUEST_LIFE_S", 0)
    await start_leader(api)
    assert api.events == [("first", "CannotBeFenced")]


async def test_a_deposed_leader_cannot_bind_even_a_pod_that_its_successor_never_stamped(api):
    old = await start_leader(api)
    await start_leader(api)
    old.filter(api.add("late", MOST), ["a"])
    with pytest.raises(GpupoolError, match="no longer leads"):
        await old.binder.bind(subject("late"), "a")


async def test_no_pod_is_bound_to_a_node_whose_agent_has_left(api):
    term = await start_leader(api)
    term.filter(api.add("first", MOST), ["a"])
    term.pool.agents.changed(Lease(Metadata(name="a")))
    with pytest.raises(GpupoolError, match="agent"):
        await term.binder.bind(subject("first"), "a")
    assert term.filter(api.pod("first"), ["a"]).code == "NodesNotServing"


async def test_a_grant_from_a_newer_release_closes_its_node_until_the_pod_ends(api):
    api.add("future", MOST, granted=grant("a-0", 1))
    api.pods["future"]["metadata"]["annotations"][GRANT_ANNOTATION] = '{"version": 2}'
    term = await start_leader(api)
    assert "cannot read" in term.filter(api.add("first", MOST), ["a"]).detail
    term.pool.pod_removed(api.pod("future"))
    assert term.pool.find(MOST, ["a"])


async def test_a_grant_on_a_pod_that_asks_for_no_card_books_nothing(api):
    api.add("forger", MOST, granted=grant("a-0", 16000), containers=())
    assert (await start_leader(api)).pool.find(MOST, ["a"])


async def test_only_the_waiting_pods_that_fit_are_woken_the_most_urgent_first(api):
    holder = api.add("holder", MOST, granted=grant("a-0", 16000))
    term = await start_leader(api)
    for name, priority in [("low", 0), ("high", 10), ("low", 0)]:
        assert isinstance(term.filter(api.add(name, MOST, priority=priority), ["a"]), Refusal)
    assert api.events == [("low", "InsufficientMemory"), ("high", "InsufficientMemory")]

    def woken():
        return {name for name in api.pods if EPOCH_ANNOTATION in api.pod(name).metadata.annotations}

    assert await term.waiting.wake_those_that_fit() == 0
    term.pool.pod_removed(holder)
    await term.waiting.wake_those_that_fit()
    assert woken() == {"high"}
    await term.waiting.wake_those_that_fit()
    assert woken() == {"high", "low"}, "room that a woken pod does not take goes to the next"


STEPS = [
    "create",
    "filter",
    "filter",
    "bind",
    "bind",
    "bind-late",
    "land",
    "watch",
    "delete",
    "sweep",
    "failover",
]


@settings(max_examples=400)
@given(
    st.lists(
        st.tuples(st.sampled_from(STEPS), st.sampled_from("xy"), st.integers(0, 1)), min_size=25, max_size=60
    )
)
def test_no_order_of_failovers_and_late_bindings_books_a_card_twice(steps):
    async def play():
        api = ScriptedApi()
        terms = [await start_leader(api)] * 2
        for name in "xy":
            api.add(name, MOST)
        for number, (step, name, which) in enumerate(steps):
            with suppress(GpupoolError):
                await take_step(api, terms, terms[which], step, name, f"uid-{number}")
            assert len(api.grants()) <= 1

    asyncio.run(play())


async def take_step(api, terms, term, step, name, new_uid):
    api.delay_bindings = step == "bind-late"
    if step == "create" and name not in api.pods:
        api.add(name, MOST, uid=new_uid)
    elif step == "filter":
        term.filter(api.pod(name), ["a"])
    elif step.startswith("bind"):
        await term.binder.bind(api.pod(name).metadata, "a")
    elif step == "land" and api.in_flight:
        api.land(api.in_flight.pop())
    elif step == "watch":
        term.pool.pod_changed(api.pod(name))
    elif step == "delete":
        term.pool.pod_removed(api.pod(name))
        del api.pods[name]
    elif step == "sweep":
        term.pool.clock.now += 31
        await term.binder.sweep()
    elif step == "failover":
        terms[:] = [await start_leader(api), terms[0]]
