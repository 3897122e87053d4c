"""What the real bounds must let through, and the one review that they must not."""

import asyncio
import json

import pytest
import uvloop

from gpupool.admission import AdmissionSettings
from gpupool.controller.admission import webhook
from gpupool.controller.extender import extender_app
from gpupool.listeners import bounds
from gpupool.listeners.open_files import allow_many_open_files
from tests.controller.scripted_api import ScriptedApi, start_leader
from tests.dialects.builders import container, pod_of
from tests.listeners.served import post
from tests.support.builders import pod_json, request, share

# The API server's default for all requests under way.
IN_FLIGHT = 600


@pytest.fixture
def new_loop():
    allow_many_open_files()
    return uvloop.new_event_loop


def review_of(pod):
    return post("/pods", json.dumps({"request": {"uid": "7", "object": pod}}).encode())


async def verdict(caller, review):
    status, body = await caller.send(review).answer()
    assert status == 200
    return json.loads(body)["response"]


def test_a_burst_of_pods_from_one_address_is_admitted(play):
    review = review_of(pod_of(container({"gpupool.io/memory": "4Gi"})))

    async def scene(served):
        async def four_pods():
            caller = await served.call()
            return [(await verdict(caller, review))["allowed"] for _ in range(4)]

        # The waits are lengthened for a busy test machine. The counts and rates are the real ones.
        await served.start(webhook.webhook_app(AdmissionSettings()), queue_s=60, transfer_s=60)
        assert await asyncio.gather(*(four_pods() for _ in range(IN_FLIGHT))) == [[True] * 4] * IN_FLIGHT

    play(scene)


def test_the_largest_pod_is_admitted_and_one_that_would_stall_the_controller_is_refused(play, monkeypatch):
    monkeypatch.setattr(webhook, "REVIEW_CPU_S", 0.3)
    largest = pod_of(container({"gpupool.io/memory": "4Gi"}, env={"SCRIPT": "x" * 3 * 2**20}))
    misspelt = pod_of(container({f"nvidia.com/gp{number}": 1 for number in range(100_000)}))

    async def scene(served):
        await served.start(webhook.webhook_app(AdmissionSettings()))
        caller = await served.call()
        assert (await verdict(caller, review_of(misspelt)))["status"]["message"].startswith("TooComplex")
        assert (await verdict(caller, review_of(largest)))["allowed"]

    play(scene)


def test_the_extender_takes_five_thousand_nodes_with_the_longest_names(play):
    nodes = ["a", *(f"{number:x>253}" for number in range(4999))]
    body = json.dumps({"Pod": pod_json("p", asks=request(share(10000))), "NodeNames": nodes}).encode()

    async def scene(served):
        term = await start_leader(ScriptedApi())

        async def serving_term():
            return term

        await served.start(extender_app(serving_term), bounds.EXTENDER)
        assert await (await served.call()).send(post("/filter", body)).answer() == (
            200,
            b'{"NodeNames":["a"]}',
        )

    play(scene)
