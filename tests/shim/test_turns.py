"""The shim's side of an elastic share. The test gives the agent's orders itself, at the worst moments."""

import json
import secrets
import signal
import socket
import subprocess
import time
from pathlib import Path

import msgspec
import pytest

from gpupool.agent.elastic.protocol import Report
from gpupool.shim import Elastic
from tests.shim.harness import OUT_OF_MEMORY, PROGRAMS, SANITIZE, compile_program
from tests.support.waiting import eventually

ILLEGAL_STATE = 401
MANAGED_VARIABLE = b".version 8.0 .target sm_75 .address_size 64 .global .attribute(.managed) .u32 count;"


class Line:
    """The agent's end of one process's connection."""

    def __init__(self, share):
        self.connection, self.orders = share.enter_context(share.listener.accept()[0]), 0
        self.connection.settimeout(60)
        self.report = self.next()

    def until(self, **fields):
        wanted = {"orders": self.orders, **fields}
        while any(getattr(self.report, name) != value for name, value in wanted.items()):
            self.report = self.next()
        return self.report

    def order(self, text):
        self.orders += 1
        self.connection.send(text.encode())

    def admit(self):
        self.until(asks=True)
        self.order("go")

    def park(self, order="park-now 99999"):
        """Returns whether the process was parked."""
        self.until(phase="holding")
        self.order(order)
        while self.until().phase == "parking":
            self.report = self.next()
        return self.report.phase == "parked"

    def next(self):
        return msgspec.json.decode(self.connection.recv(1024), type=Report)


@pytest.fixture
def elastic(new_share, machine):
    def make(wait_s=60, **options):
        share, address = new_share(**options), f"gpupool-test-{secrets.token_hex(6)}"
        share.listener = share.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        share.listener.bind(f"\0{address}")
        share.listener.listen()
        share.limits = msgspec.structs.replace(share.limits, elastic=Elastic(wait_s, f"@{address}"))
        share.rewrite()
        return share

    machine.inject_fault(0, "checkpoint:sparse")
    machine.inject_fault(0, "checkpoint:1000000")
    yield make
    machine.inject_fault(0, "clear")


def admit(program, share):
    """The program asks again if its wait is shorter than this process takes to answer."""
    program.send(f"while code_of(cuda.start) == {OUT_OF_MEMORY}: pass")
    line = Line(share)
    line.admit()
    program.receive()
    return line


def started(share):
    program = share.puppet(start=False)
    line = admit(program, share)
    program("from notebook import Notebook; data = Notebook(cuda, 64, seed=1)")
    return program, line


def test_only_a_context_asks_for_a_turn(elastic):
    share = elastic(wait_s=0.1)
    program = share.puppet(start=False)
    assert program("cuda.cuInit(0) or len(cuda.uuids()), Nvml().memory_mib()[0]") == [1, 2048]
    share.listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        share.listener.accept()
    assert program("code_of(cuda.start)") == OUT_OF_MEMORY
    assert "got no turn on the GPU in 0.1 s" in program.errors
    assert json.loads(share.listener.accept()[0].recv(1024))["asks"]


def test_the_turn_ends_with_the_last_context(elastic):
    program, line = started(elastic())
    program("cuda.cuDevicePrimaryCtxRelease_v2(0)")
    assert line.until(phase="off").memory_mib == 0


@pytest.mark.parametrize("sanitize", [None, "address,undefined", "thread"])
def test_calls_that_race_with_parking_are_safe(elastic, sanitize):
    share = elastic(compute_percent=50, sanitize=sanitize)
    counting = compile_program(PROGRAMS / "counting.c", "-ldl", "-Wno-deprecated-non-prototype")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([counting], env=share.environment, text=True, **pipes) as program:
        share.callback(program.kill)
        line = Line(share)
        line.admit()
        for number in range(60):
            time.sleep(number % 3 / 1000)
            assert line.park()
            line.admit()
        output, errors = program.communicate(timeout=60)
    counts, mistakes = map(int, output.split())
    assert (counts > 60, mistakes, errors) == (True, 0, "")


def test_a_parking_on_the_heels_of_a_first_turn_goes_through(elastic):
    share = elastic()
    program = share.puppet(start=False)
    program.send("cuda.start() and None")
    line = Line(share)
    line.until(asks=True)
    # So that the process finds both orders before its waiting thread can run.
    program.process.send_signal(signal.SIGSTOP)
    line.order("go")
    line.order("park-now 99999")
    program.process.send_signal(signal.SIGCONT)
    while line.until().phase == "parking":
        line.report = line.next()
    assert line.report.phase == "parked"


def test_a_call_that_gets_no_turn_fails_and_loses_nothing(elastic, outsider):
    program, line = started(elastic(wait_s=0.5))
    assert line.park()
    assert outsider("nvml.processes_mib()") == []
    assert program("code_of(data.is_intact)") == OUT_OF_MEMORY
    assert program("cuda.cuGetErrorName(2, byref(name := c_char_p())) or name.value.decode()").endswith(
        "MEMORY"
    )
    assert program("Nvml().memory_mib()[2]") == 256 + 64  # which does not wake it
    line.until(asks=True), line.until(asks=False)
    look = "lambda: seen.append(data.is_intact())"
    program.send(f"seen = []\nwhile code_of({look}) == {OUT_OF_MEMORY}: pass")
    line.admit()
    program.receive()
    assert program("seen") == [True]


