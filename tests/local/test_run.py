"""`gpupool run`, as a user runs it, on a simulated card."""

import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from gpupool.local.claims import agent_address, pool_name
from gpupool.simulated_driver import SimulatedMachine, client, inject_fault
from tests.support.waiting import eventually

GPUPOOL = [sys.executable, "-m", "gpupool"]
CLIENT = [sys.executable, client.__file__]
T4_MIB = 14972
needs_root = pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"), reason="namespaces need root")


class Desk(ExitStack):
    """A machine whose driver the loader finds, as it would find a real one."""

    def __init__(self, machine):
        super().__init__()
        self.environment = os.environ | machine.environment
        self.machine = machine

    def gpupool(self, *arguments, **options):
        command = [*GPUPOOL, *arguments]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, **options)

    def start(self, *argv):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.enter_context(
            subprocess.Popen(argv, env=self.environment, text=True, start_new_session=True, **pipes)
        )
        self.callback(end_group, process)
        return process

    def share(self, *options, program=("sh", "-c", "echo started; exec cat")):
        """Returns once the program has printed a line."""
        process = self.start(*GPUPOOL, "run", *options, "--", *program)
        assert process.stdout.readline(), process.stderr.read()
        return process

    def call_agent(self):
        nvml = self.machine.library_dir / f"libnvidia-ml.so.{self.machine.driver_version}"
        caller = socket.socket(socket.AF_UNIX)
        caller.connect(agent_address(pool_name(nvml)))
        return caller

    def card(self):
        return json.loads(self.gpupool("status", "--local", "-o", "json").stdout)["cards"][0]


def end_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def holding(mib):
    return [*CLIENT, "alloc", str(mib), "--hold", "300"]


@pytest.fixture(autouse=True)
def run_dir(monkeypatch):
    # Short, because the simulated driver's socket is beneath it.
    folder = Path(tempfile.mkdtemp(prefix="run-"))
    monkeypatch.setenv("GPUPOOL_RUN_DIR", str(folder))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def desk(run_dir):
    with SimulatedMachine(run_dir / "driver", "T4") as machine, Desk(machine) as desk:
        yield desk


def test_simulate_needs_nothing_but_the_command():
    def run(*argv):
        command = [*GPUPOOL, "run", "--simulate", "2xA10", "--gpus", "2", "--memory", "4Gi", "--", *argv]
        return subprocess.run(command, capture_output=True, text=True)

    assert run("nvidia-smi").stdout.count("4096MiB") == 2
    assert run("cuda-client", "vector-add").stdout == "Test PASSED\n"
    refused = run("cuda-client", "alloc", "4097")
    assert (refused.returncode, refused.stdout) == (1, "CUDA_ERROR_OUT_OF_MEMORY\n")


