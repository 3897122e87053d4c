from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupool.model.budget import Budget
from gpupool.model.request import CardFilter
from gpupool.model.selector import Selector
from gpupool.scheduling.allotting import has_host_room
from gpupool.scheduling.claim import Stage, Tenancy
from gpupool.scheduling.node_search import fit_on_node
from tests.scheduling.teams import SETTINGS, Teams, bound
from tests.support.builders import request, share, whole

HALF, CARD = request(share(8000)), request(whole())


def test_victims_come_from_one_card():
    teams = Teams(a=2)
    for name, uuid, priority in [("a", "a-0", 1), ("b", "a-0", 3), ("c", "a-1", 2), ("d", "a-1", 2)]:
        teams.run(name, uuid, 8000, priority=priority)
    assert teams.victims(request(share(12000))) == {"c", "d"}
    assert teams.victims(HALF) == {"a"}
    assert teams.victims(CARD, priority=2) is None


@pytest.mark.parametrize(
    ("tenants", "expected"),
    [
        ({"two": (4000, 1), "small": (4000, 1), "one": (8000, 2)}, {"two", "small"}),
        ({"two": (4000, 1), "small": (4000, 1), "one": (8000, 1)}, {"one"}),
        ({"old": (8000, 1), "young": (8000, 1)}, {"young"}),
        ({"useless": (1000, 1), "needed": (15000, 2)}, {"needed"}),
        (
            {f"crumb-{n}": (500, 1) for n in range(20)} | {"lump": (6000, 1)},
            {"lump", *(f"crumb-{n}" for n in range(16, 20))},
        ),
    ],
)
def test_lowest_priority_then_fewest_then_youngest(tenants, expected):
    teams = Teams(a=1)
    for name, (memory_mib, priority) in tenants.items():
        teams.run(name, "a-0", memory_mib, priority=priority)
    assert teams.victims(HALF) == expected


def test_compute_and_elastic_shares_are_made_room_for():
    teams = Teams(a=1)
    teams.run("busy", "a-0", 1000, 80)
    teams.run("roomy", "a-0", 9000, 10, elastic=True)
    assert teams.victims(request(share(1000, 50))) == {"busy"}
    assert teams.victims(request(share(9000, 10))) == {"roomy"}
    assert teams.victims(request(share(9000, 10), elastic=True)) == set()


def test_a_pod_of_several_cards_counts_once():
    teams = Teams(a=4)
    teams.run("wide", "a-1 a-3")
    teams.run("x", "a-0")
    teams.run("y", "a-2")
    assert teams.victims(request(whole(2))) == {"wide"}
    assert teams.victims(request(whole(2), whole(1, name="second"))) == {"wide", "y"}


def test_cpu_decides_between_cards_and_may_take_another_victim():
    teams = Teams(a=2)
    teams.run("hog", "a-0", cpu=6000)
    teams.run("lean", "a-1", cpu=1000)
    assert teams.victims(CARD) == {"lean"}
    assert teams.victims(CARD, cpu=5000) == {"hog"}
    assert teams.victims(CARD, cpu=8000) == {"hog", "lean"}
    assert teams.victims(CARD, cpu=8001) is None


@pytest.mark.parametrize("allowed", [False, True])
def test_a_pod_with_no_card_is_a_victim_only_by_choice(allowed):
    teams = Teams(a=1, cpu_only_victims=allowed)
    teams.run("tenant", "a-0")
    teams.books.hold(Tenancy(teams.claim("filler", cpu=8000), "a", None))
    assert teams.victims(CARD, cpu=1000) == ({"tenant", "filler"} if allowed else None)


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        (Stage.LEAVING, set()),
        (Stage.HELD, {"passing"}),
        (Stage.STUCK, {"running"}),
        (Stage.PLACING, {"running"}),
    ],
)
def test_room_that_ends_no_work_is_taken_first(stage, expected):
    teams = Teams(a=1, b=1)
    teams.run("running", "a-0")
    teams.run("passing", "b-0", stage=stage, priority=50)
    assert teams.victims(CARD) == expected


