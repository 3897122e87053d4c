"""What one process is charged for, on the simulated driver."""

import json

import pytest

from tests.shim.harness import OUT_OF_MEMORY, PROGRAMS, PYTHON, SUCCESS

DEVICE_MEMORY = "byref(AllocationProperties(1, 1, LOCATION_DEVICE, {}))"


def true_mib(outsider, puppet, card=0):
    return dict(outsider(f"nvml.processes_mib({card})")).get(puppet.process.pid, 0)


@pytest.mark.parametrize("options", [[], ["--looked-up"]], ids=["dlsym", "cuGetProcAddress"])
def test_every_path_stops_at_the_limit(share, options):
    done = share.run(*PYTHON, PROGRAMS / "allocation_paths.py", *options)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [result for result in results if not result["ok"]] == []
    assert (done.returncode, done.stderr, len(results)) == (0, "", 16)


def test_the_share_can_be_used_to_its_last_page(share, outsider):
    program = share.puppet()
    free_mib = program.free_mib()
    assert free_mib == 2048 - true_mib(outsider, program) < 2048
    assert program(f"alloc({free_mib + 1})") == OUT_OF_MEMORY
    assert program(f"alloc({free_mib})") == SUCCESS
    assert program("code_of(plain, cuda, 1)") == OUT_OF_MEMORY
    assert true_mib(outsider, program) == 2048


@pytest.mark.parametrize("size", [300 * 1024, 700 * 1024, 2**20 + 1, 2**21 + 1])
def test_the_drivers_rounding_is_charged(new_share, outsider, size):
    program = new_share(512).puppet()
    program(f"while not code_of(plain, cuda, {size}): pass")
    assert 512 - 4 <= true_mib(outsider, program) <= 512


@pytest.mark.parametrize("path", ["plain", "managed", "stream_ordered", "virtual"])
def test_a_size_that_would_overflow_is_refused(share, path):
    program = share.puppet()
    before = program.free_mib()
    assert program(f"code_of({path}, cuda, 2**64 - 2**21)") == OUT_OF_MEMORY
    assert program.free_mib() == before


def test_the_drivers_own_errors_come_through(share):
    program = share.puppet(start=False)
    not_initialized, invalid_context, invalid_value = 3, 201, 1
    assert program("alloc(4096)") == not_initialized
    program("cuda.cuInit(0)")
    assert program("alloc(4096)") == invalid_context
    before = program("cuda.start().memory_mib()[0]")
    assert program("code_of(cuda.cuMemAlloc_v2, None, 64 * MIB)") == invalid_value
    assert program("code_of(cuda.cuMemFree_v2, 12345)") == invalid_value
    assert program.free_mib() == before


def test_a_context_that_does_not_fit_is_refused(new_share, outsider):
    program = new_share({2: 200}).puppet(start=False)
    assert program("code_of(cuda.start)") == OUT_OF_MEMORY
    assert true_mib(outsider, program, card=2) == 0


def test_each_context_is_charged_and_takes_its_memory_with_it(share, outsider):
    program = share.puppet()
    before = program.free_mib()
    program("context = cuda.get('cuCtxCreate_v2', 0, 0); alloc(500); array(cuda, 64 * MIB)")
    assert program.free_mib() == 2048 - true_mib(outsider, program) < before - 564
    program("cuda.cuCtxDestroy_v2(context)")
    assert program.free_mib() == before


@pytest.mark.parametrize("end", ["cuDevicePrimaryCtxReset_v2", "cuDevicePrimaryCtxRelease_v2"])
def test_ending_the_primary_context_frees_everything(share, end):
    program = share.puppet()
    before = program.free_mib()
    program(f"alloc(1000); cuda.{end}(0)")
    assert program("Nvml().memory_mib()") == [2048, 2048, 0]
    assert program("cuda.start().memory_mib()[0]") == before


def test_a_primary_context_that_is_still_retained_stays_charged(share):
    program = share.puppet()
    program("cuda.start(); alloc(1000); cuda.cuDevicePrimaryCtxRelease_v2(0)")
    assert program("alloc(1000)") == OUT_OF_MEMORY


def test_stacks_are_charged_and_refused(share, outsider):
    program = share.puppet()
    before = program.free_mib()
    assert program("code_of(cuda.cuCtxSetLimit, 0, 16 * 1024)") == SUCCESS
    assert program.free_mib() == 2048 - true_mib(outsider, program) < before - 500
    assert program("code_of(cuda.cuCtxSetLimit, 0, 128 * 1024)") == OUT_OF_MEMORY
    assert program("cuda.get('cuCtxGetLimit', 0)") == 16 * 1024


