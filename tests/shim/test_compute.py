"""That the cap acts, and does no harm. Its accuracy is measured by benchmarks/shim_caps.py.

The bounds here are wide, and mostly on the side that a slow machine only makes safer.
"""

import subprocess
from pathlib import Path

import msgspec
import pytest

from tests.shim.harness import SUCCESS

ROOT = Path(__file__).parents[2]
CALLS = ["cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel", "cuGraphLaunch"]
CALLS += [f"{call}_ptsz" for call in CALLS] + ["cuLaunch", "cuLaunchGrid", "cuLaunchGridAsync"]

# Launches 10 ms kernels for half a second, and answers with their number: 50 or more with no cap.
COUNT_LAUNCHES = (
    "(end := time.time() + 0.5) and "
    "sum(1 for _ in itertools.takewhile(lambda _: time.time() < end, iter(launch, 0)))"
)


def start_load(share, call="cuLaunchKernel", device=0):
    program = share.puppet()
    program(f"load = Load(cuda.start({device})); launch = load.launcher(10**7, '{call}')")
    return program


def count(program):
    return program(COUNT_LAUNCHES)


def test_every_launch_call_is_capped(new_share, outsider):
    offered = [call for call in CALLS if outsider(f"hasattr(cuda.raw, '{call}')")]
    programs = {call: start_load(new_share(1024, compute_percent=5), call) for call in offered}
    for program in programs.values():
        program.send(COUNT_LAUNCHES)
    counts = {call: program.receive() for call, program in programs.items()}
    assert len(counts) >= 8
    assert {call: count for call, count in counts.items() if count > 12} == {}


def test_the_processes_of_a_share_draw_on_one_cap(new_share):
    share = new_share(2048, compute_percent=20)
    programs = [start_load(share) for _ in range(3)]
    for program in programs:
        program.send("load.run('short', 1.5)")
    assert sum(program.receive() for program in programs) < 35


def test_each_card_has_its_own_cap(new_share):
    share = new_share({0: 1024, 1: 1024}, compute_percent=5)
    share.rewrite(card=1, compute_percent=None)
    assert count(start_load(share, device=0)) <= 12 < count(start_load(share, device=1))


def test_a_running_process_follows_a_new_cap(new_share):
    share = new_share(1024)
    program = start_load(share)
    program("launch()")
    share.rewrite(compute_percent=5)
    program("cuda.memory_mib(); time.sleep(0.3)")
    assert count(program) <= 12


def test_lifting_the_cap_wakes_a_delayed_launch(new_share):
    share = new_share(1024, compute_percent=1)
    program = start_load(share)
    program("launch = load.launcher(10**9); launch(); cuda.cuCtxSynchronize(); time.sleep(0.2)")
    program.send("[code_of(launch) for _ in range(8)]")  # 8 minutes under the cap, past the test's time limit
    share.rewrite(compute_percent=None)
    assert program.receive() == [SUCCESS] * 8


def test_a_forked_worker_is_capped(new_share):
    parent = new_share(1024, compute_percent=5).puppet(start=False)
    parent("Nvml(); cuda.get('cuDriverGetVersion')")
    parent("child = os.fork() or os._exit(round(Load(cuda.start()).run('short', 1)))")
    assert parent("os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])") in range(1, 15)


def test_a_capture_survives_the_cap_and_is_not_charged(new_share):
    """Timings are still pending in the stream while it captures 1,000 s of work, in the strictest mode."""
    program = start_load(new_share(1024, compute_percent=10))
    program("[launch() for _ in range(5)]")
    assert program("code_of(load.graph_of, [lambda: time.sleep(0.2), *[launch] * 100_000])") == SUCCESS
    assert program("code_of(launch), code_of(cuda.cuCtxSynchronize)") == [SUCCESS, SUCCESS]


def test_a_context_may_end_with_timings_pending(new_share):
    program = start_load(new_share(1024, compute_percent=50))
    for _ in range(3):
        program("launch(); cuda.cuDevicePrimaryCtxReset_v2(0); launch = Load(cuda.start()).launcher(10**7)")
    assert program("code_of(launch), code_of(cuda.cuCtxSynchronize)") == [SUCCESS, SUCCESS]


def test_a_bad_launch_gets_the_drivers_own_error(new_share, outsider):
    bad = "code_of(cuda.start().cuLaunchKernel, Load(cuda).kernel, 0, 0, 0, 1, 1, 1, 0, 0, None, None)"
    assert new_share(1024, compute_percent=10).puppet()(bad) == outsider(bad) != SUCCESS


