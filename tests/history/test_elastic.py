import csv
import io
import json
import re
import shlex

import pytest

from tests.history.recorded import Tenant, scrapes
from tests.history.running import report, run
from tests.support.prometheus import running_prometheus


def day_of_a_notebook(hour):
    """6 hours active, 2 idle with a live context, 4 parked, 1 waiting and 11 released."""
    for end, standing in ((6, ("active", 1)), (8, ("idle", 1)), (12, ("parked", 0)), (13, ("waiting", 0))):
        if hour <= end:
            return standing
    return "idle", 0


def until(end, figure):
    return lambda hour: figure if hour <= end else 0


def in_bursts(figure, otherwise=0):
    """One scrape in 30, which the 95th percentile does not see."""
    return lambda hour: figure if round(hour * 30) % 30 == 15 else otherwise


TENANTS = [
    Tenant(
        "notebook", memory_used_mib=until(8, 2048), compute_used=until(6, 0.2), standing=day_of_a_notebook
    ),
    Tenant("asleep", memory_used_mib=0, compute_used=0, standing=lambda _: ("idle", 0)),
    Tenant("bursts", compute_used=in_bursts(0.45), standing=in_bursts(("active", 1), ("idle", 1))),
    Tenant("office", compute_used=until(8, 0.4)),
    Tenant("batch", memory_used_mib=until(3, 7000), compute_used=until(3, 0.4), dialect="orionx"),
    Tenant("hourly", compute_used=in_bursts(0.45)),
    Tenant("busy", compute_used=until(13, 0.4)),
    Tenant("blind", compute_used=None),
    Tenant("never", memory_used_mib=0, compute_used=0),
    Tenant("whole", compute_used=until(1, 0.9), mode="whole"),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    past = [*scrapes("node1", *TENANTS), *scrapes("node1", *TENANTS, honor_labels=False, job="second")]
    with running_prometheus(tmp_path_factory.mktemp("past"), past) as url:
        yield url


@pytest.fixture(scope="module")
def day(url):
    return report(url, "--min-hours=6")


def by_namespace(rows):
    return {row["namespace"]: row for row in rows}


def test_an_elastic_share_is_granted_only_while_it_holds_its_card(day):
    usage = by_namespace(day["usage"])
    expected = {
        "granted_gpu_hours": 4,
        "released_gpu_hours": 8,
        "used_percent": 30,
        "granted_memory_gib_hours": 64,
        "active_hours": 6,
        "idle_hours": 13,
        "parked_hours": 4,
        "waiting_hours": 1,
        "unmeasured_gpu_hours": 0,
        "unmeasured_memory_gib_hours": 0,
    }
    assert {name: usage["notebook"][name] for name in expected} == pytest.approx(expected, rel=0.02, abs=0.05)
    assert (usage["asleep"]["granted_gpu_hours"], usage["asleep"]["used_percent"]) == (0, None)
    assert usage["office"]["granted_gpu_hours"] == pytest.approx(12, rel=0.01)
    assert usage["office"]["idle_hours"] == usage["office"]["released_gpu_hours"] == 0


def test_an_elastic_share_is_sized_by_the_time_in_which_it_held_its_card(day):
    sizes = by_namespace(day["right_sizes"])
    assert "asleep" not in sizes
    assert (sizes["notebook"]["evidence_hours"], sizes["notebook"]["suggested_compute_percent"]) == (8, 25)
    assert sizes["notebook"]["saved_gpu_hours"] == pytest.approx(8 * (0.5 - 0.25), abs=0.05)
    assert sizes["bursts"]["suggested_compute_percent"] == 50


def test_reserved_shares_that_are_mostly_idle_could_be_elastic(day):
    batch, office = day["idle_shares"]
    assert (batch["namespace"], batch["needs_parking"]) == ("batch", False)
    assert batch["change"]["env"] == {"ORION_RESERVED": "0"}
    assert (office["namespace"], office["needs_parking"]) == ("office", True)
    assert office["idle_hours"] in (15, 16)  # a scrape on the hour counts in both
    assert office["idle_gpu_hours"] == pytest.approx(office["idle_hours"] / 2)
    patch = json.loads(shlex.split(office["command"])[-1])
    assert patch["spec"]["template"] == {"metadata": {"annotations": {"gpupool.io/elastic": "true"}}}


def test_text_and_csv_have_them_too(url):
    text = run(url).stdout
    assert re.search(r"notebook +T4 +[56]\.\d\d +1[23]\.\d\d +[34]\.\d\d +[01]\.\d\d +[78]\.\d\d", text)
    assert 'set gpupool.io/elastic: "true"' in text
    hours = by_namespace(csv.DictReader(io.StringIO(run(url, "-o", "csv").stdout)))
    assert float(hours["notebook"]["parked_hours"]) == pytest.approx(4, abs=0.05)
    idle = csv.DictReader(io.StringIO(run(url, "-o", "csv", "--idle-shares").stdout))
    assert list(by_namespace(idle)) == ["batch", "office"]
    assert run(url, "--idle-shares", "--right-sizes").exit_code == 2