def test_disruption_budgets_are_counted_over_all_victims():
    teams = Teams(a=1, b=1)
    for number in range(2):
        teams.run(f"web-{number}", "a-0", 8000, labels={"app": "web"})
    teams.run("dear", "b-0", priority=50)
    web = Selector({"app": "web"})
    teams.books.set_budget(("team", "web"), Budget(web, 1))
    assert teams.victims(HALF) == {"web-1"}
    assert teams.victims(CARD) == {"dear"}
    assert teams.victims(HALF, 4, gang="job") is None
    teams.books.set_budget(("team", "again"), Budget(web, 5))
    assert teams.victims(HALF) == {"dear"}, "the API server evicts no pod that two budgets cover"


def test_a_gang_goes_whole_and_only_if_nothing_cheaper_will_do():
    teams = Teams(a=2, b=1)
    teams.run("master", "a-0", gang="job")
    teams.run("worker", "b-0", gang="job")
    teams.run("single", "a-1")
    assert teams.victims(CARD) == {"single"}
    assert teams.victims(CARD, 3, gang="next") == {"master", "worker", "single"}
    assert teams.victims(CARD, 4, gang="next") is None
    teams.books.release("single")
    teams.run("senior", "a-1", gang="job", priority=100)
    assert teams.victims(CARD) is None


def test_a_gang_spares_small_victims_if_the_large_one_that_it_needs_is_enough():
    teams = Teams(a=4)
    teams.run("single", "a-0")
    for number in (1, 2, 3):
        teams.run(f"low-{number}", f"a-{number}", gang="low")
    assert teams.victims(CARD, 2, gang="high") == {"low-1", "low-2", "low-3"}


def test_work_that_is_mostly_guaranteed_goes_only_for_a_guarantee_and_only_last():
    teams = Teams(a=4, b=1)
    teams.quota("modest", guarantee=bound(4))
    teams.run("training", "a-0 a-1 a-2 a-3", namespace="modest")
    teams.run("notebook", "b-0", 1000, namespace="modest", priority=5)
    teams.quota("owner", guarantee=bound(2))
    assert teams.victims(request(whole(2)), namespace="other") is None
    assert teams.victims(CARD, namespace="owner") == {"notebook"}
    assert teams.victims(request(whole(2)), namespace="owner") == {"training"}


def test_a_gang_that_must_share_a_zone_preempts_in_one():
    teams = Teams(a=1, b=1, c=1)
    for node, priority in [("a", 1), ("b", 2), ("c", 3)]:
        teams.run(f"on-{node}", f"{node}-0", priority=priority)
    zones = {"a": "east", "b": "west", "c": "west"}
    plan = teams.planner.plan(
        [replace(each, together=zones) for each in teams.applicants(CARD, 2, gang="job")], 2
    )
    assert {each.claim.name for each in plan.displaced} == {"on-b", "on-c"}


def test_a_guarantee_is_taken_back_from_borrowers_alone():
    teams = Teams(a=4)
    teams.quota("owner", guarantee=bound(3))
    teams.quota("modest", guarantee=bound(2))
    for number in range(3):
        teams.run(f"modest-{number}", f"a-{number}", namespace="modest")
    teams.run("stranger", "a-3", namespace="other", priority=500)
    asking = {"namespace": "owner", "priority": 0}
    assert teams.victims(CARD, **asking) == {"modest-2"}
    assert teams.victims(request(whole(2)), **asking) == {"modest-2", "stranger"}
    assert teams.victims(request(whole(3)), **asking) is None
    assert teams.victims(CARD, 3, gang="job", **asking) is None
    teams.quota("owner", guarantee=bound(1))
    assert teams.victims(request(whole(2)), **asking) is None
    assert teams.victims(CARD, 2, gang="job", **asking) is None


def test_priority_does_not_reach_into_another_namespaces_guarantee():
    teams = Teams(a=1)
    teams.quota("owner", guarantee=bound(1))
    teams.run("humble", "a-0", namespace="owner")
    assert teams.victims(CARD, namespace="other") is None
    assert teams.victims(CARD, namespace="owner") == {"humble"}