def roughen_nvml(share, machine, folder, roughness):
    name = f"libnvidia-ml.so.{machine.driver_version}"
    settings = [f'-DBEHIND="{machine.library_dir / name}"', f"-DROUGHNESS={roughness}"]
    source = [f"-I{ROOT / 'native/include'}", ROOT / "benchmarks/shim_rough_nvml.c"]
    subprocess.run(["cc", "-shared", "-fPIC", *settings, *source, "-ldl", "-o", folder / name], check=True)
    share.limits = msgspec.structs.replace(share.limits, driver_dirs=(str(folder), *share.limits.driver_dirs))
    share.rewrite()


@pytest.mark.parametrize("roughness", [None, "ONE_PID", "SILENT"])
def test_a_neighbours_time_slices_are_not_charged(new_share, machine, tmp_path, roughness):
    """By event timings alone, this share would get about 15."""
    share = new_share(1024, compute_percent=30)
    if roughness:
        roughen_nvml(share, machine, tmp_path, roughness)
    neighbour, program = start_load(new_share(1024)), start_load(share)
    neighbour.send("load.run('long', 5)")
    assert 22 < program("load.run('long', 3, warm_up_s=1)") < 38


def test_a_process_whose_probes_do_not_show_is_found_by_its_pid(new_share, machine, tmp_path):
    exact, coarse = new_share(2048), new_share(2048)
    roughen_nvml(coarse, machine, tmp_path, "COARSE")
    assert 0 <= coarse.puppet().free_mib() - exact.puppet().free_mib() < 32


@pytest.mark.parametrize("lend", [False, True])
def test_idle_compute_is_lent_only_when_allowed_and_is_taken_back(new_share, lend):
    borrower, owner = start_load(new_share(1024, 10, lend=lend)), start_load(new_share(1024, 90))
    assert (borrower("load.run('long', 1, warm_up_s=0.8)") > 30) == lend
    if lend:
        owner.send("load.run('long', 4)")
        assert borrower("load.run('long', 2, warm_up_s=1.5)") < 25


def test_without_nvml_the_cap_and_the_contexts_cost_still_hold(share, machine, tmp_path):
    libcuda = f"libcuda.so.{machine.driver_version}"
    (tmp_path / libcuda).symlink_to(machine.library_dir / libcuda)
    share.limits = msgspec.structs.replace(share.limits, driver_dirs=(str(tmp_path),), lend_compute=True)
    share.rewrite(compute_percent=5)
    program = start_load(share)
    assert count(program) <= 12
    assert program.free_mib() <= 2048 - 128
    assert program.errors == ""


def test_host_time_in_a_first_launch_is_not_gpu_time(new_share):
    """A real first launch loads or compiles code. This one is slow because the host interprets it."""
    program = new_share(1024, compute_percent=1).puppet()
    program("load = Load(cuda, ptx=COUNTED_PTX.replace(b'%clock64', b'0'))")
    program("slow, quick = load.launcher(10**7), load.launcher(1)")
    program(
        "def seconds(*calls): start = time.time(); [call() for call in calls]; return time.time() - start"
    )
    host_s = program("seconds(slow, cuda.cuCtxSynchronize)")
    assert program("seconds(*[quick] * 5)") < 10 * host_s  # charged, it would be 100 times


def test_launches_of_ever_new_shapes_are_capped(new_share):
    program = start_load(new_share(1024, compute_percent=5))
    program("ns = c_uint64(10**7); arguments = (c_void_p * 1)(addressof(ns)); sizes = itertools.count()")
    program("launch = lambda: cuda.cuLaunchKernel(load.kernel, *[1] * 6, next(sizes), 0, arguments, None)")
    assert count(program) <= 12


def test_one_launch_far_over_its_estimate_is_charged_once(new_share):
    program = start_load(new_share(1024, compute_percent=50))
    program("for _ in range(5): load.launcher(10**6)(); cuda.cuCtxSynchronize()")
    program("time.sleep(0.3); start = time.time(); load.launcher(15 * 10**8)(); cuda.cuCtxSynchronize()")
    program("time.sleep(0.3); launch()")
    assert 2.5 < program("time.time() - start") < 8  # 3 s at this cap


def test_ranks_that_wait_for_each_other_are_not_charged_for_it(new_share):
    """Each step ends in a collective: a kernel that lasts until the later rank has been let through."""
    program = new_share({0: 1024, 1: 1024}, compute_percent=30).puppet()
    program("import collective")
    assert 0.02 < program("collective.run_steps(cuda, 20)") < 1  # if charged, each wait is twice the last
