"""The links between cards, read through NVML from simulated machines."""

import pynvml
import pytest

from gpupool.agent.hardware.nvml import Driver
from gpupool.agent.hardware.topology import read_topology
from gpupool.simulated_driver import SimulatedMachine
from tests.simulated_driver.programs import run


def rows(missing_calls=()):
    def fail(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_UNKNOWN)

    for name in missing_calls:
        setattr(pynvml, name, fail)
    positions = read_topology(Driver().cards())
    return [(each.numa_node, " ".join(link or "?" for link in each.links)) for each in positions.values()]


@pytest.mark.parametrize(
    ("cards", "first", "last"),
    [
        ("T4", (0, "X"), (0, "X")),
        ("4xT4", (0, "X PIX SYS SYS"), (1, "SYS SYS PIX X")),
        ("8xH100", (0, "X" + " NV18" * 7), (1, "NV18 " * 7 + "X")),
        ("8xV100", (0, "X NV2 NV2 NV2 SYS SYS SYS SYS"), (1, "SYS SYS SYS SYS NV2 NV2 NV2 X")),
        ("2xA100,1xT4", (0, "X NV12 NODE"), (0, "NODE NODE X")),
    ],
)
def test_links_are_named_as_nvidia_smi_names_them(tmp_path, cards, first, last):
    with SimulatedMachine(tmp_path, cards) as machine:
        found = run(rows, environment=machine.environment)
    assert (found[0], found[-1]) == (first, last)


def test_what_nvml_does_not_tell_stays_unknown(tmp_path):
    with SimulatedMachine(tmp_path, "3xT4") as machine:
        failing = ["nvmlDeviceGetTopologyCommonAncestor", "nvmlDeviceGetMemoryAffinity"]
        assert run(rows, failing, environment=machine.environment)[0] == (None, "X ? ?")
        machine.inject_fault(1, "lost")
        assert run(rows, environment=machine.environment) == [(0, "X ? NODE"), (0, "NODE ? X")]
