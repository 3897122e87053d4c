"""The portal of a real cluster, opened from the host."""

import http.client
import json
import re
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cluster.driving import SYSTEM, Cluster, container, memory, pod, workload
from tests.cluster.strangers import holding
from tests.support.browser import chromium_path
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
expect.set_options(timeout=120_000)


@pytest.fixture
def page(sandbox):
    path, access = chromium_path(), sandbox.open_portal()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path).new_page(base_url=access.url)
        assert page.goto("/").status == 401
        page.get_by_label("Admin password").fill(access.password)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator(".card")).to_have_count(6)
        yield page


def test_the_portal_shows_tenants_pending_pods_and_strangers(cluster, page):
    deployment = workload("Deployment", "web", memory(4096))
    working = container(memory(4096), command=["cuda-client", "work", "--hold-mib", "1024"])
    deployment["spec"]["template"]["spec"]["containers"] = [working]
    cluster.apply(deployment, pod("huge", memory(99_000)))

    page.goto(f"/workloads/{cluster.namespace}/Deployment/web")
    expect(page.locator("tbody tr")).to_contain_text(re.compile(r"1\.\d GiB of 4 GiB"))
    page.goto("/pending")
    expect(page.get_by_role("row").filter(has_text="huge")).to_contain_text("InsufficientMemory")
    page.goto("/unaccounted")
    with holding(cluster, "host-process", "node2", 1):
        expect(page.get_by_role("row").filter(has_text="host-process")).to_contain_text("node2 card 1")
        uses = eventually(lambda: cluster.cards("node2")[1]["unaccounted"])
        assert [use["cause"] for use in uses] == ["host-process"]


def test_a_token_removed_from_the_secret_is_replaced(sandbox):
    def status(token):
        connection = http.client.HTTPConnection(old.url.removeprefix("http://"), timeout=60)
        with closing(connection):
            connection.request("GET", "/api/v1/pending", headers={"Authorization": f"Bearer {token}"})
            return connection.getresponse().status

    old = sandbox.open_portal()
    assert status(old.token) == 200
    removal = json.dumps({"data": {"token": None}})
    Cluster(sandbox, SYSTEM).kubectl("patch", "secret", "gpupool-portal", "-p", removal)
    new = sandbox.open_portal()
    assert (new.url, new.password) == (old.url, old.password)
    eventually(lambda: status(new.token) == 200)
    assert status(old.token) in (401, 429)