@pytest.mark.parametrize(
    ("options", "mib"),
    [([], T4_MIB // 4), (["--compute", "50"], T4_MIB // 2), (["--memory", "1.5GiB"], 1536)],
)
def test_the_program_sees_its_share(desk, options, mib):
    seen = json.loads(desk.gpupool("run", *options, "--", *CLIENT, "info").stdout)
    assert seen["cards"][0]["total_mib"] == mib


@pytest.mark.parametrize(
    "start",
    [
        "os.execvp('env', ['env', '-i', *argv])",
        "os.execvp('env', ['env', 'LD_PRELOAD=libm.so.6', f'LD_LIBRARY_PATH={driver}', *argv])",
        "subprocess.run(argv, env={'CUDA_VISIBLE_DEVICES': '0'})",
        "os.waitpid(os.posix_spawn(argv[0], argv, {}), 0)",
        "os.waitpid(os.posix_spawnp(argv[0], argv, {}), 0)",
        "os.execve(os.open(argv[0], os.O_RDONLY), argv, {})",
        "os.environ.clear(); os.execv(argv[0], argv)",
        "os.environ.clear(); libc.execl(*map(os.fsencode, [argv[0], *argv]), None)",
        "os.environ.clear(); libc.execlp(*map(os.fsencode, [argv[0], *argv]), None)",
        "libc.execle(*map(os.fsencode, [argv[0], *argv]), None, None)",
    ],
)
def test_the_share_follows_a_program_that_drops_its_environment(desk, start):
    script = (
        f"import ctypes, os, subprocess, sys; libc = ctypes.CDLL(None); _, driver, *argv = sys.argv; {start}"
    )
    program = [sys.executable, "-c", script, desk.machine.library_dir, *CLIENT, "info"]
    result = desk.gpupool("run", "--memory", "1Gi", "--", *program)
    assert [card["total_mib"] for card in json.loads(result.stdout)["cards"]] == [1024], result.stderr


def test_other_variables_and_preloads_pass_as_the_program_set_them(desk):
    lines = desk.gpupool(
        "run", "--", "env", "-i", "A=1", "LD_PRELOAD=libm.so.6", "env", "env"
    ).stdout.splitlines()
    assert [line.partition("=")[0] for line in lines] == ["A", "LD_PRELOAD"]
    assert lines[1].endswith("/libgpupool-exec.so:libm.so.6")
    assert lines[1].count("libgpupool-exec.so") == 1


def test_input_and_exit_status_pass_through(desk):
    result = desk.gpupool("run", "--", "sh", "-c", "cat; exit 42", input="hello")
    assert (result.returncode, result.stdout, result.stderr) == (42, "hello", "")
    assert desk.gpupool("run", "--", "sh", "-c", "kill -9 $$").returncode == 137
    assert desk.gpupool("run", "--", "no-such-program").returncode == 127


def test_a_signal_reaches_the_program(desk):
    process = desk.share(program=["sh", "-c", "trap 'exit 3' TERM; echo started; sleep 300 & wait"])
    process.terminate()
    assert process.wait() == 3


def test_of_many_at_once_only_those_that_fit_start(desk):
    command = [*GPUPOOL, "run", "--memory", "4Gi", "--", "sh", "-c", "echo started; exec cat"]
    processes = [desk.start(*command) for _ in range(6)]
    refused = [process for process in processes if not process.stdout.readline()]
    assert len(refused) == 3
    assert all("InsufficientMemory" in process.stderr.read() and process.wait() == 1 for process in refused)
    assert [tenant["memory_mib"] for tenant in desk.card()["tenants"]] == [4096] * 3


def test_wait_waits_only_for_room_that_can_come(desk):
    holder = desk.share("--memory", "1Gi", "--compute", "80")
    assert "No card is that large" in desk.gpupool("run", "--wait", "--memory", "20Gi", "--", "true").stderr
    waiter = desk.start(*GPUPOOL, "run", "--wait", "--compute", "30", "--", "true")
    assert "waiting. InsufficientCompute" in waiter.stderr.readline()
    holder.stdin.close()
    assert waiter.wait() == 0


def test_a_share_stays_booked_while_its_program_outlives_gpupool(desk):
    process = desk.share("--memory", "10Gi", program=holding(8000))
    process.kill()
    process.wait()
    assert desk.gpupool("run", "--memory", "5Gi", "--", "true").returncode == 1
    assert desk.gpupool("run", "--memory", "4Gi", "--", "true").returncode == 0
    end_group(process)
    eventually(lambda: desk.card()["tenants"] == [])
    assert desk.gpupool("run", "--memory", "14Gi", "--", "true").returncode == 0


def test_bookings_and_limits_outlast_the_agent(desk):
    program = ["sh", "-c", 'echo started; read go; exec "$@"', "-", *CLIENT, "alloc", "10241"]
    process = desk.share("--memory", "10Gi", program=program)
    with desk.call_agent() as caller:
        agent_pid, _, _ = struct.unpack("iII", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    os.kill(agent_pid, signal.SIGKILL)
    assert "InsufficientMemory" in desk.gpupool("run", "--memory", "5Gi", "--", "true").stderr
    eventually(lambda: [tenant["container"] for tenant in desk.card()["tenants"]] == ["sh"])
    assert process.communicate("go\n")[0] == "CUDA_ERROR_OUT_OF_MEMORY\n"


def test_a_program_outside_gpupool_keeps_its_memory(desk):
    assert desk.start(*holding(12000)).stdout.readline() == "CUDA_SUCCESS\n"
    assert desk.card()["unaccounted_mib"] >= 12000
    assert "InsufficientMemory" in desk.gpupool("run", "--memory", "4Gi", "--", "true").stderr


@pytest.mark.parametrize("policy", ["report", "kill"])
def test_the_watchdog_catches_a_program_that_drops_the_shim(desk, policy):
    # A handle from the C library itself leads past the hooks.
    escape = """
import ctypes, sys
def strings(*texts): return (ctypes.c_char_p * (len(texts) + 1))(*(text.encode() for text in texts))
ctypes.CDLL("libc.so.6").execve(sys.argv[2].encode(), strings(*sys.argv[2:]), strings(sys.argv[1]))
"""
    bare = [sys.executable, "-c", escape, f"LD_LIBRARY_PATH={desk.machine.library_dir}", *holding(3000)]
    process = desk.share("--memory", "1Gi", "--on-overrun", policy, program=bare)
    assert "where its Grant is 1024 MiB" in process.stderr.readline()
    if policy == "kill":
        assert process.wait() == 137
    else:
        assert desk.card()["tenants"][0]["enforcement"] == "watchdog"


@needs_root
def test_pids_that_cannot_be_matched_are_not_taken_for_strangers(desk):
    run = " ".join([*GPUPOOL, "run"])
    script = f"""
        {run} --memory 8Gi -- {" ".join(holding(7000))} | (
            read started
            {run} --memory 6Gi -- echo fits
            {run} --memory 7Gi -- echo overbooked
            echo done
        )"""
    process = desk.start("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script)
    assert [process.stdout.readline(), process.stdout.readline()] == ["fits\n", "done\n"]


@needs_root
def test_an_agent_started_inside_a_container_serves_callers_outside(desk):
    inside = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    assert desk.start(*inside, *GPUPOOL, "run", "--", "sh", "-c", "echo started; exec cat").stdout.readline()
    desk.share()
    desk.share()
    assert len(desk.card()["tenants"]) == 3


def test_the_agent_answers_nonsense_with_an_error_and_goes_on(desk):
    desk.share()
    for nonsense in (b"{\n", b'{"type": "Attach"}\n', b"\xff" * 70_000 + b"\n"):
        with desk.call_agent() as caller:
            caller.sendall(nonsense)
            assert b"cannot read this request" in caller.recv(4096)
    assert len(desk.card()["tenants"]) == 1


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["--memory", "8", "--", "true"], 2, "Give a unit"),
        (["--compute", "0", "--", "true"], 2, "1<=x<=100"),
        (["--simulate", "T5", "--", "true"], 2, "The models are"),
        ([], 2, "Missing argument"),
        (["--gpus", "2", "--", "true"], 1, "TooFewCards"),
        (["--model", "A100", "--", "true"], 1, "Allow one of: Tesla T4"),
        (["--", *GPUPOOL, "run", "--", "true"], 1, "do not nest"),
    ],
)
def test_wrong_use_gets_a_message(desk, arguments, status, expected):
    result = desk.gpupool("run", *arguments)
    assert (result.returncode, "Traceback" in result.stderr) == (status, False)
    assert expected in result.stderr


def test_a_folder_that_others_can_write_is_refused(desk, run_dir):
    run_dir.chmod(0o777)
    assert "writable by you alone" in desk.gpupool("run", "--", "true").stderr


def test_a_card_in_exclusive_process_mode_takes_one_share_at_a_time(run_dir):
    with SimulatedMachine(run_dir / "driver", "2xT4") as machine, Desk(machine) as desk:
        for card in range(2):
            inject_fault(run_dir / "driver", card, "exclusive")
        outsider = desk.start(*holding(100))
        assert outsider.stdout.readline() == "CUDA_SUCCESS\n"
        first = desk.share()  # it has yet to open its card
        refused = desk.gpupool("run", "--", *CLIENT, "vector-add")
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "CardExclusive" in refused.stderr
        assert "nvidia-smi -i 0,1 -c DEFAULT" in refused.stderr
        waiting = desk.start(*GPUPOOL, "run", "--wait", "--", *CLIENT, "vector-add")
        assert "waiting. CardExclusive" in waiting.stderr.readline()
        first.stdin.close()
        assert waiting.stdout.read() == "Test PASSED\n"


def test_shares_that_book_a_whole_card_can_each_be_used_to_the_end(desk):
    """The driver keeps some of the card for itself, and each context takes some of a share."""
    half_mib, context_mib = desk.card()["memory_mib"] // 4 * 2, 256
    for _ in range(2):
        run = (*GPUPOOL, "run", "--memory", f"{half_mib}Mi", "--", *holding(half_mib - context_mib))
        assert desk.start(*run).stdout.readline() == "CUDA_SUCCESS\n"
    assert desk.gpupool("run", "--memory", "300Mi", "--", "true").returncode == 1
