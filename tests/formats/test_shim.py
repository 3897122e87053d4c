"""Today's shim and agent, each against what the other side wrote in each release."""

import fcntl
import gzip
import json
import re
import struct

import msgspec

from gpupool.agent.elastic.protocol import GO, Phase, Report, park_order
from gpupool.model.grant import CardShare
from gpupool.shim import Elastic, Limits, read_counters
from gpupool.shim.counters import _hash
from gpupool.shim.limits import encode_limits
from gpupool.shim.tenant import SOCKET_IN_CONTAINER, preload_list
from tests.formats.kept import each_release, lost
from tests.shim.conftest import machine, new_share, share  # noqa: F401
from tests.shim.harness import OUT_OF_MEMORY, SUCCESS
from tests.shim.test_turns import Line, elastic  # noqa: F401

UUID = re.compile(r"GPU-[0-9a-f-]{36}")
# The sample's one process holds 512 MiB and a context, as today's will.
HELD_MIB, CONTEXT_MIB = 768, 256


def folder_of(release, pod):
    (record,) = (
        each for each in release.glob("node/tenants/*/*/tenant.json") if f'"pod":"{pod}"' in each.read_text()
    )
    return record.parent


def install_limits(sample, tenant):
    """As they are, but for where this machine has its card, its driver and its agent."""
    text = UUID.sub(tenant.limits.cards[0].uuid, (sample / "limits/limits").read_text())
    text = re.sub(r"(?m)^(driver-dir) .*", rf"\1 {tenant.limits.driver_dirs[0]}", text)
    text = re.sub(r"(?m)^(driver-version) .*", rf"\1 {tenant.limits.driver_version}", text)
    if tenant.limits.elastic:
        text = text.replace(SOCKET_IN_CONTAINER, tenant.limits.elastic.agent_address)
    (tenant.folder / "limits/limits").unlink()
    (tenant.folder / "limits/limits").write_text(text)


@each_release
def test_the_agent_writes_every_line_that_a_running_shim_reads(release):
    for pod, percent, turns in (("share", 40, None), ("elastic", None, Elastic(300, SOCKET_IN_CONTAINER))):
        text = (folder_of(release, pod) / "limits/limits").read_text()
        uuid, *figures = re.search(r"card (\S+) (\d+) (\d+)", text).groups()
        card = CardShare(uuid=uuid, memory_mib=2048, compute_percent=percent or int(figures[1]))
        version, dirs = re.search(r"driver-version (.*)", text)[1], re.findall(r"driver-dir (.*)", text)
        lends = "lend-compute 1" in text
        today = encode_limits(Limits((card,), version, tuple(dirs), lends, turns)).decode().splitlines()
        assert [line for line in today if line in text.splitlines()] == text.splitlines()
        assert (folder_of(release, pod) / "ld.so.preload").read_bytes() == preload_list()


@each_release
def test_the_shim_and_the_agent_read_the_limits_and_the_ledger(release, new_share):  # noqa: F811
    sample, tenant = folder_of(release, "share"), new_share(1)
    then, now = UUID.search((sample / "limits/limits").read_text())[0], tenant.limits.cards[0].uuid
    install_limits(sample, tenant)
    content = gzip.decompress((sample / "usage/ledger.gz").read_bytes())
    with (tenant.folder / "usage/ledger").open("r+b", buffering=0) as ledger:
        ledger.write(content.replace(*(struct.pack("=Q", _hash(uuid)) for uuid in (then, now))))
        refusals = read_counters(tenant.folder, now).refused_allocations
        fcntl.lockf(ledger, fcntl.LOCK_EX, 1)  # the first row's process still lives
        program = tenant.puppet()
        free_mib, total_mib = program("cuda.memory_mib()")
        assert (total_mib, 0 <= 2048 - HELD_MIB - CONTEXT_MIB - free_mib <= 64) == (2048, True)
        assert program("alloc(1200)") == OUT_OF_MEMORY
    assert program("alloc(1200)") == SUCCESS
    assert read_counters(tenant.folder, now).refused_allocations == refusals + 1 > 1


@each_release
def test_each_side_of_the_turns_protocol_understands_the_other(release, elastic):  # noqa: F811
    packets = [line.split(" ", 1) for line in (release / "turns-packets.txt").read_text().splitlines()]
    reports = [json.loads(text) for sender, text in packets if sender == "shim"]
    go, park, _, park_now = orders = [text for sender, text in packets if sender == "agent"]
    for report in reports:
        assert lost(report, msgspec.to_builtins(msgspec.convert(report, Report))) == []
    assert {report["phase"] for report in reports} >= {Phase.OFF, Phase.HOLDING, Phase.PARKED}
    today = GO, park_order(9999, even_if_busy=False), GO, park_order(9999, even_if_busy=True)
    assert [each.decode() for each in today] == orders

    tenant = elastic(memory_mib=1)
    install_limits(folder_of(release, "elastic"), tenant)
    program = tenant.puppet(start=False)
    program.send("cuda.start() and None")
    line = Line(tenant)
    line.until(asks=True)
    line.order(go)
    program.receive()
    assert line.park(park_now)
    program.send("cuda.memory_mib()[1], alloc(1)")
    line.until(asks=True)
    line.order(go)
    assert program.receive() == [2048, SUCCESS]
    while not line.until(phase="holding").rested_ms:
        line.report = line.next()
    assert line.park(park)
