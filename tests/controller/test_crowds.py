"""Many pods for few cards, as docs/reference/peers.md has them."""

import asyncio
from collections import Counter

from tests.controller.scripted_api import ScriptedApi, start_leader
from tests.controller.test_binding import subject
from tests.scheduling.teams import Teams
from tests.support.builders import cards, request, share, whole


async def test_a_pod_whose_binding_hangs_holds_up_no_other_on_its_card():
    api = ScriptedApi()
    term = await start_leader(api)
    term.filter(api.add("stuck", request(share(4000))), ["a"])
    create, api.create = api.create, lambda *_: asyncio.Future()
    stuck = asyncio.create_task(term.binder.bind(subject("stuck"), "a"))
    await asyncio.sleep(0)
    api.create = create
    assert term.filter(api.add("second", request(share(4000))), ["a"]) == ["a"]
    await term.binder.bind(subject("second"), "a")
    assert (len(api.grants()), stuck.cancel()) == (1, True)


async def test_halves_that_are_all_filtered_before_any_is_bound_go_two_to_a_card():
    api = ScriptedApi()
    term = await start_leader(api)
    term.pool.ledger.set_cards("a", cards("a", *[16000] * 8))
    names = [f"half-{number}" for number in range(17)]
    answers = [term.filter(api.add(name, request(share(memory_percent=50))), ["a"]) for name in names]
    assert (answers[:16], answers[16].code) == ([["a"]] * 16, "InsufficientMemory")
    await asyncio.gather(*(term.binder.bind(subject(name), "a") for name in names[:16]))
    assert Counter(each.containers[0].cards[0].uuid for each in api.grants()) == {
        f"a-{n}": 2 for n in range(8)
    }


def test_one_job_is_evicted_whole_and_not_a_pod_of_each_of_many():
    nodes = [f"n{number}" for number in range(4)]
    teams = Teams(**dict.fromkeys(nodes, 4))
    for node in nodes:
        for job in range(4):
            teams.run(f"job{job}-{node}", f"{node}-{job}", gang=f"job{job}")
    victims = teams.victims(request(whole()), 4, gang="urgent")
    assert (len(victims), len({name.partition("-")[0] for name in victims})) == (4, 1)
