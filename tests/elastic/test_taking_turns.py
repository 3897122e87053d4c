import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.shim.harness import OUT_OF_MEMORY
from tests.support.waiting import eventually


def limits_of(tenant):
    folder = Path(tenant("os.environ['LD_PRELOAD']").partition(":")[0]).parents[1]
    return (folder / "limits/limits").read_text()


def test_two_tenants_take_turns_by_parking(bench):
    first, second = bench.elastic("--park"), bench.elastic("--park")
    assert bench.row(first).state == "idle"
    first.fill().receive()
    second.fill().receive()
    assert bench.on_card() == {second.pid}
    bench.wait_for(first, "parked")
    assert first("data.is_intact()")
    assert bench.on_card() == {first.pid}


def test_without_parking_a_waiter_times_out_and_then_follows_a_release(bench):
    first, second = bench.elastic(), bench.elastic("--wait-seconds=1")
    first.fill().receive()
    second.send("code_of(cuda.start)")
    assert second.receive() == OUT_OF_MEMORY
    bench.wait_for(first, "idle", "cannot be parked: parking is off")
    first("cuda.cuDevicePrimaryCtxReset_v2(0)")
    eventually(lambda: second("code_of(cuda.start)") == 0)


def test_waiters_are_served_in_order_even_across_a_new_agent(bench):
    holder, late, early = (bench.elastic(memory="8Gi") for _ in range(3))
    holder.fill().receive()
    bench.wait_for(early.fill(), "waiting", "waits for 8 GiB on its card, and is next")
    bench.wait_for(late.fill(), "waiting", "with 1 ahead of it")
    bench.kill_agent()
    assert holder("data.is_intact()")
    bench.wait_for(late, "waiting", "with 1 ahead of it")
    holder.end()
    early.receive()
    bench.wait_for(late, "waiting", "is next")


def test_busy_tenants_divide_the_compute_that_reserved_ones_leave(bench):
    bench.start("--memory=1Gi", "--compute=20")
    tenants = [bench.elastic("--compute=80", memory="4Gi", idle_s=30) for _ in range(2)]
    for tenant in tenants:
        tenant.fill().receive()
    eventually(lambda: all(t("data.is_intact()") for t in tenants) and " 4096 40\n" in limits_of(tenants[0]))
    eventually(lambda: tenants[0]("data.is_intact()") and " 4096 80\n" in limits_of(tenants[0]))


def test_a_reserved_share_starts_after_a_busy_tenant_has_been_parked(bench):
    busy, _ = bench.elastic("--park", memory="6Gi", idle_s=30), bench.elastic(memory="6Gi").fill().receive()
    busy.fill().receive()
    stop = bench.site.folder / "stop"
    busy.send(f"while not os.path.exists({str(stop)!r}): assert data.is_intact()")
    reserved = bench.start("--memory=8Gi")
    assert busy.pid not in bench.on_card()
    assert reserved("cuda.start() and alloc(7900)") == 0
    bench.wait_for(busy, "waiting")
    stop.touch()
    reserved.end()
    busy.receive()
    assert busy("data.is_intact()")


def test_a_tenant_that_cannot_make_way_is_ended_and_told_why(bench):
    older, newer = (bench.elastic("--park", memory="6Gi") for _ in range(2))
    for tenant in (older, newer):
        tenant("managed(cuda.start(), MIB) and None")
    bench.wait_for(older, "idle", "it holds managed memory")
    newer("cuda.memory_mib()")
    bench.start("--memory=8Gi")
    assert older.process.wait(60) == 128 + 15
    assert "holds memory of a reserved share, and cannot be parked: it holds managed memory" in older.errors
    assert bench.on_card() == {newer.pid}


def test_every_process_of_a_tenant_is_parked_and_each_wakes_by_itself(bench):
    family, other = bench.elastic("--park"), bench.elastic()
    family.fill().receive()
    family("import subprocess, sys; pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)")
    family("child = subprocess.Popen([sys.executable, '-S', *sys.argv], **pipes)")
    family("def tell(line): print(line, file=child.stdin, flush=True); return child.stdout.readline()")
    family(f"tell({json.dumps('cuda.start() and None')!r})")
    assert len(bench.on_card()) == 2
    other.fill().receive()
    assert bench.on_card() == {other.pid}
    other.end()
    assert family("data.is_intact()")
    assert bench.on_card() == {family.pid}
    assert family(f"tell({json.dumps('alloc(1)')!r})") == "0\n"


def test_a_program_that_goes_round_the_shim_counts_as_holding(bench):
    sly, honest = bench.elastic("--park"), bench.elastic()
    driver = bench.machine.library_dir / f"libcuda.so.{bench.machine.driver_version}"
    sly(f"Cuda({str(driver)!r}).start() and None")
    bench.wait_for(sly, "active", "goes round the shim")
    bench.wait_for(honest.fill(), "waiting")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--park"], "Add --elastic"),
        (["--elastic", "--wait-seconds=0"], "is not in the range"),
        (["--elastic", "--idle-seconds=nan"], "nan is not"),
    ],
)
def test_wrong_use_is_explained(options, complaint):
    command = [sys.executable, "-m", "gpupool", "run", *options, "--", "true"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, complaint in done.stderr) == (2, True)
