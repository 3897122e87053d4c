import base64
import json

import jsonpatch
import pytest
from aiohttp.test_utils import TestClient, TestServer

from gpupool.admission import AdmissionSettings
from gpupool.controller.admission.webhook import webhook_app
from gpupool.controller.extender import extender_app
from tests.controller.scripted_api import ScriptedApi, start_leader
from tests.support.builders import pod_json, request, share


@pytest.fixture
async def webhook():
    async with TestClient(TestServer(webhook_app(AdmissionSettings()))) as client:
        yield client


async def review(client, limits):
    pod = {
        "kind": "Pod",
        "metadata": {},
        "spec": {"containers": [{"name": "c", "resources": {"limits": limits}}]},
    }
    answer = await client.post("/pods", json={"request": {"uid": "7", "object": pod}})
    return pod, (await answer.json())["response"]


async def test_the_patch_routes_a_pod_to_gpupool(webhook):
    pod, response = await review(webhook, {"gpupool.io/memory": "4Gi"})
    assert (response["uid"], response["allowed"]) == ("7", True)
    patched = jsonpatch.apply_patch(pod, json.loads(base64.b64decode(response["patch"])))
    assert patched["spec"]["schedulerName"] == "gpupool"


async def test_a_refusal_has_a_message_and_no_patch(webhook):
    _, response = await review(webhook, {"gpupool.io/compute": "150"})
    assert not response["allowed"]
    assert "gpupool.io/compute" in response["status"]["message"]
    assert "patch" not in response


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"request": 1}', b"\xff", b'{"x":' + b"[" * 100_000])
async def test_malformed_input_gets_400(webhook, body):
    assert (await webhook.post("/pods", data=body)).status == 400


async def test_the_extender_answers_in_kube_schedulers_words():
    term = await start_leader(ScriptedApi())

    async def serving_term():
        return term

    async with TestClient(TestServer(extender_app(serving_term))) as client:

        async def filtered(name):
            arguments = {
                "Pod": pod_json(name, asks=request(share(10000))),
                "Nodes": None,
                "NodeNames": ["a", "cpu"],
            }
            return await (await client.post("/filter", json=arguments)).json()

        assert await filtered("first") == {"NodeNames": ["a"]}
        assert (await filtered("second"))["FailedAndUnresolvableNodes"]["a"].startswith("InsufficientMemory")
        answer = await client.post(
            "/bind", json={"PodName": "second", "PodNamespace": "team", "PodUID": "uid-second", "Node": "a"}
        )
        assert "no reservation" in (await answer.json())["Error"]
