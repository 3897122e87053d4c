"""Instances on the simulated NVML: listing, labels, health, metrics and delivery."""

import asyncio
import os
import re
from types import SimpleNamespace

import pytest

from gpupool.agent.accounting.census import Holder
from gpupool.agent.containers.tenants import TenantStore
from gpupool.agent.devices.delivery import DriverDelivery, choose_method
from gpupool.agent.hardware import mig_calls
from gpupool.agent.hardware.driver_files import find_driver
from gpupool.agent.hardware.mig_labels import mig_labels
from gpupool.agent.mig.manager import MigManager, strategy_of
from gpupool.agent.reporting.metrics import Exporter
from gpupool.agent.settings import AgentSettings, Delivery
from gpupool.kube.objects import Metadata, Object
from gpupool.model.card import MigStrategy
from gpupool.simulated_driver import SimulatedMachine, inject_fault
from tests.agent.mig_bench import Bench, play
from tests.agent.nodes import UID, tenant
from tests.agent.test_exporter import look_at
from tests.simulated_driver.gpu import start
from tests.simulated_driver.programs import run
from tests.support.builders import container_grant


async def machine_under(folder, strategy):
    machine = Bench(folder, strategy).machine
    await machine.refresh()
    return machine


def cards_of(machine):
    return [machine.card(uuid) for uuid in machine.facts]


def labels_of(machine):
    return {key.removeprefix("nvidia.com/"): value for key, value in mig_labels(machine.inventory).items()}


async def strategies(folder):
    machine = await machine_under(folder, MigStrategy.MIXED)
    *instances, plain = cards_of(machine)
    assert [(card.mig.resource, card.memory_mib, card.healthy) for card in instances] == [
        ("nvidia.com/mig-3g.40gb", 40448, True),
        ("nvidia.com/mig-1g.10gb.me", 9984, True),
    ]
    assert plain.healthy
    wanted = {
        "mig.strategy": "mixed",
        "mig-3g.40gb.count": "1",
        "mig-3g.40gb.multiprocessors": "60",
        "mig-1g.10gb.me.engines.ofa": "1",
        "mig-1g.10gb.me.product": "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb.me",
    }
    assert wanted.items() <= labels_of(machine).items()

    machine.strategy = MigStrategy.SINGLE
    await machine.refresh()
    assert [card.healthy for card in cards_of(machine)] == [False, False, True]
    wanted = {"gpu.product": "NVIDIA-H100-80GB-HBM3-MIG-INVALID", "gpu.count": "0", "gpu.memory": "0"}
    assert wanted.items() <= labels_of(machine).items()

    machine.strategy = None
    await machine.refresh()
    assert [(bool(card.mig), card.healthy) for card in cards_of(machine)] == [(False, False), (False, True)]
    assert not labels_of(machine)


async def health(folder):
    machine = await machine_under(folder, MigStrategy.MIXED)
    machine.driver.wait_for_xid(list(machine.card_readings), 1)
    watching = asyncio.create_task(machine.watch_xids())

    async def healthy_after(fault):
        before = dict(machine.last_xids)
        inject_fault(folder, 0, fault)
        async with asyncio.timeout(30):
            while machine.last_xids == before:  # noqa: ASYNC110, it offers no event
                await asyncio.sleep(0.01)
        await machine.refresh()
        return [card.healthy for card in cards_of(machine)]

    assert await healthy_after("xid:43@1") == [True, True, True]
    assert await healthy_after("xid:95@1") == [False, True, True]
    assert await healthy_after("xid:119") == [False, False, True]
    assert await healthy_after("lost") == [False, False, True]
    watching.cancel()


async def changes_by_hand_are_seen(folder):
    machine = await machine_under(folder, MigStrategy.MIXED)
    mig_calls.destroy_instances(next(iter(machine.inventory.cards)))
    await machine.refresh()
    assert cards_of(machine)[0].unhealthy_reason.startswith("MIG is on, with no instances")


async def metrics(folder):
    start()
    machine = await machine_under(folder, MigStrategy.MIXED)
    own, other, _ = machine.facts
    assert [machine.readings[uuid].memory_by_pid for uuid in (own, other)] == [{os.getpid(): 520}, {}]
    holders = {own: [Holder(os.getpid(), 520, UID, (UID, "main"))], other: []}
    tenants = [tenant(container_grant(own, 40448, 100, whole=True))]
    exporter = Exporter("node", machine, TenantStore(folder))
    exporter.sense()
    exporter.observe(look_at(cards_of(machine)[:2], machine.readings, holders, tenants))
    text, parent = exporter.text(), machine.facts[own].card_uuid
    assert re.search(
        rf'FB_USED.*UUID="{parent}".*GPU_I_PROFILE="3g.40gb",GPU_I_ID="1".*pod="p"}} 520\n', text
    )
    assert re.search(r'GPU_TEMP\{.*GPU_I_ID="11"', text)
    assert re.search(
        rf'mig_info.*"{own}".*resource="nvidia.com/mig-3g.40gb",card_uuid="{parent}"}} 1\n', text
    )
    assert re.search(r"gpupool_container_card_ratio\{.*\} 0\.49", text)
    assert "_UTIL" not in text
    assert "compute_used_ratio" not in text


