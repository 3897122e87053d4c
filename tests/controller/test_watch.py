import asyncio
import gc
import json
import weakref
from contextlib import suppress

import msgspec

from gpupool.kube.client import ApiError
from gpupool.kube.objects import Object, ObjectList
from gpupool.kube.pods import Pod
from gpupool.kube.watch import Watch, list_all


def item(uid, version="1"):
    return {"metadata": {"name": "same-name", "uid": uid, "resourceVersion": version}}


class Replay:
    """Answers each list and each watch from a script."""

    def __init__(self, lists, watches):
        self.lists, self.watches, self.resumed_from = lists, watches, []
        self.done = asyncio.Event()

    async def get(self, _path, _kind, _query):
        return msgspec.convert(self.lists.pop(0), ObjectList[Object])

    async def lines(self, _path, query, _timeout_s):
        self.resumed_from.append(query["resourceVersion"])
        if not self.watches:
            self.done.set()
            await asyncio.Future()
        for kind, body in self.watches.pop(0):
            if kind == "CUT":
                raise ApiError(None, "connection reset")
            yield json.dumps({"type": kind, "object": body}).encode()


async def test_a_cut_watch_resumes_and_an_expired_one_reports_what_it_missed():
    api = Replay(
        lists=[
            {"metadata": {"continue": "more"}, "items": [item("a")]},
            {"metadata": {"resourceVersion": "5"}, "items": [item("b")]},
            {"metadata": {"resourceVersion": "20"}, "items": [item("c")]},
        ],
        watches=[
            [("DELETED", item("a", "6")), ("BOOKMARK", item("", "7")), ("CUT", None)],
            [("ERROR", {"code": 410, "message": "too old"})],
        ],
    )
    seen = []
    watch = Watch(
        api,
        "/things",
        Object,
        changed=lambda thing: seen.append(f"+{thing.metadata.uid}"),
        removed=lambda thing: seen.append(f"-{thing.metadata.uid}"),
    )
    task = asyncio.create_task(watch.run())
    await api.done.wait()
    task.cancel()
    assert seen == ["+a", "+b", "-a", "-b", "+c"]
    assert api.resumed_from == ["5", "7", "20"]


async def test_a_failed_list_leaves_nothing_for_the_cycle_collector():
    """A leader asks for each kind that is not installed every few seconds."""
    errors = weakref.WeakSet()

    def missing():
        errors.add(error := ApiError(404, "not found"))
        return error

    class Api:
        async def get(self, *_):
            raise missing()

    gc.disable()
    try:
        with suppress(ApiError):
            await list_all(Api(), "/absent", Pod)
        await asyncio.sleep(0)
        assert not errors
    finally:
        gc.enable()
