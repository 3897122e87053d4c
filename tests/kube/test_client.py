from collections import defaultdict

from aiohttp import web
from aiohttp.test_utils import TestServer

from gpupool.kube.objects import Object, ObjectList
from gpupool.kube.watch import list_all
from tests.portal.stand_in import api_client


async def test_lists_and_watches_reuse_other_connections_than_single_objects():
    clients = defaultdict(set)

    async def answer(request):
        clients[request.match_info["kind"]].add(request.transport.get_extra_info("peername"))
        return web.json_response({"metadata": {}})

    app = web.Application()
    app.router.add_route("*", "/{kind}", answer)
    async with TestServer(app, host="127.0.0.1") as server, api_client(server.port) as api:
        for _ in range(2):
            await api.get("/one", Object)
            await list_all(api, "/many", Object)
            await api.patch("/one", {})
            await api.get("/many", ObjectList[Object], {"labelSelector": "app"})
            await api.create("/one", {})
            assert [line async for line in api.lines("/many", {"watch": "true"}, 60)] == []
    assert len(clients["one"]) == len(clients["many"]) == 1
    assert clients["one"] != clients["many"]
