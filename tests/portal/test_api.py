import time
from urllib.parse import quote

import aiohttp
import jsonschema
import pytest
from openapi_spec_validator import validate

from gpupool.kube.pods import PODS
from gpupool.model.card import Cause
from gpupool.portal.answers.history import Chart, History, Line
from gpupool.portal.api import ITEMS_AT_ONCE
from gpupool.portal.drawing.plots import plot
from gpupool.portal.drawing.words import CAUSES
from gpupool.portal.settings import PortalSettings
from tests.portal.stand_in import running_portal
from tests.support.prometheus import running_prometheus
from tests.support.waiting import until

GIB = 1 << 30


async def measured(ask):
    async def all_measured():
        return not (await ask("/overview"))["totals"]["unmeasured_cards"]

    await until(all_measured)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    def steady(metric, value, **labels):
        now = time.time()
        return f"gpupool_{metric}", labels, [(now - 60 * minutes, value) for minutes in range(30, -1, -1)]

    def tenant(pod, workload, gib):
        labels = {"namespace": "team", "pod": pod, "uuid": "a"}
        yield steady("container_memory_used_bytes", gib * GIB, **labels)
        yield steady("container_info", 1, workload=workload, **labels)

    series = [
        *(steady("card_memory_used_bytes", 2 * GIB, node="node1", uuid="a", job=job) for job in "xy"),
        steady("card_memory_used_bytes", 3 * GIB, node="node2", uuid="b"),
        steady("leader", 1),
        *tenant("web-7d9c-bcdfg", "Deployment/web", 1),
        *tenant("web-55f8b-zzzzz", "Deployment/web", 2),
        *tenant("web-2456-bcdfg", "RayCluster/ended", 4),
    ]
    with running_prometheus(tmp_path_factory.mktemp("prometheus"), series) as url:
        yield url


async def test_the_spec_is_valid_and_describes_every_route_and_answer(port, prometheus):
    settings = PortalSettings(prometheus_url=prometheus)
    async with (
        running_portal(port, settings) as portal,
        aiohttp.ClientSession(portal.url, headers=portal.bearer) as client,
    ):
        spec = await (await client.get("/api/v1/openapi.json")).json()
        validate(spec)
        served = {each.canonical for each in portal.app.router.resources() if "/api/" in each.canonical}
        assert served == {*spec["paths"], "/api/v1/openapi.json"}
        for path, item in spec["paths"].items():
            names = {"nodes": "node2", "namespaces": "team", "workloads": "web", "pending": "web-7d9c-npqrs"}
            url = path.format(namespace="team", kind="Deployment", name=names.get(path.split("/")[3]))
            for query, expected in (("", 200), ("?limit=many", 400)):
                response = await client.get(url + query)
                assert response.status == expected
                schema = item["get"]["responses"][str(expected)]["content"]["application/json"]["schema"]
                jsonschema.validate(await response.json(), schema | {"components": spec["components"]})


async def test_the_overview_sets_granted_against_used(ask):
    await measured(ask)
    overview = await ask("/overview")
    expected = {"cards": 4, "memory_mib": 80000, "booked_memory_mib": 40192, "memory_used_mib": 35072}
    assert overview["totals"].items() >= expected.items()
    assert [card["mode"] for card in overview["cards"]] == ["shared", "free", "shared", "whole"]
    web = overview["cards"][0]["tenants"][1]
    assert (web["memory_mib"], web["memory_used_mib"], web["compute_used_percent"]) == (4096, 1024, 25)
    (outside,) = (await ask("/unaccounted"))["uses"]
    assert (outside["node"], outside["use"]["cause"]) == ("node2", "docker-container")
    assert (await ask("/pending"))["reasons"] == {"InsufficientMemory": 1}


async def test_cards_are_searched_filtered_sorted_and_paged(ask):
    await measured(ask)
    for query, expected in {
        "q=WEB+node2": ["node2 0"],
        "q=jupyter": ["node2 0"],
        "model=Tesla+T4&show=free": ["node1 1"],
        "namespace=research": ["node1 0"],
        "show=idle": ["node2 0"],
        "show=attention": ["node2 0"],
        "sort=compute&limit=2": ["node2 1", "node1 0"],
        "sort=unused&offset=1&limit=1": ["node2 1"],
        "offset=99": [],
    }.items():
        cards = (await ask(f"/overview?{query}"))["cards"]
        assert [f"{card['node']} {card['index']}" for card in cards] == expected, query


