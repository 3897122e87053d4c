"""Versioned JSON and gpupool's keys: each has a sample, and each sample is still read in full."""

import importlib
import json
import re
from functools import cache
from pathlib import Path

import msgspec

from gpupool.admission.set_aside import _SetAside
from gpupool.agent.accounting.guests import _Replicas
from gpupool.agent.containers.tenants import Tenant, TenantStore
from gpupool.agent.elastic.journal import Journal, _Entries
from gpupool.agent.hardware.health import XidHealth, _HealthFile
from gpupool.agent.settings import HealthSettings
from gpupool.bringup.acting.chart_spec import _Carried
from gpupool.bringup.state.record import HostFacts, Record
from gpupool.bringup.validation.outcome import ProbeReport
from gpupool.doctor.bundle import _Manifest
from gpupool.local import claims, protocol
from gpupool.model import stored
from gpupool.model.grant import Grant
from gpupool.model.proposal import Proposal
from gpupool.model.request import Request
from gpupool.model.usage import NodeUsage
from gpupool.remote.link import Link
from gpupool.sandbox.images.catalogue import PACKAGE
from tests.formats.kept import NEWEST, RELEASES, each_release, lost, marks

BY_ANNOTATION = {
    "gpupool.io/request": Request,
    "gpupool.io/grant": Grant,
    "gpupool.io/resizing": Proposal,
    "gpupool.io/link": Link,
    "gpupool.io/limits": _SetAside,
    "gpupool.io/bringup": Record,
    "gpupool.io/chart-values": _Carried,
}
BY_FILE_NAME = {
    "tenant.json": Tenant,
    "health.json": _HealthFile,
    "turns.json": _Entries,
    "replicas.json": _Replicas,
    "usage.json": NodeUsage,
    "host-facts.json": HostFacts,
    "probe-report.json": ProbeReport,
    "gpupool-bundle.json": _Manifest,
}
KEY = re.compile(r"""(?:\{(?:names\.)?GROUP\}|["']gpupool\.io)/([a-z][a-z-]*)""")


@cache
def sources():
    return {path: path.read_text() for path in PACKAGE.rglob("*.py")}


def records(release):
    yield from ((BY_ANNOTATION[key], text) for key, text in marks(release) if key in BY_ANNOTATION)
    yield from ((BY_FILE_NAME[path.name], path.read_text()) for path in release.rglob("*.json"))


def keys_in_the_code():
    lines = (line for text in sources().values() for line in text.splitlines())
    named = (line for line in lines if re.match(r"[A-Z_, ]*_(ANNOTATION|LABEL)\b[A-Z_, ]* = ", line))
    return {f"gpupool.io/{name}" for line in named for name in KEY.findall(line)}


def descendants(kind):
    return {found for child in kind.__subclasses__() for found in (child, *descendants(child))}


def test_every_versioned_record_has_a_sample():
    for path, text in sources().items():
        if re.search(r"^class \w+\(", text, re.MULTILINE) and re.search(r"\bStored\b|\(Grant\b", text):
            importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
    kinds = {each for each in descendants(stored.Stored) if each.__module__.startswith("gpupool.")}
    assert kinds == {kind for kind, _ in records(NEWEST)}, f"add a sample to {NEWEST}"


def test_every_annotation_and_label_has_a_sample_and_none_has_been_renamed():
    assert keys_in_the_code() - dict(marks(NEWEST)).keys() == set(), f"add a sample to {NEWEST}"
    known = {f"gpupool.io/{name}" for text in sources().values() for name in KEY.findall(text)}
    sampled = {key for release in RELEASES for key, _ in marks(release) if key.startswith("gpupool.io/")}
    assert sampled - known == set()


@each_release
def test_each_record_is_read_with_nothing_lost_even_with_a_later_releases_fields(release):
    for kind, text in records(release):
        sample = json.loads(text)
        read = stored.decode(json.dumps(sample | {"added_later": [1]}), kind)
        assert (sample["version"], lost(sample, json.loads(stored.encode(read)))) == (1, []), kind


@each_release
def test_an_agent_finds_its_predecessors_files(release):
    node = release / "node"
    tenants = TenantStore(node)
    assert {tenant.pod for tenant in tenants} == {"share", "elastic"}
    assert all((tenants.folder(tenant) / "limits/limits").is_file() for tenant in tenants)
    assert any(tenant.key in Journal(node / "turns.json").held for tenant in tenants if tenant.grant.elastic)
    health = json.loads((node / "health.json").read_text())
    (uuid,) = health["outages"]
    assert "Xid 79" in XidHealth(node / "health.json", health["boot_id"], HealthSettings(), lambda: 0).fault(
        uuid
    )


@each_release
def test_gpupool_run_understands_the_agent_and_the_bookings_of_another_release(release, monkeypatch):
    read = set()
    for line in (release / "run-messages.jsonl").read_text().splitlines():
        message = msgspec.json.decode(line, type=protocol.Question | protocol.Answer)
        assert lost(json.loads(line), json.loads(protocol.line(message))) == []
        read.add(type(message))
    assert release != NEWEST or read == set((protocol.Question | protocol.Answer).__args__)

    monkeypatch.setattr(claims, "SOCKETS", release / "run-sockets.txt")
    pool = claims.pool_name(Path("/usr/lib/libnvidia-ml.so.1"))
    ((share,),) = claims.read_claims(pool).values()
    (elastic,) = claims.read_elastic_claims(pool).values()
    assert (share.memory_mib, share.compute_percent, elastic.terms.wait_seconds) == (2048, 30, 300)