async def compute_instances_share_their_dcgm_series(folder):
    config = [{"devices": [0], "mig-enabled": True, "mig-devices": {"1c.3g.40gb": 3}}]
    bench = Bench(folder, configs={"thirds": config})
    assert await bench.ask("thirds") == "success"
    machine, cards = bench.machine, cards_of(bench.machine)[:3]
    exporter = Exporter("node", machine, TenantStore(folder))
    exporter.sense()
    exporter.observe(look_at(cards, machine.readings, {card.uuid: [] for card in cards}, []))
    assert len({card.name for card in cards}) == exporter.text().count("gpupool_card_healthy{") == 3
    assert exporter.text().count("DCGM_FI_DEV_FB_USED{") == 1


async def delivery(folder):
    machine, files = await machine_under(folder, MigStrategy.MIXED), find_driver(folder)
    version, own = machine.driver.version, next(iter(machine.facts.values()))
    nodes = {"/dev/nvidia1", "/dev/nvidia-caps/nvidia-cap147", "/dev/nvidia-caps/nvidia-cap148"}
    edits = {
        each: DriverDelivery(files, version, Delivery(each)).edits([own])
        for each in ("cdi", "runtime", "agent")
    }
    for each in edits.values():
        assert set(each.device_nodes) == nodes | {
            "/dev/nvidiactl",
            "/dev/nvidia-uvm",
            "/dev/nvidia-uvm-tools",
        }
    assert edits["cdi"].cdi_devices == [f"nvidia.com/gpu={own.uuid}"]
    assert edits["runtime"].variables["NVIDIA_VISIBLE_DEVICES"] == own.uuid

    bench = Bench(folder)
    for config in ("all-7g.80gb", "all-disabled"):  # the CDI spec names neither
        await bench.ask(config)
        listed = list(bench.machine.facts.values())
        assert choose_method(Delivery.CDI, files, listed, "containerd://2.1.0") is Delivery.CDI
        after = DriverDelivery(files, version, Delivery.CDI).edits(listed[:1])
        assert after.mounts
        assert not after.cdi_devices


async def nvidias_manager_is_left_to_it(folder):
    machine, reasons = await machine_under(folder, MigStrategy.MIXED), []
    events = SimpleNamespace(record=lambda _kind, _node, reason, *_, **__: reasons.append(reason))

    async def state_with(labels, apps=(), serving=True):
        node = Object(Metadata(name="node", labels={"nvidia.com/mig.config": "all-disabled"} | labels))
        pods = SimpleNamespace(all={app: Object(Metadata(labels={"app": app})) for app in apps})
        custody, vacancy = SimpleNamespace(serving=serving), SimpleNamespace(keep_only=len)
        manager = MigManager(AgentSettings(), None, node, machine, pods, custody, vacancy, events, list)
        manager._watch.synced.set()
        await manager.start()
        return list(manager.state_labels().values())

    assert await state_with({"nvidia.com/gpu.deploy.mig-manager": "true"}) == []
    assert await state_with({}, ["nvidia-mig-manager"]) == []
    assert await state_with({}, serving=False) == []
    assert await state_with({"nvidia.com/gpu.deploy.mig-manager": "false"}) == ["pending"]
    assert reasons == ["MigLeftToOperator"] * 2


@pytest.mark.parametrize(
    "scene",
    [
        strategies,
        health,
        changes_by_hand_are_seen,
        metrics,
        compute_instances_share_their_dcgm_series,
        delivery,
        nvidias_manager_is_left_to_it,
    ],
)
def test_instances(tmp_path, scene):
    with SimulatedMachine(tmp_path, "H100:3g.40gb/1g.10gb+me,T4") as machine:
        run(play, scene, tmp_path, environment=machine.environment)


@pytest.mark.parametrize(
    ("labels", "strategy"),
    [
        ({}, "single"),
        ({"nvidia.com/mig.strategy": "mixed"}, "mixed"),
        ({"nvidia.com/mig.strategy": "mixed", "gpupool.io/mig-strategy": "none"}, None),
    ],
)
def test_a_node_that_gpupool_has_not_labelled_keeps_the_other_stacks_strategy(labels, strategy):
    assert strategy_of(Object(Metadata(labels=labels))) == strategy
