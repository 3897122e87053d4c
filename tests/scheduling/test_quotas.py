from dataclasses import replace

import pytest

from gpupool.model.quota import CARD, Amount
from gpupool.model.request import CardFilter, Role
from gpupool.scheduling.quotas import GRANTED
from tests.scheduling.teams import Teams, bound
from tests.support.builders import grant, request, share, whole


def used(teams, namespace="team"):
    (quota,) = teams.books.quotas.of(namespace)
    return teams.books.quotas.used(quota, GRANTED)


@pytest.mark.parametrize(
    ("asked", "cards", "memory_mib", "compute"),
    [
        (request(whole(2)), 2, 32000, 200),
        (request(share(4000, 10, gpus=2)), 0.5, 8000, 20),
        (request(share(compute=60, memory_percent=25)), 0.6, 4000, 60),
        (request(share(memory_percent=50)), 0.5, 8000, 50),
        (request(share(4000, 30), elastic=True), 0.3, 4000, 30),
        (request(share(8000, 10, name="setup", role=Role.INIT), share(4000, 20)), 0.5, 8000, 20),
    ],
)
def test_a_pod_is_charged_what_it_was_granted(asked, cards, memory_mib, compute):
    teams = Teams(a=2)
    teams.quota("team", ceiling=bound(cards, memory_mib, compute))
    assert teams.admit("exactly", asked)
    assert used(teams) == Amount(round(cards * CARD), memory_mib, compute)
    assert not teams.admit("more", request(share(1)))
    teams.books.release("exactly")
    assert used(teams) == Amount()


def test_thirds_of_a_card_add_up_to_no_more_than_one():
    teams = Teams()
    teams.add_node("a", 2, card_mib=14913)
    teams.quota("team", ceiling=bound(1, compute=100))
    third = request(share(memory_percent=100 / 3))
    assert [bool(teams.admit(name, third)) for name in "abcd"] == [True, True, True, False]


def test_a_models_ceiling_sends_pods_to_other_models():
    teams = Teams(a=1)
    teams.add_node("b", 2, "NVIDIA A100-SXM4-80GB")
    teams.add_node("c", 1, "NVIDIA A10")
    teams.quota("team", model="a100", ceiling=bound(1))
    nodes = [found and found.node for found in (teams.admit(name, request(whole())) for name in "wxyz")]
    assert (sorted(nodes[:3]), nodes[3]) == (["a", "b", "c"], None)
    excess = teams.allotter.excess(teams.claim("z", request=request(whole())), None)
    assert excess.describe() == "needs 1 card of a100, and GpuQuota gpus allows 1 card, with 1 card in use"
    assert teams.admit("stranger", request(whole()), namespace="other")


def test_a_percentage_goes_to_the_card_on_which_it_is_small_enough():
    teams = Teams()
    teams.add_node("large", 1, "H100", 80000)
    teams.add_node("small", 1)
    teams.run("tempting", "large-0", 40000, namespace="other")
    teams.quota("team", ceiling=bound(memory_mib=10000))
    assert teams.admit("half", request(share(memory_percent=50))).node == "small"


def test_a_full_pool_is_not_blamed_on_a_ceiling_with_room():
    teams = Teams(a=1)
    teams.quota("team", ceiling=bound(5))
    teams.run("tenant", "a-0")
    assert teams.allotter.excess(teams.claim("new", request=request(whole())), None) is None


def test_a_late_quota_counts_the_pods_that_run_and_lets_them_shrink():
    teams = Teams(a=1)
    teams.run("early", "a-0", 8000, 20)
    teams.quota("team", ceiling=bound(memory_mib=2000, compute=50))
    assert used(teams).memory_mib == 8000
    assert teams.books.quota_refusal("early", grant("a-0", 6000, 50)) is None
    assert teams.books.quota_refusal("early", grant("a-0", 6000, 51)).code == "QuotaExceeded"
    assert teams.books.quota_refusal("early", grant("a-0", 8001, 20)).code == "QuotaExceeded"


def test_a_gang_is_placed_whole_within_its_ceiling_and_the_nodes_cpu():
    teams = Teams(a=4, b=4)
    members = teams.applicants(request(whole()), 5, cpu=3000, gang="job")
    assert len(teams.allotter.place_gang(members, 5)) == 4
    teams.quota("team", ceiling=bound(3))
    assert len(teams.allotter.place_gang(members, 5)) == 3
    assert not teams.books.tenancies


def test_a_gang_keeps_its_own_affinity_and_anti_affinity():
    teams = Teams(a=2, b=2, c=2)
    hosts, zones = {node: node for node in "abc"}, {"a": "east", "b": "west", "c": "west"}
    members = teams.applicants(request(whole()), 2, gang="job")
    apart = {each.claim.uid: [hosts] for each in members}
    rooms = teams.allotter.place_gang([replace(each, apart=apart, together=zones) for each in members], 2)
    assert {room.node for room in rooms} == {"b", "c"}


def test_a_gangs_master_leaves_its_workers_the_only_model_that_they_accept():
    teams = Teams(a=2)
    teams.add_node("b", 4, "A10", 24000)
    (master,) = teams.applicants(request(whole()), gang="job")
    workers = teams.applicants(request(whole(), cards=CardFilter(models=("T4",))), 3, gang="job")[1:]
    assert teams.allotter.place(master.claim, None).node == "a"
    assert len(teams.allotter.place_gang([master, *workers], 3)) == 3