def test_a_models_guarantee_reclaims_that_model_alone():
    teams = Teams(a=1)
    teams.add_node("b", 1, "A100")
    teams.quota("owner", model="A100", guarantee=bound(1))
    teams.run("on-t4", "a-0")
    teams.run("on-a100", "b-0", priority=9)
    assert teams.victims(CARD, namespace="owner", priority=0) == {"on-a100"}
    assert (
        teams.victims(request(whole(), cards=CardFilter(models=("T4",))), namespace="owner", priority=0)
        is None
    )


def test_at_its_ceiling_a_pod_displaces_only_its_own_namespace():
    teams = Teams(a=1, b=1)
    teams.quota("team", ceiling=bound(1))
    teams.run("stranger", "a-0", namespace="other")
    teams.run("own", "b-0", priority=50)
    assert teams.victims(CARD) == {"own"}
    assert teams.victims(CARD, priority=10) is None


def test_the_cheapest_node_of_many_is_found():
    teams = Teams(**{f"n{number}": 2 for number in range(60)})
    for number in range(60):
        for card in range(2):
            sizes = (8000, 8000) if (number, card) == (41, 1) else (4000,) * 4
            for place, size in enumerate(sizes):
                teams.run(f"{number}.{card}.{place}", f"n{number}-{card}", size, priority=number % 20)
    assert teams.victims(HALF) <= {
        f"{n}.{card}.{place}" for n in (0, 20, 40) for card in range(2) for place in range(4)
    }
    for name in [each for each in teams.books.tenancies if int(each.split(".")[0]) % 20 == 0]:
        teams.books.restage(name, Stage.STUCK)
    assert teams.victims(HALF) == {"41.1.1"}


sizes = st.sampled_from([2000, 4000, 6000, 9000])
computes = st.sampled_from([None, 20, 50])
asks = st.builds(
    lambda *a, elastic: request(share(*a), elastic=elastic), sizes, computes, elastic=st.booleans()
)
pods = st.tuples(asks | st.just(CARD), st.integers(0, 3), st.sampled_from([0, 1000, 3000]))


def fits_without(teams, claim, gone):
    with teams.books.supposing(gone=gone):
        return any(
            has_host_room(teams.books, node, claim.host)
            and fit_on_node(teams.books.ledger, claim.request, node, SETTINGS)
            for node in "ab"
        )


@settings(max_examples=150)
@given(
    st.lists(pods, min_size=6, max_size=10),
    pods | st.tuples(st.just(request(share(9000, gpus=2))), st.just(3), st.just(0)),
)
def test_against_every_set_of_victims(tenants, arrival):
    teams = Teams(a=2, b=1)
    for number, (asked, priority, cpu) in enumerate(tenants):
        claim = teams.claim(str(number), request=asked, priority=priority, cpu=cpu)
        if grant := teams.allotter.place_strictly(claim, ["a", "b"]):
            teams.books.hold(Tenancy(claim, grant.node, grant))
    asked, priority, cpu = arrival
    (applicant,) = teams.applicants(asked, priority=priority, cpu=cpu)
    ranks = {
        uid: each.claim.priority
        for uid, each in teams.books.tenancies.items()
        if each.claim.priority < priority
    }
    sets = (each for size in range(len(ranks) + 1) for each in combinations(ranks, size))

    def cost(victims):
        return max((ranks[uid] for uid in victims), default=-1), len(victims)

    best = next((each for each in sorted(sets, key=cost) if fits_without(teams, applicant.claim, each)), None)
    plan = teams.planner.plan([applicant])
    assert (plan is None) == (best is None)
    if plan:
        chosen = {each.claim.uid for each in plan.displaced}
        assert fits_without(teams, applicant.claim, chosen)
        assert (
            cost(chosen) == cost(best)
            if not cpu and asked.containers[0].gpus == 1
            else cost(chosen)[0] == cost(best)[0]
        )
