"""One share, used by many processes that fork, exec, stop and die."""

import random
import subprocess
import time

import pytest

from gpupool.shim import is_loaded_in
from tests.shim.harness import OUT_OF_MEMORY, SANITIZE, SUCCESS

CHURN = "while True: code_of(lambda: plain(cuda, 100 * MIB)()), alloc(10**6)"


def test_processes_share_one_limit_and_a_neighbour_has_its_own(new_share):
    share = new_share(2048)
    first, second, neighbour = share.puppet(), share.puppet(), new_share(2048).puppet()
    assert first("alloc(1200)") == SUCCESS
    assert second.free_mib() == first.free_mib() < 848
    assert second("alloc(1200)") == OUT_OF_MEMORY
    assert neighbour("alloc(1200)") == SUCCESS


@pytest.mark.parametrize("first_call", ["alloc(1500) == 0", "cuda.memory_mib()[0] > 1500"])
def test_a_killed_process_gives_its_memory_back_at_once(share, first_call):
    victim, survivor = share.puppet(), share.puppet()
    assert victim("alloc(1500)") == SUCCESS
    victim.kill()
    assert survivor(first_call)


def test_a_process_killed_in_mid_call_leaves_nothing_behind(share):
    survivor, pauses = share.puppet(), random.Random(0)
    before = survivor.free_mib()
    for _ in range(10):
        victim = share.puppet()
        victim.send(CHURN)
        time.sleep(pauses.uniform(0.005, 0.02))
        victim.kill()
        assert survivor.free_mib() == before


def test_a_dead_parent_is_charged_while_its_forked_child_keeps_the_memory(share, outsider):
    parent, sibling = share.puppet(), share.puppet()
    parent("alloc(1500)")
    parent("os.fork() or (os.read(0, 1), os._exit(0))")  # the child lives until stdin closes
    parent.process.kill()
    parent.process.wait()
    assert outsider("sum(mib for _, mib in nvml.processes_mib())") > 1500
    assert sibling("alloc(1500)") == OUT_OF_MEMORY
    parent.process.communicate()
    sibling("while alloc(1500): time.sleep(0.01)")


def test_a_child_forked_before_cuda_starts_keeps_nothing(share):
    parent, sibling = share.puppet(start=False), share.puppet()
    parent("Nvml().memory_mib(); os.fork() or (time.sleep(2), os._exit(0))")
    parent("cuda.start(); alloc(1500)")
    parent.process.kill()
    parent.process.wait()
    assert sibling("alloc(1500)") == SUCCESS
    parent.process.communicate()


def test_a_program_built_with_address_sanitizer_starts(new_share, tmp_path):
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    subprocess.run(["cc", "-fsanitize=address", tmp_path / "main.c", "-o", tmp_path / "main"], check=True)
    done = new_share(sanitize=None).run(tmp_path / "main", ASAN_OPTIONS="detect_leaks=0")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_worker_forked_before_cuda_starts_is_limited(share):
    parent = share.puppet(start=False)
    parent("Nvml().memory_mib(); cuda.get('cuDriverGetVersion')")
    parent("child = os.fork() or os._exit(cuda.start() and alloc(1500) * 10 + alloc(1500))")
    assert parent("os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])") == SUCCESS * 10 + OUT_OF_MEMORY


def test_exec_gives_back_the_memory_and_keeps_the_limit(share):
    program = share.puppet()
    program("alloc(1500); import sys")
    program("print('null', flush=True) or os.execv(sys.executable, sys.orig_argv)")
    assert program("cuda.start() and [alloc(1500), alloc(1500)]") == [SUCCESS, OUT_OF_MEMORY]


