from collections import defaultdict

from aiohttp import web
from aiohttp.test_utils import TestServer

from gpupool.kube.objects import Object, ObjectList
from gpupool.kube.watch import list_all
from tests.portal.stand_in import api_client


async def test_single_objects_lists_and_each_paths_watches_keep_to_their_own_connections():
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
            for path in ("/busy", "/quiet"):
                assert [line async for line in api.lines(path, {"watch": "true"}, 60)] == []
    assert [len(each) for each in clients.values()] == [1] * 4
    assert len(set().union(*clients.values())) == 4
