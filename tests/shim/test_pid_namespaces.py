"""Caps in a container on driver 550, whose NVML names one process by two PIDs."""

import os

import pytest

from gpupool.simulated_driver import SimulatedMachine
from gpupool.simulated_driver.layout import OLD_DRIVER_VERSION
from tests.shim.harness import SANITIZE

pytestmark = [
    pytest.mark.skipif(os.geteuid() != 0 and os.environ.get("CI") != "true", reason="namespaces need root"),
    pytest.mark.skipif(bool(SANITIZE), reason="unshare cannot run under a sanitizer's thread"),
]


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    with SimulatedMachine(folder, "T4", driver_version=OLD_DRIVER_VERSION) as running:
        yield running


def contained(share):
    program = share.puppet(runner=["unshare", "--pid", "--kill-child"])
    program("load = Load(cuda)")
    return program


@pytest.mark.parametrize("neighbour", [None, "idle", "busy"])
def test_a_process_does_not_take_its_own_time_for_a_neighbours(new_share, neighbour):
    program = contained(new_share(1024, compute_percent=30))
    other = neighbour and contained(new_share(1024))
    if neighbour == "busy":
        other.send("load.run('long', 5)")
    assert 20 < program("load.run('long', 2, warm_up_s=1)") < 40


def test_idle_compute_is_still_lent(new_share):
    assert contained(new_share(1024, 10, lend=True))("load.run('long', 1, warm_up_s=0.8)") > 30
