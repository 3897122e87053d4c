"""The probe, as a process on the simulated driver and under the real shim."""

import ctypes.util
import os
import subprocess
import sys

import pytest

from gpupool.bringup.validation.outcome import ProbeReport, State, Step, conclude
from gpupool.bringup.validation.probe import LONGEST_MESSAGE_BYTES, termination_message
from gpupool.bringup.validation.trials import SHARE_MIB
from gpupool.model import stored
from gpupool.simulated_driver import SimulatedMachine
from tests.shim.harness import Share

SHARE = f"--share-mib={SHARE_MIB}"
SUBTRACTING = "cuda.ADD_PTX = cuda.ADD_PTX.replace(b'add.u32', b'sub.u32')"
REPORTING_A_LIMIT = f"cuda.Cuda.free_and_total_bytes = lambda _: (1 << 30, {SHARE_MIB} << 20)"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with SimulatedMachine(tmp_path_factory.mktemp("machine"), "1xT4,1xH100") as running:
        yield running


@pytest.fixture
def probe(tmp_path):
    def run(environment, *arguments, fault="pass"):
        program = (
            f"from gpupool.bringup.validation import cuda, probe; {fault}; raise SystemExit(probe.main())"
        )
        report = tmp_path / "report"
        command = [sys.executable, "-c", program, f"--report={report}", *arguments]
        result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        assert not result.stderr
        outcome = conclude(stored.decode(report.read_text(), ProbeReport).steps)
        assert result.returncode == (outcome.state is State.FAILED)
        return outcome

    return run


def test_a_share_of_two_cards_passes(machine, probe, tmp_path):
    with Share(tmp_path / "tenant", machine, {0: SHARE_MIB, 1: SHARE_MIB}) as share:
        outcome = probe(share.environment, SHARE, *machine.uuids)
    assert (outcome.state, outcome.message) == (State.PASSED, "2 cards passed")
    limits = [step for step in outcome.steps if step.name == "limit" and step.state is State.PASSED]
    assert [card for step in limits for card in step.cards] == list(machine.uuids)


def test_whole_cards_have_no_limit_to_check(machine, probe):
    outcome = probe(machine.environment, *machine.uuids)
    assert outcome.state is State.PASSED
    assert (outcome.steps[-1].state, outcome.steps[-1].reason) == (State.UNTESTED, "NoLimit")


@pytest.mark.parametrize(
    ("fault", "reason", "words"),
    [
        ("pass", "ShimAbsent", "the shim is not loaded"),
        (SUBTRACTING, "WrongSum", "at element 0"),
        (REPORTING_A_LIMIT, "LimitNotHeld", f"was given {SHARE_MIB + 1} MiB"),
    ],
)
def test_a_fault_is_named(machine, probe, fault, reason, words):
    outcome = probe(machine.environment, SHARE, *machine.uuids, fault=fault)
    assert (outcome.state, outcome.reason) == (State.FAILED, reason)
    assert words in outcome.message


def test_a_limit_below_the_share_leaves_too_little(machine, probe, tmp_path):
    with Share(tmp_path / "tenant", machine, 64) as share:
        outcome = probe(share.environment, SHARE, machine.uuids[0])
    assert outcome.reason == "CudaError"
    assert "CUDA_ERROR_OUT_OF_MEMORY" in outcome.message


def test_cards_other_than_those_granted_fail(machine, probe):
    assert "1 card not granted" in probe(machine.environment, machine.uuids[0]).message
    assert "does not see GPU-absent" in probe(machine.environment, "GPU-absent").message


@pytest.mark.skipif(ctypes.util.find_library("cuda") is not None, reason="this host has a driver")
def test_a_missing_driver_is_named(probe):
    assert probe({"LD_LIBRARY_PATH": ""}, "GPU-any").reason == "DriverMissing"


def test_libraries_without_their_module_are_named(probe, tmp_path):
    with SimulatedMachine(tmp_path / "machine", "T4") as stopped:
        pass
    outcome = probe(stopped.environment, *stopped.uuids)
    assert outcome.reason == "DriverUnusable"
    assert "cuInit returned CUDA_ERROR_" in outcome.message


def test_a_long_report_keeps_its_failure():
    steps = [Step("limit", State.PASSED, f"{number:0200}", cards=(f"GPU-{number}",)) for number in range(32)]
    message = termination_message([*steps, Step("sum", State.FAILED, "wrong", "WrongSum")])
    assert len(message) <= LONGEST_MESSAGE_BYTES
    assert conclude(stored.decode(message, ProbeReport).steps).reason == "WrongSum"
