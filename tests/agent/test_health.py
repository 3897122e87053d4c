import pytest

from gpupool.agent.hardware.health import XidHealth
from gpupool.agent.settings import HealthSettings
from tests.support.builders import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def start(tmp_path, clock):
    settings = HealthSettings(recovery_seconds=100, ignored_xids=frozenset({109}))
    return lambda boot="first": XidHealth(tmp_path / "health.json", boot, settings, clock)


@pytest.mark.parametrize("xid", [13, 31, 43, 45, 63, 69, 94, 154, 109])
def test_an_applications_fault_or_an_ignored_one_leaves_the_card_in_service(start, xid):
    health = start()
    health.note("card", xid)
    assert health.fault("card") is None


def test_a_card_returns_after_a_quiet_time_that_doubles_with_each_relapse(start, clock):
    health = start()
    for quiet_s in (100, 200, 400):
        health.note("card", 119)
        health.note("card", 120)
        clock.now += quiet_s - 1
        assert health.fault("card").startswith("Xid 119")
        assert health.fault("neighbour") is None
        clock.now += 1
        assert health.fault("card") is None


def test_an_outage_survives_the_agent_but_not_a_reboot(start):
    start().note("card", 79)
    assert "off the bus" in start().fault("card")
    assert start(boot="second").fault("card") is None


def test_a_damaged_file_does_not_stop_the_agent(start, tmp_path):
    (tmp_path / "health.json").write_text("{")
    assert start().fault("card") is None
