import asyncio
import time

import pytest

from gpupool.advice.results import Advice, Verdict
from gpupool.kube.nodes import NODES
from gpupool.portal.advising import FRESH_S, KEPT_S, MOST_QUEUED, REST_FACTOR, Advising
from gpupool.portal.refusals import RefusedError
from gpupool.service import background
from tests.support.builders import Clock


async def test_a_standby_reads_the_pool_once_and_says_what_would_fit(ask, stand_in):
    stand_in.pool.add_pending("other")
    for name in ("web-7d9c-npqrs", "other"):
        advice = (await ask(f"/pending/team/{name}"))["advice"]
        assert (advice["verdict"], advice["causes"][0]["code"]) == ("blocked", "InsufficientMemory")
    (edit,) = advice["suggestions"][0]["edits"]
    assert (edit["field"], edit["was"]) == ("gpupool.io/memory", "40960Mi")
    assert stand_in.requests[NODES] == 1


@pytest.mark.parametrize("path", ["team/absent", "team/..%2F..%2Fsecrets", "Team/a%3Fwatch=1"])
async def test_a_name_that_is_no_pods_is_not_found(ask, path):
    assert "There is no pod" in (await ask(f"/pending/{path}", 404))["error"]


async def test_a_viewer_sees_no_output_of_a_pod_and_no_pod_without_a_gpu(ask, stand_in):
    ended = {"terminated": {"exitCode": 1, "reason": "Error", "message": "password=s3cret"}}
    pods = [stand_in.pool.add_pending(name) for name in ("crashed", "database")]
    for pod in pods:
        pod["spec"]["nodeName"] = next(iter(stand_in.pool.nodes))
        pod["status"] = {"phase": "Failed", "containerStatuses": [{"name": "main", "state": ended}]}
    pods[1]["spec"]["containers"] = [{"name": "main"}]
    answer = await ask("/pending/team/crashed")
    assert [each["code"] for each in answer["advice"]["causes"]] == ["Error"]
    assert "s3cret" not in str(answer)
    assert await ask("/pending/team/database", 404)


class Adviser:
    def __init__(self, cpu_s=0):
        self.cpu_s, self.asked, self.free = cpu_s, [], asyncio.Event()
        self.free.set()

    async def __call__(self, namespace, name):
        self.asked.append((name, time.monotonic()))
        await self.free.wait()
        end_s = time.thread_time() + self.cpu_s
        while time.thread_time() < end_s:
            pass
        if name == "bug":
            raise KeyError(name)
        return Advice(subject=name, namespace=namespace, verdict=Verdict.FITS, summary="")


async def test_viewers_share_an_answer_and_get_an_old_one_while_others_are_ahead():
    adviser, clock = Adviser(), Clock(0)
    advising = Advising(adviser, clock)
    async with background(advising.run()):
        await asyncio.gather(*(advising.advice("a", "p", 60) for _ in range(50)))
        assert len(adviser.asked) == 1
        adviser.free.clear()
        clock.now += FRESH_S + 1
        assert (await advising.advice("a", "p", 0.01))[1] == FRESH_S + 1
        clock.now += KEPT_S
        with pytest.raises(RefusedError, match="being worked out"):
            await advising.advice("a", "p", 0.01)


async def test_a_crowd_is_queued_up_to_a_bound_with_rests_between():
    adviser = Adviser(cpu_s=0.005)
    advising = Advising(adviser)
    async with background(advising.run()):
        asked = (advising.advice("a", f"p{number}", 60) for number in range(100))
        answers = await asyncio.gather(*asked, return_exceptions=True)
    assert [each.status for each in answers[MOST_QUEUED:]] == [503] * (100 - MOST_QUEUED)
    assert len(adviser.asked) == MOST_QUEUED
    assert adviser.asked[-1][1] - adviser.asked[0][1] >= (MOST_QUEUED - 1) * REST_FACTOR * adviser.cpu_s


async def test_a_fault_in_one_answer_spares_the_next():
    advising = Advising(Adviser())
    async with background(advising.run()):
        with pytest.raises(RefusedError, match="controller's log"):
            await advising.advice("a", "bug", 60)
        assert (await advising.advice("a", "p", 60))[0].subject == "p"
