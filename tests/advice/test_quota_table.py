import msgspec
import pytest
from rich.console import Console

from gpupool.advice.quota_table import read_quotas, show_quotas
from gpupool.errors import GpupoolError
from tests.advice.pool import Pool


def pool_with_quotas():
    pool = Pool()
    status = {"used": {"cards": 3, "memory": "46080Mi", "compute": 300}, "pendingPods": 2}
    pool.add(
        "GpuQuota", "gpus", "vision", spec={"guarantee": {"cards": 2}, "ceiling": {"cards": 4}}, status=status
    )
    pool.add(
        "GpuQuota", "big", "speech", spec={"model": "A100", "guarantee": {"memory": "80Gi"}}, status=status
    )
    pool.add("GpuQuota", "new", "speech", spec={"ceiling": {"compute": 100}})
    return pool


async def shown(width):
    console = Console(width=width)
    with console.capture() as captured:
        show_quotas(console, (await read_quotas(pool_with_quotas(), None)).quotas, with_namespace=True)
    return [" ".join(line.split()) for line in captured.get().splitlines()]


async def test_a_narrow_terminal_cuts_no_name_and_no_figure():
    assert (await shown(60))[:4] == [
        "vision/gpus, pending: 2",
        "cards: used 3, guarantee 2, ceiling 4, borrowed 1",
        "speech/big (A100), pending: 2",
        "memory: used 45 GiB, guarantee 80 GiB, lendable 35 GiB",
    ]


async def test_the_table():
    assert await shown(200) == [
        "QUOTA USED GUARANTEE CEILING BORROWED LENDABLE PENDING",
        "vision/gpus cards 3 2 4 1 - 2",
        "speech/big (A100) memory 45 GiB 80 GiB - - 35 GiB 2",
        "speech/new compute unknown - 100% unknown unknown unknown",
    ]


async def test_a_missing_status_is_null():
    report = msgspec.to_builtins(await read_quotas(pool_with_quotas(), "speech"))
    new = report["quotas"][1]
    assert (new["used"], new["borrowed"], new["lendable"], new["pending_pods"]) == (None,) * 4
    assert "has not written" in new["message"]
    assert (report["current"], report["notes"]) == (True, [])


async def test_it_says_when_the_figures_may_be_old():
    pool = pool_with_quotas()
    pool.lease("gpupool-scheduler", age_s=300)
    report = await read_quotas(pool, "vision")
    assert (report.current, "may be old" in report.notes[0]) == (False, True)
    pool.forbidden.add("leases")
    assert (await read_quotas(pool, "vision")).current is None
    pool.forbidden.add("gpuquotas")
    with pytest.raises(GpupoolError, match="with -n"):
        await read_quotas(pool, None)
