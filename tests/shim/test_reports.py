"""CUDA, NVML and nvidia-smi show the share as the card, and no other card."""

import pytest

from gpupool.simulated_driver import SimulatedMachine
from tests.shim.harness import NO_DEVICE, OUT_OF_MEMORY, SANITIZE, SUCCESS, Share
from tests.support.nvidia_files import real_nvidia_smi

NVML_NOT_FOUND, NVML_INVALID_ARGUMENT = 6, 2


def test_each_card_has_its_own_size_and_the_order_of_the_grant(new_share, machine):
    program = new_share({2: 3000, 0: 1000}).puppet()
    assert program("cuda.uuids()") == program("Nvml().uuids()") == [machine.uuids[2], machine.uuids[0]]
    assert program("[cuda.get('cuDeviceTotalMem_v2', device) // MIB for device in (0, 1)]") == [3000, 1000]
    assert program("[Nvml().memory_mib(index)[0] for index in (0, 1)]") == [3000, 1000]
    assert program("cuda.start(0) and alloc(2000)") == SUCCESS
    assert program("cuda.start(1) and alloc(2000)") == OUT_OF_MEMORY


@pytest.mark.parametrize(
    ("wanted", "cards"),
    [("1", [1]), ("1,0", [1, 2]), ("0,5,1", [2]), ("{1}", [1]), ("{2:.12}, 1", [2, 1]), ("1,{0}", [1])],
)
def test_cuda_visible_devices_chooses_within_the_share(new_share, machine, wanted, cards):
    program = new_share({2: 3000, 1: 1000}).puppet(CUDA_VISIBLE_DEVICES=wanted.format(*machine.uuids))
    assert program("cuda.uuids()") == [machine.uuids[card] for card in cards]
    assert program("cuda.memory_mib()[1]") == {2: 3000, 1: 1000}[cards[0]]


@pytest.mark.parametrize("wanted", ["", "-1", "1", "{0}", "GPU-", "all"])
def test_no_value_shows_another_card(new_share, machine, wanted):
    program = new_share({1: 1000}).puppet(start=False, CUDA_VISIBLE_DEVICES=wanted.format(*machine.uuids))
    assert program("code_of(cuda.cuInit, 0)") == NO_DEVICE


def test_with_the_variable_unset_the_share_is_still_all_there_is(new_share, machine):
    program = new_share({1: 1000}).puppet(start=False)
    program("del os.environ['CUDA_VISIBLE_DEVICES']")
    assert program("cuda.start().uuids()") == [machine.uuids[1]]


def test_nvml_hides_other_cards(new_share, machine):
    program = new_share({1: 1000}).puppet(start=False)
    program("nvml = Nvml(); index = c_uint(9); nvml.nvmlDeviceGetIndex(nvml.device(0), byref(index))")
    assert program("index.value") == 0
    assert program("code_of(nvml.device, 1)") == NVML_INVALID_ARGUMENT
    by_uuid = "code_of(nvml.nvmlDeviceGetHandleByUUID, b'{}', byref(c_void_p()))"
    assert [program(by_uuid.format(uuid)) for uuid in machine.uuids[:2]] == [NVML_NOT_FOUND, SUCCESS]


def test_nvml_lists_the_tenants_processes_only(new_share):
    program, neighbour = new_share(2048).puppet(), new_share(2048).puppet()
    program("alloc(500)")
    neighbour("alloc(900)")
    free_mib = program.free_mib()
    assert program("Nvml().memory_mib()") == [2048, free_mib, 2048 - free_mib]
    assert program("Nvml().processes_mib()") == [[program.process.pid, 2048 - free_mib]]


def test_cuda_never_promises_more_than_the_card_has_left(share, outsider):
    program = share.puppet()
    outsider("cuda.start(); alloc(cuda.memory_mib()[0] - 300)")
    assert program.free_mib() <= 300


@pytest.mark.parametrize("real", [False, True], ids=["simulated", "NVIDIA's"])
def test_nvidia_smi_shows_the_share(tmp_path, real):
    smi = real_nvidia_smi() if real else None
    with (
        SimulatedMachine(tmp_path / "machine", "2xT4", nvidia_smi=smi) as machine,
        Share(tmp_path / "tenant", machine, {1: 3000}, sanitize=None if real else SANITIZE) as share,
    ):
        program = share.puppet()
        program("alloc(1000)")
        used_mib = 3000 - program.free_mib()
        query = share.run("nvidia-smi", "--query-gpu=uuid,memory.total,memory.used", "--format=csv,noheader")
        assert query.stdout == f"{machine.uuids[1]}, 3000 MiB, {used_mib} MiB\n"
        assert f"{used_mib}MiB / 3000MiB" in " ".join(share.run("nvidia-smi").stdout.split())
