import subprocess
import sys

import pytest

from gpupool.agent.containers.processes import unified_cgroup
from gpupool.agent.containers.tenants import Tenant, TenantStore
from gpupool.agent.settings import WatchdogSettings
from gpupool.agent.watchdog import MAX_MAPS_BYTES, Use, Watchdog, memory_maps
from gpupool.model.grant import CardShare
from gpupool.scheduling.booking import Booking
from gpupool.scheduling.compute import with_compute_cap
from tests.support.builders import Clock, container_grant

TENANT = Tenant(uid="u", namespace="team", pod="p", grant=container_grant("a-0", 1000))


def verdicts(*timeline):
    clock = Clock(0)
    watchdog = Watchdog(WatchdogSettings(tolerance_mib=100, grace_seconds=5), clock)
    found = []
    for clock.now, used in timeline:
        found.append(watchdog.inspect([TENANT], {TENANT.key: Use(set(), used)})[TENANT.key].overrun)
    return found


def test_an_overrun_is_reported_once_it_has_lasted_and_until_it_ends():
    message = "holds 1101 MiB on a-0, where its Grant is 1000 MiB"
    timeline = [(0, {"a-0": 1101}), (4, {"a-0": 2000}), (5, {"a-0": 3000}), (6, {"a-0": 1100})]
    assert verdicts(*timeline) == [None, None, message, None]


MAPS_OFTEN = """
import ctypes, os, sys
for _ in range(15):
    os.mkdir("x" * 250), os.chdir("x" * 250)
mmap, file = ctypes.CDLL(None).mmap, os.open("file", os.O_CREAT | os.O_RDONLY)
for _ in range(5000):
    mmap(None, ctypes.c_size_t(4096), 1, 2, file, ctypes.c_long(0))
print(flush=True)
sys.stdin.read()
"""


def test_a_process_cannot_fill_the_agents_memory_with_its_list_of_mappings(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", MAPS_OFTEN], cwd=tmp_path, **pipes) as tenant:
        tenant.stdout.readline()
        assert len(memory_maps(tenant.pid)) == MAX_MAPS_BYTES


def test_spikes_do_not_add_up():
    assert verdicts((0, {"a-0": 5000}), (3, {}), (6, {"a-0": 5000})) == [None] * 3


def test_a_card_that_was_not_granted_counts():
    assert "a-1, where its Grant is 0 MiB" in verdicts((0, {"a-1": 300}), (9, {"a-1": 300}))[1]


@pytest.mark.parametrize(
    ("asked", "booked_percent", "without_figure", "cap"),
    [(30, 80, 1, 30), (None, 0, 3, None), (None, 40, 2, 30), (None, 95, 20, 1)],
)
def test_shares_with_no_figure_split_the_unbooked_compute(asked, booked_percent, without_figure, cap):
    booked = Booking(compute_percent=booked_percent, tenants_without_compute=without_figure)
    share = CardShare(uuid="a-0", memory_mib=1, compute_percent=asked)
    assert with_compute_cap(share, booked).compute_percent == cap


CONTAINER = f"kubepods/pod0a1b2c3d-0000-4000-8000-0123456789ab/{'f' * 64}"


@pytest.mark.parametrize(("path", "limited"), [(CONTAINER, True), ("", False), ("kubepods", False)])
def test_the_driver_limits_only_a_cgroup_that_is_the_containers_own(tmp_path, path, limited):
    (tmp_path / "cgroup" / CONTAINER).mkdir(parents=True)
    (tmp_path / "7").mkdir()
    (tmp_path / "7/cgroup").write_text(f"4:memory:/{CONTAINER}\n0::/{path}\n")
    assert unified_cgroup(7, tmp_path / "cgroup", tmp_path) == (
        tmp_path / "cgroup" / path if limited else None
    )


def test_tenants_are_remembered_across_a_restart_until_removed(tmp_path):
    TenantStore(tmp_path).add(TENANT)
    store = TenantStore(tmp_path)
    assert list(store) == [TENANT]
    store.remove("u")
    assert (list(store), store.uids()) == ([], set())
