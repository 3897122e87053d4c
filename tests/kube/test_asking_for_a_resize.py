import asyncio

import pytest

from gpupool.cli.resize import ask
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiError
from gpupool.kube.contexts import default_namespace
from gpupool.kube.resizes import ResizeSpec


class NoController:
    """For a user who may not read pods."""

    def __init__(self):
        self.requests, self.polled = {}, asyncio.Event()

    async def get(self, path, kind):
        if "/pods/" in path:
            raise ApiError(403, "forbidden")
        self.polled.set()
        return kind()

    async def create(self, path, body):
        self.requests[f"{path}/{body['metadata']['name']}"] = body

    async def delete(self, path):
        del self.requests[path]


async def test_a_request_is_withdrawn_at_the_timeout():
    api = NoController()
    with pytest.raises(GpupoolError, match=r"NoAnswer: .* The request is withdrawn"):
        await ask(api, "team", ResizeSpec(pod="p", compute=5), 0.01)
    assert not api.requests


async def test_a_request_is_withdrawn_at_an_interrupt():
    api = NoController()
    asking = asyncio.create_task(ask(api, "team", ResizeSpec(pod="p" * 253, compute=5), 0))
    await api.polled.wait()
    assert [len(each["metadata"]["name"]) <= 253 for each in api.requests.values()] == [True]
    asking.cancel()
    await asyncio.wait([asking])
    assert not api.requests


def test_the_namespace_is_that_of_the_context(tmp_path):
    (path := tmp_path / "config").write_text("""
current-context: a
clusters: [{name: c, cluster: {server: "https://localhost"}}]
users: []
contexts: [{name: a, context: {cluster: c, namespace: vision}}, {name: b, context: {cluster: c}}]
""")
    assert [default_namespace(str(path), context) for context in (None, "b")] == ["vision", "default"]