def test_a_parked_process_can_be_restored_unasked(elastic):
    program, line = started(elastic())
    assert line.park()
    line.order("go")
    line.until(phase="holding")
    assert program("data.is_intact()")


def test_a_process_is_not_restored_onto_a_full_card(elastic, outsider):
    program, line = started(elastic())
    assert line.park()
    outsider("free = plain(cuda.start(), (cuda.memory_mib()[0] - 100) * MIB)")
    program.send("data.is_intact()")
    line.admit()
    line.until(phase="parked", asks=True)
    outsider("free()")
    line.admit()
    assert program.receive() is True


@pytest.mark.parametrize("wait", ["None", "cuda.cuCtxSynchronize()"])
def test_a_long_kernel_is_not_idle(elastic, wait):
    program, line = started(elastic())
    program("(load := Load(cuda)).launcher(60_000 * load.rounds_per_ms)()")
    program.send(wait)
    time.sleep(2)
    assert not line.park("park 99999")
    assert not line.report.rested_ms


def test_the_shims_own_housekeeping_is_no_sign_of_work(elastic):
    """However slow it is: here it is stuck on complaining to a full pipe."""
    share = elastic()
    program, line = started(share)
    program("import fcntl; pipe = os.pipe()[1]")
    program("os.write(pipe, bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))), os.dup2(pipe, 2)")
    (share.folder / "limits/limits").unlink()
    while not line.report.rested_ms:
        line.report = line.next()
    assert line.report.rested_ms >= 1500


@pytest.mark.parametrize(
    ("call", "hazard"),
    [
        ("managed(cuda, MIB)", "managed"),
        (f"cuda.get('cuModuleLoadData', {MANAGED_VARIABLE})", "managed"),
        ("cuda.cuIpcGetMemHandle(byref(IpcHandle()), min(data.stripes))", "shared"),
    ],
)
def test_what_would_ruin_a_process_is_not_tried(elastic, call, hazard):
    program, line = started(elastic())
    program(f"undo = {call}")
    assert not line.park()
    assert line.report.hazard == hazard
    assert program("data.is_intact()")
    if call.startswith("managed"):
        program("undo()")
        assert line.park()


def test_a_process_that_has_outgrown_the_room_found_for_it_declines(elastic):
    _, line = started(elastic())
    assert not line.park("park-now 319")
    assert line.park("park-now 320")


def test_a_process_that_the_driver_ruins_gets_errors_and_does_not_hang(elastic, machine):
    program, line = started(elastic())
    machine.inject_fault(0, "checkpoint:fails")
    assert not line.park()
    assert line.report.hazard == "lost"
    assert program("code_of(data.is_intact)") == ILLEGAL_STATE


def test_a_stopped_process_drops_the_orders_of_an_agent_that_gave_up(elastic):
    share = elastic()
    program, line = started(share)
    program.process.send_signal(signal.SIGSTOP)
    eventually(lambda: "T (stopped)" in Path(f"/proc/{program.process.pid}/status").read_text())
    line.order("park-now 99999")
    line.connection.close()
    program.process.send_signal(signal.SIGCONT)
    assert Line(share).report.phase == "holding"


@pytest.mark.skipif(SANITIZE == "thread", reason="TSan does not follow a fork with threads")
def test_a_parked_process_can_fork_and_exit_without_a_turn(elastic):
    program, line = started(elastic())
    assert line.park()
    assert program("os.waitpid(os.fork() or os._exit(7), 0)[1] >> 8") == 7
    program.process.communicate(timeout=60)
    assert (program.process.returncode, program.errors) == (0, "")


def test_an_exit_that_blocks_in_the_driver_is_finished_with_its_status_and_output(elastic, machine):
    share = elastic(wait_s=1)
    program = share.puppet(start=False)
    driver = machine.library_dir / f"libcuda.so.{machine.driver_version}"
    program(f"libc = CDLL(None); libc['__cxa_atexit'](CDLL({str(driver)!r}).cuCtxSynchronize, None, None)")
    line = admit(program, share)
    assert line.park()
    program.send("libc.puts(b'last words'), libc.exit(7)")
    assert (program.process.communicate(timeout=60)[0], program.process.returncode) == ("last words\n", 7)
    assert "got stuck while exiting" in program.errors


def test_an_exiting_process_is_not_restored_for_a_thread_that_was_waiting(elastic):
    share = elastic()
    program = share.puppet(start=False)
    program("libc = CDLL(None); libc['__cxa_atexit'](libc.pause, None, None)")
    line = admit(program, share)
    assert line.park()
    program("import threading; threading.Thread(target=cuda.start, daemon=True).start()")
    line.until(asks=True)
    program.send("libc.exit(0)")
    line.until(asks=False)
    line.order("go")
    assert line.until().phase == "parked"


def test_a_launch_that_the_compute_cap_holds_back_does_not_hold_up_a_parking(elastic):
    program, line = started(elastic(compute_percent=1))
    program("launch = (load := Load(cuda)).launcher(400 * load.rounds_per_ms)")
    program("launch(), cuda.cuCtxSynchronize()")
    program.send("while True: launch(), cuda.cuCtxSynchronize()")
    time.sleep(0.6)  # until it sleeps off a debt of 40 s
    assert line.park()
