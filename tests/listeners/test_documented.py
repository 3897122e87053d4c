from pathlib import Path

import pytest

from gpupool.listeners import bounds
from gpupool.model.sizes import MIB

PAGE = (Path(__file__).parents[2] / "SECURITY.md").read_text()
ROWS = {
    "Webhook": bounds.WEBHOOK,
    "Extender": bounds.EXTENDER,
    "API and": bounds.PORTAL,
    "Metrics": bounds.METRICS,
}


@pytest.mark.parametrize(("start", "limits"), ROWS.items(), ids=ROWS)
def test_the_security_page_gives_the_bounds_in_force(start, limits):
    (row,) = [line for line in PAGE.splitlines() if line.startswith(f"| {start}")]
    size = limits.body_bytes
    body = f"{size // MIB} MiB" if size >= MIB else f"{size // 1024} KiB" if size else "None"
    if limits.cpu_share is None:
        rate = "No limit"
    elif limits.handlers_wait:
        rate = f"{limits.cpu_share / limits.least_cpu_s:.0f} requests"
    else:
        rate = f"{limits.cpu_share:.0%}"
    assert f"| {body} | {limits.connections:,} | {limits.buffered_bytes // MIB} MiB | {rate}" in row
