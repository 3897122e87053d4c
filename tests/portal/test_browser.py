"""The pages in headless Chromium."""

import time
from contextlib import ExitStack, asynccontextmanager

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from gpupool.kube.pods import PODS
from gpupool.portal.access.guesses import EACH
from gpupool.portal.settings import PortalSettings
from tests.portal.simulated_pool import SimulatedPool, four_cards, teams
from tests.portal.stand_in import StandIn, running_portal
from tests.support.browser import chromium_path
from tests.support.builders import Clock
from tests.support.prometheus import running_prometheus
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=60_000)
HOSTILE = """"'><img src=x onerror=alert(1)></title><script>alert(2)</script>{{7*7}}&amp;"""
LISTS = ("/", "/nodes", "/workloads", "/namespaces", "/pending", "/unaccounted")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    path = chromium_path()
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path)


@asynccontextmanager
async def visiting(browser, stand_in, path="/", settings=None, **options):
    """Signs in by keyboard. Fails on a script error, a breach of the CSP, or a request to another site."""
    async with (
        stand_in.serving() as port,
        running_portal(port, settings, clock=Clock(time.time())) as portal,
        await browser.new_context(base_url=portal.url, **options) as context,
    ):
        page, faults = await context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(portal.url) or faults.append(sent.url))
        await page.goto(path)
        await page.get_by_label("Admin password").fill(portal.password)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        await page.wait_for_load_state()
        yield page
        assert not faults


async def test_four_cards_are_drawn_to_scale_and_stay_current(browser):
    stand_in = StandIn(four_cards())
    async with visiting(browser, stand_in) as page:
        bar = page.locator(".card").first.get_by_label("Memory by tenant")
        await expect(bar.locator(".used")).to_have_count(2)
        widths = [(await each.bounding_box())["width"] for each in (bar, *await bar.locator("rect").all())]
        in_mib = [16000 * width / widths[0] for width in widths[1:]]
        assert in_mib == pytest.approx([8000, 6000, 4096, 1024], abs=30)
        await bar.locator(".used").last.hover()
        await expect(page.get_by_role("tooltip")).to_have_text(
            "team/web-7d9c-bcdfg Used: 1 GiB Granted: 4 GiB"
        )

        await page.keyboard.press("/")
        await page.keyboard.type("node1")
        await expect(page.locator(".card")).to_have_count(2)
        await until(lambda: stand_in.watchers[PODS])
        stand_in.announce(PODS, stand_in.pool.add_tenant("late", "node1", 1, (2048, 10), (512, 7)))
        await expect(page.locator(".card").last).to_contain_text("512 MiB of 2 GiB")
        await expect(page.get_by_role("searchbox")).to_be_focused()

        await page.get_by_role("link", name="team/web-7d9c-bcdfg").click()
        await expect(page.get_by_role("heading", level=1)).to_have_text("web")
        await expect(page.get_by_role("row").last).to_contain_text("InsufficientMemory asks 40 GiB")
        await page.context.set_offline(True)
        await expect(page.locator("#pulse")).to_contain_text("No answer since")


async def test_turns_quotas_and_advice_fit_a_phone(browser):
    async with visiting(browser, StandIn(teams()), viewport={"width": 360, "height": 740}) as page:

        async def lengths(bar):
            whole, *parts = [await each.bounding_box() for each in (bar, *await bar.locator("rect").all())]
            assert await page.evaluate("document.documentElement.scrollWidth") == 360
            return [part["width"] / whole["width"] for part in parts]

        bar = page.locator(".card").first.get_by_label("Memory by tenant")
        await expect(bar.locator(".used")).to_have_count(2)
        held = [mib / 16000 for mib in (8000, 6000, 4000, 3000)]
        assert await lengths(bar) == pytest.approx(held, abs=0.01)
        await expect(page.locator(".tenants .badge")).to_have_text(["active", "parked", "waiting"])
        await expect(page.locator(".card header .badge")).to_have_text(["shared", "cordoned", "free"])

        await page.goto("/namespaces/research")
        await expect(page.locator(".quota")).to_contain_text("1.53 granted · 1 guaranteed · 0.53 borrowed")
        bar = page.get_by_label("Cards against the quota")
        assert await lengths(bar) == pytest.approx([1 / 2, 1.53 / 2, 0.53 / 2], abs=0.01)

        await page.get_by_role("link", name="What would fit?").click()
        await expect(page.locator(".advice").first).to_contain_text("QuotaExceeded")
        await expect(page.locator(".advice pre").first).to_contain_text("kubectl -n research")
        assert await page.evaluate("document.documentElement.scrollWidth") == 360


