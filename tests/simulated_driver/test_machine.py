"""Installing the driver, its daemon, device nodes, and the bundled client."""

import json
import os
import subprocess
import sys
import time

import pytest
import yaml

from gpupool.errors import GpupoolError
from gpupool.simulated_driver import SimulatedMachine, client, install_driver, parse_cards
from gpupool.simulated_driver.connection import ask, is_running
from tests.simulated_driver.programs import Program


def cuda_client(machine, *arguments, **variables):
    command = [sys.executable, "-I", "-S", client.__file__, *arguments]
    done = subprocess.run(
        command, env=os.environ | machine.environment | variables, capture_output=True, text=True
    )
    return done.returncode, done.stdout.strip()


def visible(machine, **variables):
    answer = json.loads(cuda_client(machine, "info", **variables)[1])
    return answer.get("error") or [machine.uuids.index(card["uuid"]) for card in answer["cards"]]


@pytest.mark.parametrize(
    ("spec", "memory_mib"),
    [("T4", [15360]), ("2xt4", [15360, 15360]), ("1xA10, 1xA100", [23028, 81920]), ("0", []), ("none", [])],
)
def test_card_specs(spec, memory_mib):
    assert [card.memory_mib for card in parse_cards(spec)] == memory_mib


@pytest.mark.parametrize("spec", ["", "2x", "xT4", "-1xT4", "T4,", "2xK80", "17xT4", "9xT4,8xA10"])
def test_bad_card_specs(spec):
    with pytest.raises(GpupoolError, match=r"The models are T4|at most 16"):
        parse_cards(spec)


def test_the_cdi_spec_names_only_what_is_installed(machine):
    spec = yaml.safe_load((machine.root / "etc/cdi/nvidia.yaml").read_text())
    nodes = {
        each["name"]: [node["path"] for node in each["containerEdits"]["deviceNodes"]]
        for each in spec["devices"]
    }
    assert nodes["0"] == nodes[machine.uuids[0]] == ["/dev/nvidia1"]
    edits = spec["containerEdits"]
    paths = [
        each.get("hostPath") or each["path"]
        for kind in ("deviceNodes", "hooks", "mounts")
        for each in edits[kind]
    ]
    assert [path for path in paths + nodes["all"] if not (machine.root / path[1:]).exists()] == []
    assert (machine.library_dir / "libcuda.so").resolve().name == f"libcuda.so.{machine.driver_version}"


def test_uuids_follow_the_machines_name(tmp_path):
    one, same, other = (SimulatedMachine(tmp_path, "2xT4", name=name).uuids for name in "aab")
    assert one == same
    assert len({*one, *other}) == 4


def test_cuda_visible_devices(machine):
    for value, expected in {
        "2,0": [2, 0],
        f"{machine.uuids[1]},{machine.uuids[0][:12]}": [1, 0],
        "1,7,0": [1],
        "": "CUDA_ERROR_NO_DEVICE",
        "-1": "CUDA_ERROR_NO_DEVICE",
        "0,0": "CUDA_ERROR_INVALID_DEVICE",
    }.items():
        assert visible(machine, CUDA_VISIBLE_DEVICES=value) == expected


def test_a_card_opens_only_through_its_node(own_machine):
    for node, expected in [
        ("nvidia1", [1]),
        ("nvidia-uvm", "CUDA_ERROR_UNKNOWN"),
        ("nvidiactl", "CUDA_ERROR_NO_DEVICE"),
    ]:
        (own_machine.root / "dev" / node).unlink()
        assert visible(own_machine) == expected


def test_the_client(machine):
    assert cuda_client(machine, "vector-add", "--card", "2") == (0, "Test PASSED")
    assert cuda_client(machine, "alloc", "20000") == (1, "CUDA_ERROR_OUT_OF_MEMORY")
    assert cuda_client(machine, "alloc", "20000", "--card", "2") == (0, "CUDA_SUCCESS")
    assert cuda_client(machine, "alloc", "1", "--card", "3") == (1, "CUDA_ERROR_INVALID_DEVICE")
    assert cuda_client(machine, "alloc", "lots")[0] == 2
    with subprocess.Popen(
        [sys.executable, client.__file__, "work"],
        env=os.environ | machine.environment,
        stdout=subprocess.PIPE,
        text=True,
    ) as worker:
        lines = [worker.stdout.readline() for _ in range(4)]
        worker.terminate()
    assert (machine.uuids[2] in lines[2], lines[3], worker.returncode) == (True, "Test PASSED\n", 0)


def test_a_deep_folder_works_and_a_stopped_machine_has_no_cards(tmp_path):
    with SimulatedMachine(tmp_path / ("deep" * 40), "T4") as machine:
        assert visible(machine) == [0]
    assert visible(machine) == "CUDA_ERROR_NO_DEVICE"


def test_a_machine_inside_anothers_folder_never_reaches_the_outer_daemon(own_machine):
    inner = SimulatedMachine(own_machine.root / "inner", "T4")
    install_driver(inner.root, inner.cards, machine="inner", device_nodes=False)
    assert visible(inner) == "CUDA_ERROR_NO_DEVICE"


def test_the_daemon_explains_misuse_and_goes_on(machine, tmp_path):
    for arguments, message in [
        ([f"--root={tmp_path}"], "holds no simulated driver"),
        ([f"--root={machine.root}"], "running already"),
        ([f"--root={machine.root}", "fault", "9", "lost"], "no card 9"),
    ]:
        done = subprocess.run(
            [sys.executable, "-m", "gpupool.simulated_driver", *arguments], capture_output=True, text=True
        )
        assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert "unknown request" in ask(machine.root, "hello")
    assert visible(machine) == [0, 1, 2]


def own_a_machine(folder):
    with SimulatedMachine(folder, "T4"):
        yield


def test_the_daemon_ends_when_its_owner_is_killed(tmp_path):
    with Program(own_a_machine, tmp_path) as owner:
        owner.step()
        assert is_running(tmp_path)
    deadline = time.monotonic() + 30
    while is_running(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(tmp_path)
