"""`gpupool probe-node`, on folders laid out as hosts are."""

import json

import pytest
from click.testing import CliRunner

from gpupool.cli.main import main


def probe(root, files=(), links=()):
    for path, content in dict(files).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode(errors="surrogateescape"))
    for path, target in dict(links).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).symlink_to(target)
    result = CliRunner().invoke(main, ["probe-node", "--root", str(root)])
    assert result.exit_code == 0, result.output
    return json.loads(result.output)


def device(address, vendor, code):
    folder = f"sys/bus/pci/devices/{address}"
    return {f"{folder}/vendor": f"{vendor}\n", f"{folder}/class": f"{code}\n"}


def test_only_nvidias_display_and_3d_controllers_count(tmp_path):
    cards = device("a", "0x10de", "0x030200") | device("b", "0x10de", "0x030000")
    others = device("audio", "0x10de", "0x040300") | device("switch", "0x10de", "0x068000")
    others |= device("bmc", "0x1a03", "0x030000") | device("vm", "0x10de", "0x030200")
    found = probe(tmp_path, cards | others, {"sys/bus/pci/devices/vm/driver": "../../drivers/vfio-pci"})
    assert (found["cards"], found["driverInstalled"], found["driverLoaded"]) == (2, False, False)


@pytest.mark.parametrize(("digest", "ours"), [("gpupool-12ab\n", True), ("3735928559\n", False)])
def test_a_driver_that_gpupool_loaded_is_told_from_anothers(tmp_path, digest, ours):
    assert probe(tmp_path, {"run/nvidia/nvidia-driver.state": digest})["driverIsOurs"] is ours


def test_no_bus_is_unknown(tmp_path):
    assert probe(tmp_path)["cards"] is None


@pytest.mark.parametrize(
    ("path", "fact"),
    [
        ("usr/bin/nvidia-smi", "driverInstalled"),
        ("usr/lib/aarch64-linux-gnu/libnvidia-ml.so.1", "driverInstalled"),
        ("usr/lib64/libnvidia-ml.so.1", "driverInstalled"),
        ("sys/module/nvidia", "driverLoaded"),
        ("usr/bin/nvidia-ctk", "toolkitInstalled"),
    ],
)
def test_a_link_counts_even_where_it_cannot_be_followed(tmp_path, path, fact):
    found = probe(tmp_path, links={path: "/etc/alternatives/elsewhere"})
    assert [key for key, value in found.items() if value is True] == [fact]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('NAME="Ubuntu 24"\nID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"', ("ubuntu", "24.04")),
        ("# \udcff\r\nID='rhel'\r\nVERSION_ID='9.6'\r\n", ("rhel", "9.6")),
        ('ID="two words"\nVERSION_ID=\n', ("", "")),
    ],
)
def test_the_os_is_read_through_an_absolute_link(tmp_path, text, expected):
    found = probe(tmp_path, {"usr/share/os-release": text}, {"etc/os-release": "/usr/share/os-release"})
    assert (found["osId"], found["osVersion"]) == expected
