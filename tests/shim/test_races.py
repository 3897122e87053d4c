"""Concurrency, and the sanitizers. With GPUPOOL_SHIM_SANITIZE set, the other files run under one too."""

import subprocess

import pytest

from tests.shim.harness import PROGRAMS, PYTHON, REPOSITORY, SANITIZE, compile_program

SHIM = REPOSITORY / "native/shim"


def test_the_ledger_holds_while_processes_are_stopped_and_killed(share):
    sources = [SHIM / "core" / f"{name}.c" for name in ("ledger", "share", "limits_file", "process")]
    race = compile_program(PROGRAMS / "ledger_race.c", *sources, f"-I{SHIM}")
    done = subprocess.run([race, share.folder / "lib/libcuda.so.1"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("sanitize", [None, "address,undefined", "thread"])
def test_threads_use_every_kind_of_call_at_once(new_share, sanitize):
    threads = compile_program(PROGRAMS / "threads.c", "-ldl", "-Wno-deprecated-non-prototype")
    done = new_share(1500, compute_percent=50, sanitize=sanitize).run(threads)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("sanitize", ["address,undefined", "thread"])
def test_every_path_is_clean_under_a_sanitizer(new_share, sanitize):
    done = new_share(1024, sanitize=sanitize).run(*PYTHON, PROGRAMS / "allocation_paths.py", "--looked-up")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(SANITIZE == "thread", reason="TSan cannot see that the trampolines order the first calls")
def test_many_threads_may_make_the_first_call(share):
    program = share.puppet(start=False)
    program(
        "from concurrent.futures import ThreadPoolExecutor; import threading; gate = threading.Barrier(12)"
    )
    program(
        "def first(n): gate.wait(); return Nvml().memory_mib()[0] if n % 2 else cuda.start().memory_mib()[1]"
    )
    assert program("list(ThreadPoolExecutor(12).map(first, range(12)))") == [2048] * 12
    assert program("cuda.start().memory_mib()[0]") == 2048 - 256  # a T4's context, once
