"""A short, seeded run of each target. `make fuzz` runs them for longer, guided by coverage."""

import pytest
from aiohttp.test_utils import TestClient, TestServer

from gpupool.controller.extender import extender_app
from tests.controller.scripted_api import ScriptedApi, start_leader
from tests.fuzz import samples
from tests.fuzz.mutation import damaged_samples
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_any_input_is_read_or_refused(name):
    target = TARGETS[name]
    for data in damaged_samples(target.samples, target.quick_runs):
        try:
            target.run(data)
        except Exception as error:
            error.add_note(f"input: {data[:3000]!r}")
            raise


async def test_the_extender_answers_any_body_and_then_still_places_pods(monkeypatch):
    term = await start_leader(ScriptedApi())
    monkeypatch.setattr(term.waiting, "pause_s", lambda _: 0)

    async def serving_term():
        return term

    calls = list(samples.extender_calls())
    async with TestClient(TestServer(extender_app(serving_term))) as client:
        for body in damaged_samples(calls, 400):
            for path in ("/filter", "/prioritize") if b"NodeNames" in body else ("/bind",):
                async with client.post(path, data=body) as answer:
                    assert answer.status in (200, 400), (path, body[:3000])
            for reservation in list(term.pool.reservations.values()):
                term.pool.cancel(reservation)
        assert await (await client.post("/filter", data=calls[0])).json() == {"NodeNames": ["a"]}
