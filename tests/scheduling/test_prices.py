"""What the priced policy learns, on workloads whose best packing is plain."""

import random

import pytest

from gpupool.model.host import NO_HOST, Host
from gpupool.model.request import NO_CARDS, CardFilter, Policy
from gpupool.scheduling.pricing.prices import solve_prices
from gpupool.scheduling.settings import PlacementSettings
from tests.scheduling.pools import chosen, cluster
from tests.support.builders import cards, grant, request, share, whole

PACK = PlacementSettings(node_policy=Policy.PACK, card_policy=Policy.PACK)


def like(count, *sizes_mib, prefix="n", **fields):
    return {f"{prefix}{n}": cards(f"{prefix}{n}", *sizes_mib, **fields) for n in range(count)}


def teach(pool, *asks, times=200):
    for asked, host in (each if isinstance(each, tuple) else (each, NO_HOST) for each in asks * times):
        pool.observe(asked, host)
    pool.adopt(solve_prices(pool.survey()))
    return pool


def placed_before_the_first_refusal(pool, asks):
    arrivals = random.Random(1)
    while True:
        asked = arrivals.choice(asks)
        pool.observe(asked, NO_HOST)
        if pool.prices_due:
            pool.adopt(solve_prices(pool.survey()))
        if not (granted := pool.place(asked)):
            return pool.ledger.grant_count
        pool.ledger.hold(str(pool.ledger.grant_count), granted)


def test_a_leftover_that_a_common_share_fills_exactly_is_kept_for_it():
    def pool():
        return cluster(
            grant("a-0", 6000),
            grant("b-0", 5000),
            a=cards("a", 10000),
            b=cards("b", 10000),
            **like(200, 10000),
        )

    assert chosen(pool(), request(share(1000))) == [["a-0"]]
    assert chosen(teach(pool(), request(share(4000))), request(share(1000))) == [["b-0"]]


@pytest.mark.parametrize(
    ("nodes", "asks"),
    [
        pytest.param(like(60, 10000, 10000), [share(3400), share(6600), share(2500)], id="one dimension"),
        pytest.param(
            like(60, 10000, 10000),
            [share(7000, 10), share(1500, 45), share(3000, 20)],
            id="memory and compute",
        ),
        pytest.param(
            like(40, 16000) | like(40, 24000, prefix="big"),
            [share(12000), share(8000)],
            id="card sizes",
        ),
    ],
)
def test_more_pods_fit_than_with_best_fit(nodes, asks):
    asks = [request(each) for each in asks]
    priced = placed_before_the_first_refusal(cluster(**nodes), asks)
    assert priced > placed_before_the_first_refusal(cluster(settings=PACK, **nodes), asks)


def test_large_cards_are_kept_for_the_shares_that_need_them():
    pool = cluster(**like(20, 80000, prefix="big"), **like(100, 16000))
    teach(pool, request(share(60000)), request(whole()))
    assert pool.place(request(whole())).node.startswith("n")


def test_a_model_that_pods_insist_on_is_kept_for_them():
    pool = cluster(**like(20, 16000, prefix="rare", model="V100"), **like(100, 16000))
    teach(pool, request(whole(), cards=CardFilter(models=("V100",))), request(whole()))
    assert pool.place(request(whole())).node.startswith("n")


@pytest.mark.parametrize("absurd", [(whole(), Host()), (whole(), Host(10**21, 0)), (whole(1024), Host())])
def test_pods_go_where_their_cpu_strands_no_card_whatever_else_was_asked(absurd):
    pool = cluster(lean=cards("lean", 16000, 16000), rich=cards("rich", 16000, 16000))
    pool.ledger.set_host("lean", Host(12000, 10**6))
    pool.ledger.set_host("rich", Host(64000, 10**6))
    light, heavy = Host(2000, 1), Host(12000, 1)
    pool.observe(request(absurd[0]), absurd[1])
    teach(pool, (request(whole()), light), (request(whole()), heavy))
    assert pool.place(request(whole()), heavy).node == "rich"
    assert pool.place(request(whole()), light).node == "lean"
    assert pool.place(NO_CARDS, heavy).node == "rich"


def test_a_lean_node_is_used_before_other_schedulers_pods_take_its_cpu():
    def pool(foreign_cpu_milli):
        made = cluster(**like(50, *[16000] * 2, prefix="lean"), **like(50, *[16000] * 2, prefix="rich"))
        for number in range(50):
            made.ledger.set_host(f"lean{number}", Host(20000, 10**6))
            made.ledger.set_host(f"rich{number}", Host(100_000, 10**6))
        for number in range(3):
            made.ledger.hold_host(f"foreign{number}", f"rich{number}", Host(foreign_cpu_milli, 0))
            teach(made, (request(whole()), Host(8000, 1)), times=10)
        return made

    assert pool(0).place(request(whole()), Host(10000, 1)).node.startswith("rich")
    assert pool(100_000).place(request(whole()), Host(10000, 1)).node.startswith("lean")


def test_a_nearly_empty_large_node_is_left_to_drain_only_where_pods_leave():
    def costs_extra(pods_stay):
        pool = cluster(grant("big0-0", 16000, 100, whole=True), **like(1, *[16000] * 8, prefix="big"))
        pool.ledger.set_cards("a", cards("a", 16000, 16000))
        for batch in range(8):
            for number in range(20 * pods_stay):
                pool.ledger.hold(f"{batch}-{number}", grant("elsewhere-0", 1))
            teach(pool, request(whole(8)), *[request(whole())] * 19, times=1)
        return pool.place(request(whole())).node == "a"

    assert (costs_extra(pods_stay=True), costs_extra(pods_stay=False)) == (False, True)


def test_the_only_node_that_takes_eight_cards_is_kept_whole():
    pool = cluster(**like(1, *[16000] * 8, prefix="big"), **like(20, 16000, 16000))
    teach(pool, request(whole(8)), *[request(whole())] * 20, times=5)
    assert pool.place(request(whole())).node.startswith("n")


def test_old_demand_fades():
    pool = cluster(
        grant("a-0", 6000), grant("b-0", 5000), a=cards("a", 10000), b=cards("b", 10000), **like(200, 10000)
    )
    assert chosen(teach(pool, request(share(4000)), times=3000), request(share(1000))) == [["b-0"]]
    for _ in range(10):
        teach(pool, request(share(5000)), times=300)
    assert chosen(pool, request(share(1000))) == [["a-0"]]


def test_prices_from_before_a_new_kind_of_card_came_still_place_on_it():
    pool = teach(cluster(**like(3, *[16000] * 4)), request(whole(2)), request(share(4000)))
    for name in ("new", "newer"):
        pool.ledger.set_cards(name, cards(name, *[80000] * (len(name) + 20), model="H100"))
    assert pool.place(request(share(50000))).node.startswith("new")