def test_memory_opened_through_ipc_is_charged_once(share):
    exporter, importer = share.puppet(), share.puppet()
    exporter(
        "handle = IpcHandle(); cuda.cuIpcGetMemHandle(byref(handle), cuda.get('cuMemAlloc_v2', 1024 * MIB))"
    )
    before = importer.free_mib()
    importer(f"handle = IpcHandle.from_buffer_copy(bytes({exporter('list(bytes(handle))')}))")
    importer("pointer = cuda.get('cuIpcOpenMemHandle_v2', handle, 1)")
    assert importer.free_mib() == before
    assert importer("code_of(cuda.cuCtxSetLimit, 0, 24 * 1024)") == OUT_OF_MEMORY  # the import hides nothing
    importer("cuda.cuIpcCloseMemHandle(pointer)")
    assert importer.free_mib() == before


def test_imported_virtual_memory_is_charged_once(share, tmp_path):
    exporter, importer = share.puppet(), share.puppet()
    channel = (
        f"import socket; channel = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); os.chdir('{tmp_path}')"
    )
    importer(f"{channel}; channel.bind('socket')")
    exporter("handle = cuda.get('cuMemCreate', 1024 * MIB, byref(AllocationProperties(1, 1, 1, 0)), 0)")
    exporter(f"{channel}; channel.connect('socket')")
    exporter("socket.send_fds(channel, [b'.'], [cuda.get('cuMemExportToShareableHandle', handle, 1, 0)])")
    before = importer.free_mib()
    importer("handle = cuda.get('cuMemImportFromShareableHandle', socket.recv_fds(channel, 1, 1)[1][0], 1)")
    importer("address = cuda.get('cuMemAddressReserve', 1024 * MIB, 0, 0, 0)")
    importer("cuda.cuMemMap(address, 1024 * MIB, 0, handle, 0)")
    assert importer.free_mib() == before
    importer("cuda.cuMemUnmap(address, 1024 * MIB); cuda.cuMemRelease(handle)")
    assert importer.free_mib() == before


def test_200_processes_starting_at_once_stay_within_the_limit(new_share, client, outsider):
    count, limit_mib = (24, 2000) if SANITIZE else (200, 8000)
    share = new_share(limit_mib)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": share.environment}
    outsider("import select, sys; used = lambda: sum(mib for _, mib in nvml.processes_mib()); peak = 0")
    outsider.send("while not select.select([sys.stdin], [], [], 0.002)[0]: peak = max(peak, used())")
    processes = [share.enter_context(subprocess.Popen([client, "50"], **pipes)) for _ in range(count)]
    results = [int(process.stdout.readline().split()[0]) for process in processes]
    outsider("None")
    peak_mib, held_mib = outsider.receive() or outsider("peak, used()")

    assert set(results) == {SUCCESS, OUT_OF_MEMORY}
    assert limit_mib - 400 < held_mib <= peak_mib <= limit_mib
    assert share.puppet(start=False)("Nvml().memory_mib()[2]") == held_mib


def test_the_host_process_is_left_as_it_was(share):
    program = share.puppet(start=False)
    program("import signal; libc = CDLL(None); libc.getenv.restype = c_char_p; os.umask(0o027)")
    program("status = lambda: dict(line.split(':', 1) for line in open('/proc/thread-self/status'))")
    # The standard signals only: glibc takes the next two for itself when any thread starts.
    program("masks = lambda: [int(status()[name], 16) % 2**31 for name in ('SigBlk', 'SigIgn')]")
    state = "os.umask(0o027), libc.getenv(b'CUDA_VISIBLE_DEVICES'), masks(), signal.getsignal(signal.SIGUSR1)"
    before = program(state)
    program("cuda.start(); alloc(100); Nvml().memory_mib()")
    assert program(state) == before
    program.process.communicate()
    assert (program.process.returncode, program.errors) == (0, "")


def test_nothing_is_loaded_until_cuda_is_called(share):
    program = share.puppet(start=False)
    maps = program("open('/proc/self/maps').read()")
    assert "libcuda.so.1" in maps
    assert not is_loaded_in(maps)
    program("cuda.start()")
    assert is_loaded_in(program("open('/proc/self/maps').read()"))
