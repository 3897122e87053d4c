"""The exporter over the simulated NVML, with real processes on the card."""

import asyncio
import os
import time
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpupool.agent.accounting.causes import Stranger
from gpupool.agent.accounting.census import Holder
from gpupool.agent.accounting.usage import Look, card_usages
from gpupool.agent.containers.tenants import TenantStore
from gpupool.agent.hardware.machine import Machine
from gpupool.agent.hardware.nvml import Driver, Reading
from gpupool.agent.hardware.sensors import Sensors
from gpupool.agent.reporting.dcgm_series import FAMILIES
from gpupool.agent.reporting.metrics import Exporter
from gpupool.agent.reporting.publisher import STALE_S
from gpupool.agent.settings import HealthSettings
from gpupool.model.card import Cause
from gpupool.model.enforcement import Layer, TenantState
from gpupool.model.grant import Grant
from gpupool.model.request import Role
from gpupool.scheduling.booking import footprint
from gpupool.simulated_driver import SimulatedMachine, inject_fault
from tests.agent.nodes import UID, local_pod, tenant
from tests.shim.harness import Puppet
from tests.simulated_driver.programs import run
from tests.support.builders import Clock, cards, container_grant, request, share
from tests.support.prometheus import promtool

HOSTILE = 'a"} 1\nb{\\'
MIB = 2**20


def look_at(card_list, readings, holders, tenants, pod=None):
    return Look(
        cards=card_list,
        readings=readings,
        holders=holders,
        pods={UID: pod or local_pod(asks=request(share(2048, dialect="hami")))},
        tenants=tenants,
        states=[TenantState(pod_uid=UID, container=each.key[1], layer=Layer.SHIM) for each in tenants],
        booked=footprint(each.grant for each in tenants),
    )


def scrape(folder, pids):
    """Card 0 has a share, an idle share and a stranger; card 1 is held whole."""
    machine = Machine(Driver(), folder, HealthSettings())
    asyncio.run(machine.refresh())
    shared, whole = list(machine.facts)[:2]
    tenants = [
        tenant(container_grant(shared, 2048, 30)),
        tenant(container_grant(shared, 1024, name="side")),
        tenant(container_grant(whole, 81090, 100, name="big", whole=True)),
    ]
    mib = machine.readings[shared].memory_by_pid
    own = Holder(pids[0], mib[pids[0]], UID, (UID, "main"))
    strange = Holder(pids[1], mib[pids[1]], stranger=Stranger(Cause.HOST_PROCESS, HOSTILE))
    exporter = Exporter("node", machine, TenantStore(folder))
    exporter.sense()
    holders = {shared: [own, strange], whole: []}
    exporter.observe(look_at([machine.card(uuid) for uuid in holders], machine.readings, holders, tenants))
    return exporter.text()


def scrape_lost(folder):
    machine = Machine(Driver(), folder, HealthSettings())
    asyncio.run(machine.refresh())
    inject_fault(folder, 0, "lost")
    asyncio.run(machine.refresh())
    (uuid,) = machine.facts
    exporter = Exporter("node", machine, TenantStore(folder))
    exporter.sense()
    exporter.observe(
        look_at([machine.card(uuid)], machine.readings, {uuid: []}, [tenant(container_grant(uuid, 2048))])
    )
    return exporter.text()


def samples(text):
    """Each sample's labels, with its value and its name as the text has it."""
    untyped = "\n".join(line for line in text.splitlines() if not line.startswith("#"))
    return [
        {"name": each.name, "value": each.value, **each.labels}
        for family in text_string_to_metric_families(untyped)
        for each in family.samples
    ]


def values(text, name, **labels):
    return [each["value"] for each in samples(text) if each.items() >= (labels | {"name": name}).items()]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    with SimulatedMachine(folder, "1xT4,1xH100") as machine:
        programs = [Puppet(os.environ | machine.environment, folder / name) for name in "ab"]
        try:
            for program, mib, busy_ns in zip(programs, (1000, 500), (60 * 10**9, 10**8), strict=True):
                program(
                    f"load = Load(cuda.start()); alloc({mib}); load.launcher({busy_ns}, 'cuLaunchKernel')()"
                )
            time.sleep(0.6)  # several of NVML's samples
            return run(
                scrape, folder, [each.process.pid for each in programs], environment=machine.environment
            )
        finally:
            for program in programs:
                program.kill()


def test_a_cards_tenants_add_up_to_its_figure(text):
    assert values(text, "gpupool_container_memory_used_bytes", container="side") == [0]
    assert values(text, "gpupool_container_memory_used_bytes", container="main")[0] > 1000 * MIB
    assert values(text, "gpupool_card_memory_unattributed_bytes") == [0, 0]
    for figure in ("memory_used_bytes", "compute_used_ratio"):
        parts = values(text, f"gpupool_container_{figure}", gpu="0") + values(
            text, f"gpupool_unaccounted_{figure}"
        )
        assert len(parts) == 3
        assert [pytest.approx(sum(parts))] == values(text, f"gpupool_card_{figure}", gpu="0") != [0]
    assert values(text, "DCGM_FI_DEV_FB_USED")[0] * MIB == values(text, "gpupool_card_memory_used_bytes")[0]


