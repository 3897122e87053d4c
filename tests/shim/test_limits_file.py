"""The shim follows its limits file, and refuses the card without one."""

import pytest

from tests.shim.harness import NOT_PERMITTED, OUT_OF_MEMORY, SUCCESS

NVML_NO_PERMISSION = 4
DAMAGE = {
    "empty": lambda text: "",
    "binary": lambda text: "\0\1\2" * 9000,
    "cut short": lambda text: text.removesuffix("end\n"),
    "newer version": lambda text: text.replace("limits 1", "limits 2"),
    "negative": lambda text: text.replace(" 2048 ", " -2048 "),
    "overflowing": lambda text: text.replace(" 2048 ", f" {2**64 + 2048} "),
    "no compute": lambda text: text.replace(" 100\n", "\n"),
    "bare key": lambda text: text.replace("end", "card\nend"),
    "long folder": lambda text: text.replace("driver-dir ", "driver-dir " + "/" * 600),
    "no card": lambda text: text.replace("card ", "cart "),
    "too many cards": lambda text: text.replace(
        "end", "".join(f"card GPU-{n:036} 1 1\n" for n in range(16)) + "end"
    ),
}


def edit(share, change):
    path = share.folder / "limits/limits"
    changed = change(path.read_text())
    path.unlink()
    path.write_text(changed)


def assert_refused(share, cause):
    program = share.puppet(start=False)
    assert program("code_of(cuda.start), alloc(1), code_of(Nvml)") == [
        NOT_PERMITTED,
        NOT_PERMITTED,
        NVML_NO_PERMISSION,
    ]
    program("text = c_char_p(); cuda.cuGetErrorString(800, byref(text))")
    assert "gpupool" in program("text.value")
    (line,) = program.errors.splitlines()
    assert line.startswith("gpupool: cannot ")
    assert cause in line


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damaged_limits_refuse_the_card(share, damage):
    edit(share, damage)
    assert_refused(share, "limits/limits")


@pytest.mark.parametrize("name", ["limits/limits", "usage/ledger"])
def test_a_missing_file_refuses_the_card(share, name):
    (share.folder / name).unlink()
    assert_refused(share, f"{name} (No such file")


def test_a_damaged_ledger_refuses_the_card(share):
    (share.folder / "usage/ledger").write_bytes(b"\xff" * 2**20)
    assert_refused(share, "damaged")


def test_a_missing_driver_is_named(share):
    edit(share, lambda text: text.replace("driver-dir ", "driver-dir /nowhere"))
    assert_refused(share, "from /nowhere")


def test_the_shim_never_takes_itself_for_the_driver(share):
    edit(
        share, lambda text: text.replace("driver-dir ", f"driver-dir {share.folder}/lib\ndriver-dir /nowhere")
    )
    assert_refused(share, "cannot load libcuda.so")


def test_limits_outlast_a_driver_upgrade_and_a_newer_agent(share, machine):
    edit(share, lambda text: text.replace(machine.driver_version, "600.1\nsome-new-key 1 2 3"))
    assert share.puppet()("alloc(1500), alloc(1500)") == [SUCCESS, OUT_OF_MEMORY]


def test_a_running_process_follows_a_resize(share):
    program = share.puppet()
    assert program("alloc(3000)") == OUT_OF_MEMORY
    share.rewrite(memory_mib=4096)
    assert program("free = plain(cuda, 3000 * MIB)") is None
    share.rewrite(memory_mib=1024)
    assert program("cuda.memory_mib()") == [0, 1024]
    assert program("alloc(2)") == OUT_OF_MEMORY
    program("free()")
    assert program("alloc(500)") == SUCCESS


def test_a_smaller_limit_reaches_a_process_that_never_asks(share):
    program = share.puppet()
    share.rewrite(memory_mib=512)
    program("while not code_of(lambda: plain(cuda, 1000 * MIB)()): time.sleep(0.01)")
    assert program("alloc(100)") == SUCCESS


def test_limits_lost_while_running_refuse_new_memory_until_restored(share):
    program = share.puppet()
    program("free = plain(cuda, 100 * MIB)")
    (share.folder / "limits/limits").unlink()
    assert program("cuda.memory_mib()[0], alloc(2), alloc(2), code_of(free)") == [
        0,
        OUT_OF_MEMORY,
        OUT_OF_MEMORY,
        SUCCESS,
    ]
    assert len(program.errors.splitlines()) == 1
    share.rewrite()
    assert program("alloc(1500)") == SUCCESS