async def test_five_thousand_cards_can_be_searched_and_paged(browser):
    pool = SimulatedPool().fill(nodes=625, cards=8, tenants=1)
    broken = sum("healthy" in card for node in pool.nodes.values() for card in node["status"]["cards"])
    async with visiting(browser, StandIn(pool)) as page:
        await expect(page.get_by_role("heading", name="5,000 cards")).to_be_visible()
        await expect(page.locator(".card")).to_have_count(24)
        await page.get_by_role("link", name="Next").click()
        await expect(page.locator(".card h3").first).to_have_text("gpu-0003")
        box = await page.locator("#map").bounding_box()
        await page.locator("#map").click(position={"x": box["width"] - 3, "y": box["height"] - 3})
        await expect(page.locator(".card header")).to_contain_text(["gpu-0624 card 7"])
        await page.get_by_label("Show").select_option("unhealthy")
        await expect(page.get_by_text("Out of service: Xid 79")).to_have_count(broken)


async def test_what_silent_agents_would_tell_is_unknown(browser):
    pool = four_cards()
    pool.add_node("empty")
    pool.silent.update(pool.nodes)
    async with visiting(browser, StandIn(pool)) as page:
        await expect(page.locator(".attention b")).to_have_text(["1", "unknown", "unknown", "6"])
        await expect(page.locator(".card .outside")).to_have_count(0)
        await page.goto("/nodes?q=empty")
        await expect(page.locator(".gauge b")).to_have_text(["unknown", "unknown"])


async def test_hostile_names_stay_text(browser):
    pool = SimulatedPool()
    pool.add_node("node1", model=HOSTILE)
    pool.add_tenant(
        HOSTILE,
        "node1",
        0,
        (1000, 10),
        (1, 1),
        namespace=HOSTILE,
        owner=(HOSTILE, HOSTILE),
        state=HOSTILE,
        note=HOSTILE,
    )
    pool.add_outsider("node1", 0, HOSTILE, HOSTILE, (1000, 1))
    pool.add_pending(HOSTILE, HOSTILE, namespace=HOSTILE, owner=(HOSTILE, HOSTILE))
    pool.break_card("node1", 1, HOSTILE)
    pool.add_quota(HOSTILE, HOSTILE, {"message": HOSTILE}, model=HOSTILE, ceiling={"cards": 1})
    async with visiting(browser, StandIn(pool)) as page:

        async def check():
            await expect(page.locator("main")).to_contain_text(HOSTILE)
            assert await page.locator("main img, body script, [onerror]").count() == 0

        for path in (*LISTS, "/nodes/node1"):
            await page.goto(path)
            await check()
        await page.locator("td.name a").click()
        await expect(page).to_have_title(f"{HOSTILE} · gpupool")
        await check()
        await page.locator(".heading a").click()
        await expect(page.locator(".quota")).to_contain_text(HOSTILE)
        await check()
        await page.goto("/workloads")
        await page.get_by_role("searchbox").fill(HOSTILE)
        await expect(page.get_by_role("searchbox")).to_have_attribute("value", HOSTILE)
        await check()


async def test_a_phone_gets_pages_that_fit_in_either_theme(browser):
    options = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
    async with visiting(browser, StandIn(four_cards()), **options) as page:
        await expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")
        await page.get_by_label("Switch between light and dark").click()
        for path in (*LISTS, "/nodes/node2", "/workloads/team/Job/train", "/history", "/api"):
            assert (await page.goto(path)).ok
            assert await page.evaluate("document.documentElement.scrollWidth") == 360, path
        await expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 248)")


async def test_history_is_charted_and_its_loss_is_told(browser, tmp_path):
    points = [(time.time() - 60 * minutes, 3 << 30) for minutes in range(10, -1, -1)]
    series = [("gpupool_card_memory_used_bytes", {"node": "node1"}, points)]
    with ExitStack() as prometheus:
        settings = PortalSettings(
            prometheus_url=prometheus.enter_context(running_prometheus(tmp_path, series))
        )
        async with visiting(browser, StandIn(four_cards()), "/nodes/node1", settings) as page:
            await expect(page.locator(".chart").first).to_contain_text("used 3 GiB")
            await expect(page.locator(".chart").last).to_contain_text("no figures")
            prometheus.close()
            await page.get_by_label("24h").check()
            await expect(page.locator("#charts")).to_contain_text("no answer from Prometheus")


async def test_signing_out_and_guessing(browser):
    async with visiting(browser, StandIn(four_cards()), "/pending?q=web") as page:
        await expect(page).to_have_url("/pending?q=web")
        await page.get_by_role("button", name="Sign out").click()
        for said in ["not the password"] * EACH.burst + ["Too many wrong passwords"]:
            await page.get_by_label("Admin password").fill("guess")
            await page.get_by_role("button", name="Sign in").click()
            await expect(page.get_by_role("alert")).to_contain_text(said)
        assert (await page.goto("/")).status == 401