def test_grants_and_modes(text):
    assert values(text, "gpupool_card_mode", mode="shared") == [1, 0]
    assert values(text, "gpupool_card_memory_granted_bytes") == [3072 * MIB, 81090 * MIB]
    assert values(text, "gpupool_container_compute_granted_ratio") == [0.3, 1]
    assert values(text, "gpupool_container_card_ratio") == [0.3, 1024 / 14972, 1]
    assert values(text, "gpupool_container_info", container="main", dialect="hami", workload="Pod/p") == [1]


def test_dcgm_series_have_its_labels_and_only_a_whole_card_names_a_pod(text):
    first, second = (each for each in samples(text) if each["name"] == "DCGM_FI_DEV_FB_RESERVED")
    assert first | {"UUID": ""} == {
        "name": "DCGM_FI_DEV_FB_RESERVED",
        "value": 388,
        "gpu": "0",
        "UUID": "",
        "device": "nvidia1",
        "pci_bus_id": "00000000:17:00.0",
        "modelName": "Tesla T4",
        "Hostname": "node",
        "hostname": "node",
        "DCGM_FI_DRIVER_VERSION": "595.45.04",
    }
    assert (second["namespace"], second["pod"], second["container"]) == ("team", "p", "big")
    assert values(text, "DCGM_FI_DEV_POWER_USAGE", gpu="1") == [71]
    on_t4 = {family.name for family in FAMILIES.values() if values(text, family.name, gpu="0")}
    assert all(values(text, family.name, gpu="1") for family in FAMILIES.values())
    assert on_t4.isdisjoint({"DCGM_FI_DEV_MEMORY_TEMP", "DCGM_FI_DEV_ROW_REMAP_FAILURE"})


def test_promtool_passes_the_pools_series_and_a_hostile_name_stays_text(text):
    assert len(values(text, "gpupool_unaccounted_memory_used_bytes", owner=HOSTILE)) == 1
    complaints = promtool("check", "metrics", stdin=text).stderr.splitlines()
    assert complaints, "it objects to the style of NVIDIA's names"
    assert [line for line in complaints if not line.startswith("DCGM_FI_")] == []


def test_a_lost_card_keeps_its_grants_and_has_no_measurements(tmp_path):
    with SimulatedMachine(tmp_path, "T4") as machine:
        text = run(scrape_lost, tmp_path, environment=machine.environment)
    assert values(text, "gpupool_card_healthy") == [0]
    assert values(text, "gpupool_card_unhealthy_info", reason="NVML: GPU is lost") == [1]
    assert values(text, "gpupool_container_memory_granted_bytes") == [2048 * MIB]
    assert [each for each in samples(text) if "_used_" in each["name"] or "DCGM" in each["name"]] == []


def usage_of(holders, sensors=None, tenants=None, pod=None):
    tenants = tenants or [tenant(container_grant("a-0", 100, name=name)) for name in ("main", "side")]
    readings = {"a-0": Reading(None, {}, 900, lists_processes=True)}
    look = look_at(cards("a", 16000), readings, {"a-0": holders}, tenants, pod)
    return card_usages(look, {"a-0": sensors or Sensors()}, lambda *_: None)[0]


@pytest.mark.parametrize(
    ("other", "main_mib", "side_mib", "unattributed_mib"),
    [
        (Holder(2, 200), 300, None, 600),
        (Holder(2, 200, UID), 300, None, 600),
        (Holder(2, 200, "another pod"), 300, 0, 600),
        (Holder(2, None, UID, (UID, "main")), None, 0, 900),
    ],
)
def test_memory_that_may_be_a_tenants_makes_its_figure_unknown(other, main_mib, side_mib, unattributed_mib):
    usage = usage_of([Holder(1, 300, UID, (UID, "main")), other])
    assert [each.memory_used_mib for each in usage.tenants] == [main_mib, side_mib]
    assert usage.unattributed_mib == unattributed_mib


def test_compute_is_unknown_where_nvml_does_not_split_it():
    usage = usage_of([Holder(1, 300, UID, (UID, "main"))], Sensors(busy_percent=40))
    assert [each.compute_used_percent for each in (usage, *usage.tenants)] == [40, None, 0]


def test_an_init_container_that_has_ended_is_not_listed():
    grants = (container_grant("a-0", 100, name="first", role=Role.INIT), container_grant("a-0", 100))
    asks = [{"name": "main", "resources": {"limits": {"gpupool.io/vgpu": "1"}}}]
    pod = local_pod(asks, init=["first"], granted=Grant(node="a", containers=grants))
    assert [each.container for each in usage_of([], tenants=list(map(tenant, grants)), pod=pod).tenants] == [
        "main"
    ]


def test_nothing_is_said_of_the_present_once_the_driver_hangs(tmp_path):
    clock = Clock()
    exporter = Exporter("node", SimpleNamespace(), TenantStore(tmp_path), clock)
    exporter.observe(look_at(cards("a", 16000), {"a-0": Reading(None, {})}, {"a-0": []}, []))
    assert len(exporter.usage().cards) == 1
    clock.now += STALE_S + 1
    assert (exporter.usage(), exporter.text()) == (None, "")