async def test_a_list_longer_than_one_slice_is_whole(ask, stand_in):
    stand_in.pool.add_node("big", cards=2 * ITEMS_AT_ONCE + 1)
    assert [card["index"] for card in (await ask("/nodes/big"))["cards"]] == [*range(2 * ITEMS_AT_ONCE + 1)]


async def test_pods_are_grouped_under_their_owner_whatever_its_name(ask, stand_in):
    name = 'a/b {c} 100% ?#"\n'
    stand_in.pool.add_tenant("odd", "node1", 1, (1000, 10), (0, 0), owner=("Thing", name))
    await measured(ask)
    listed = {each["owner"]["name"]: each for each in (await ask("/workloads"))["workloads"]}
    assert listed.keys() == {"web", "train", "notebook", name}
    web = await ask("/workloads/team/Deployment/web")
    assert web["workload"] == listed["web"]
    expected = {"pods": 2, "pending_pods": 1, "memory_mib": 8192, "memory_used_mib": 3072, "cards": 0.6}
    assert web["workload"]["holding"].items() >= expected.items()
    assert (await ask(f"/workloads/team/Thing/{quote(name, safe='')}"))["matching"] == 1
    assert [(each["name"], each["holding"]["pods"]) for each in (await ask("/namespaces"))["namespaces"]] == [
        ("team", 4),
        ("research", 1),
    ]


async def test_wrong_questions_get_the_reason(ask):
    assert "unknown field `sorted`" in (await ask("/overview?sorted=node", 400))["error"]
    assert "$.offset" in (await ask("/overview?offset=-1", 400))["error"]
    assert "no GPU node named x" in (await ask("/nodes/x", 404))["error"]
    assert "monitoring.prometheusUrl" in (await ask("/history", 404))["error"]
    assert (await ask("/nothing", 404))["error"]


async def test_the_cluster_is_watched_only_while_someone_looks(port, stand_in):
    async with running_portal(port, idle_s=2) as portal, aiohttp.ClientSession(portal.url) as client:
        assert not stand_in.requests
        for _ in range(2):
            await until(lambda: not stand_in.watchers[PODS])
            assert (await client.get("/api/v1/pending", headers=portal.bearer)).status == 200
            await until(lambda: stand_in.watchers[PODS])


async def test_history_counts_each_series_once_and_follows_a_rollout(port, prometheus):
    async with running_portal(port, PortalSettings(prometheus_url=prometheus)) as portal:

        async def last(title="Memory", **subject):
            async with aiohttp.ClientSession(portal.url, headers=portal.bearer) as client:
                charts = (await (await client.get("/api/v1/history", params=subject)).json())["charts"]
            (lines,) = [chart["lines"] for chart in charts if chart["title"] == title]
            return {line["name"]: line["points"][-1][1] for line in lines if line["points"]}

        assert await last() == {"used": 5 * GIB}
        assert await last("Pending pods") == {"pending": 0}
        assert await last(node="node1", span="1h") == {"used": 2 * GIB}
        assert await last(namespace="team") == {"used": 7 * GIB}
        assert await last(namespace="team", kind="Deployment", name="web") == {"used": 3 * GIB}
        assert await last(namespace="team", kind="RayCluster", name="ended") == {"used": 4 * GIB}
        for hostile in ('"} or vector(1) #', ".*", "\\", "(\n"):
            assert await last(node=hostile) == await last(namespace="team", kind="Pod", name=hostile) == {}


async def test_a_prometheus_that_fails_is_named_without_its_password(port):
    settings = PortalSettings(prometheus_url=f"http://user:hunter2@127.0.0.1:{port}")
    async with running_portal(port, settings) as portal, aiohttp.ClientSession(portal.url) as client:
        response = await client.get("/api/v1/history", headers=portal.bearer)
        assert response.status == 502
        assert (await response.json())["error"].startswith(f"Prometheus at http://127.0.0.1:{port} answered")


def test_no_line_crosses_a_gap_in_the_history():
    chart = Chart(title="", unit="ratio", lines=[Line(name="used", points=[(0, 0), (10, 1), (50, 0.5)])])
    (trace,) = plot(History(start=0, end=100, step_s=10, charts=[]), chart).traces
    assert (trace.line.count("M"), trace.last) == (2, None)


def test_every_cause_has_advice():
    assert CAUSES.keys() == set(Cause)
