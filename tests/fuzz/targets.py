"""Each target takes any bytes. It may refuse them as its parser does, and must raise nothing else."""

import base64
import json
import tempfile
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import jsonpatch
import msgspec
from aiohttp import web

from gpupool.admission import AdmissionSettings
from gpupool.agent.containers.processes import parse_cgroups
from gpupool.agent.containers.tenants import Tenant
from gpupool.agent.elastic.journal import Journal
from gpupool.agent.elastic.protocol import Report
from gpupool.agent.elastic.wishes import Wishes
from gpupool.controller.admission import webhook
from gpupool.errors import GpupoolError
from gpupool.model import stored
from gpupool.model.grant import CardShare, Grant
from gpupool.model.proposal import Proposal
from gpupool.model.quantity import parse_quantity
from gpupool.model.request import Request
from gpupool.model.usage import NodeUsage
from gpupool.remote.link import Link, Peer
from gpupool.shim import counters
from gpupool.shim.limits import MAX_MEMORY_MIB
from gpupool.tunnel.elf import Library, private_name
from tests.fuzz import samples
from tests.fuzz.samples import encode

JUDGES = [*webhook.judges(AdmissionSettings()).values(), *webhook.judges(samples.FULL).values()]
SCRATCH = tempfile.TemporaryDirectory(prefix="fuzz-")


class Target(NamedTuple):
    run: Callable[[bytes], None]
    samples: list[bytes]
    quick_runs: int


def reviews(data):
    """A patch must apply, and a refusal must say why."""
    for judge in JUDGES:
        try:
            response = json.loads(webhook.review(judge, data).body)["response"]
        except web.HTTPBadRequest:
            continue
        assert response["allowed"] or (response["status"]["message"] and "patch" not in response)
        if "patch" in response:
            operations = json.loads(base64.b64decode(response["patch"]))
            jsonpatch.apply_patch(
                json.loads(data.decode(errors="replace"))["request"]["object"], operations, in_place=True
            )


def quantities(data):
    text = data.decode(errors="replace")
    if (amount := parse_quantity(text)) is not None:
        assert amount < 0 or (amount * 1000).denominator == 1
        with suppress(ValueError):  # it has a suffix
            assert 0 <= amount - Fraction(text) < Fraction(1, 1000)


def stored_forms(data):
    for kind in (Request, Grant, Proposal, Tenant, Link, NodeUsage):
        with suppress(stored.UnreadableError):
            value = stored.decode(data, kind)
            assert stored.decode(stored.encode(value), kind) == value
    path = Path(SCRATCH.name, "turns.json")
    path.write_bytes(data)
    Journal(path).write(held := {("uid", "main"): {"card": 1}})
    assert Journal(path).held == held


def tenants_reports(data):
    try:
        report = msgspec.json.decode(data, type=Report)
    except (ValueError, RecursionError):
        return
    wishes = Wishes(CardShare(uuid="a", memory_mib=1000))
    wishes.hear(report, 0)
    if wanted := wishes.wanted:
        assert wanted.memory_mib is None or 0 < wanted.memory_mib <= MAX_MEMORY_MIB
        assert wanted.compute_percent is None or 0 < wanted.compute_percent <= 100


def tenants_files(data):
    """The end of its ledger, and the names of cgroups that it made below its own."""
    ledger = Path(SCRATCH.name, "usage/ledger")
    ledger.parent.mkdir(exist_ok=True)
    with ledger.open("wb") as file:
        file.seek(counters._OFFSET)
        file.write(data)
    if found := counters.read_counters(Path(SCRATCH.name), "a"):
        assert 0 <= found.throttled_s < 2**63
        assert 0 <= found.refused_allocations < 2**64
    origin = parse_cgroups(f"0::/kubepods/pod{'1' * 32}/{'2' * 64}/{data.decode(errors='replace')}")
    assert (origin.pod_uid, origin.container_id) == ("1" * 32, "2" * 64)


def libraries(data):
    with suppress(GpupoolError):
        library = Library("library", data)
        names = {name: private_name(name) for name in library.needed if name.startswith("lib")}
        assert len(library.renamed(names)) == len(data)


_STORED = [
    *samples.REQUESTS,
    *samples.GRANTS,
    Tenant(uid="u", namespace="n", pod="p", grant=samples.GRANTS[0].containers[0]),
    Link(peers=(Peer(node="a", uid="u", address="10.0.0.1", certificate="PEM"),)),
    {"version": 1, "held": [[["uid", "main"], {"card": 600}]]},
]
_REPORT = Report(version=1, asks=True, memory_mib=5, memory_variable="4Gi", compute_variable="50")
_LEDGER = counters._ENTRY.pack(counters._hash("a"), 3, 10**9).ljust(16 * counters._ENTRY.size, b"\0")
_CGROUP = f"\n1:cpu:/kubepods/pod{'3' * 32}/{'4' * 64}".encode()
TARGETS = {
    "reviews": Target(reviews, list(samples.reviews()), 500),
    "quantities": Target(quantities, [b"500m", b"8Gi", b"1.5e3", b"-.5", b"+1E", b"12345.6789"], 2000),
    "stored": Target(stored_forms, list(map(encode, _STORED)), 500),
    "reports": Target(tenants_reports, [encode(_REPORT)], 1000),
    "tenant-files": Target(tenants_files, [_LEDGER, _CGROUP], 300),
    "libraries": Target(libraries, [samples.shared_library()], 1000),
}