def test_a_modules_variables_are_charged_and_refused(share):
    program = share.puppet()
    load = "code_of(cuda.get, 'cuModuleLoadData', CLOCK_PTX + b'.global .b8 table[%d];' % (1200 * MIB))"
    assert program(load) == SUCCESS
    assert program("alloc(1200)") == OUT_OF_MEMORY
    assert program(load) == OUT_OF_MEMORY
    assert program("alloc(500)") == SUCCESS


def test_local_memory_that_a_launch_grows_is_charged(share, outsider):
    program = share.puppet()
    before = program.free_mib()
    program("ptx = CLOCK_PTX.replace(b'{', b'{ .local .b8 frame[16384];')")
    program("load = Load(cuda, ptx=ptx); alloc(16); alloc(16); load.launcher(1)()")
    assert true_mib(outsider, program) > 2048 - before + 500
    assert program(f"alloc({before - 100})") == OUT_OF_MEMORY


def test_a_pool_is_charged_what_it_keeps_until_that_is_needed(share):
    program = share.puppet()
    before = program.free_mib()
    program("pool = cuda.get('cuDeviceGetDefaultMemPool', 0)")
    program("cuda.cuMemPoolSetAttribute(pool, 4, byref(c_uint64(2**63)))")  # release nothing
    program("stream_ordered(cuda, 1024 * MIB)(); cuda.cuCtxSynchronize()")
    assert program.free_mib() == before - 1024
    program("stream_ordered(cuda, 1024 * MIB)(); cuda.cuCtxSynchronize()")
    assert program("alloc(1500)") == SUCCESS


def test_a_pools_last_chunk_cannot_pass_the_limit(share, outsider):
    program = share.puppet()
    program(f"alloc({program.free_mib() - 10})")
    assert program("code_of(stream_ordered, cuda, 4 * MIB)") == OUT_OF_MEMORY
    assert true_mib(outsider, program) == 2048 - 10


def test_a_graph_whose_allocations_fit_only_singly_is_refused(share, outsider):
    program = share.puppet()
    before = true_mib(outsider, program)
    program("stream = cuda.get('cuStreamCreate', 1)")
    program("take = lambda: cuda.get('cuMemAllocAsync', 800 * MIB, stream)")
    program("graph = cuda.capture(stream, lambda: [take() for _ in 'abc'])")
    assert program("code_of(launch_graph, cuda, graph, 0)") == OUT_OF_MEMORY
    assert true_mib(outsider, program) <= before + 4


def test_virtual_memory_lasts_until_its_last_reference(share):
    program = share.puppet()
    before = program.free_mib()
    program("size = 256 * MIB; address = cuda.get('cuMemAddressReserve', 2 * size, 0, 0, 0)")
    program(f"handles = [cuda.get('cuMemCreate', size, {DEVICE_MEMORY.format(0)}, 0) for _ in 'ab']")
    program("for i, handle in enumerate(handles): cuda.cuMemMap(address + i * size, size, 0, handle, 0)")
    program("for handle in handles: cuda.cuMemRelease(handle)")
    assert program.free_mib() == before - 512
    program(
        "again = cuda.get('cuMemRetainAllocationHandle', address + 4096); cuda.cuMemUnmap(address, 2 * size)"
    )
    assert program.free_mib() == before - 256
    program("cuda.cuMemRelease(again)")
    assert program.free_mib() == before


def test_virtual_memory_needs_no_context_and_names_its_own_card(new_share):
    """As NCCL calls it."""
    program = new_share({0: 1024, 1: 4096}).puppet(start=False)
    program("cuda.cuInit(0); create = lambda where: code_of(cuda.get, 'cuMemCreate', 2048 * MIB, where, 0)")
    assert program(f"create({DEVICE_MEMORY.format(0)})") == OUT_OF_MEMORY
    assert program(f"create({DEVICE_MEMORY.format(1)})") == SUCCESS
    assert program(f"create({DEVICE_MEMORY.format(7)})") not in (SUCCESS, OUT_OF_MEMORY)
    assert program("create(byref(AllocationProperties(1, 0, LOCATION_HOST_NUMA, 0)))") == SUCCESS
    assert program("[Nvml().memory_mib(card)[2] for card in (0, 1)]") == [0, 2048]


def test_a_stream_ordered_allocation_is_charged_to_its_streams_card(new_share):
    program = new_share({0: 1024, 1: 4096}).puppet()
    program("cuda.start(1); stream = cuda.get('cuStreamCreate', 1); cuda.start(0)")
    assert program("code_of(cuda.get, 'cuMemAllocAsync', 2048 * MIB, stream)") == SUCCESS
    assert program("Nvml().memory_mib(1)[2]") > 2048


def test_pinned_host_memory_is_free(new_share):
    assert new_share(512).puppet()("code_of(cuda.get, 'cuMemAllocHost_v2', 1024 * MIB)") == SUCCESS
