"""Each scene is a coroutine that runs in a program of its own, on its own simulated machine."""

import pynvml
import pytest

from gpupool.agent.hardware import mig_calls
from gpupool.model.card import MigStrategy
from gpupool.simulated_driver import OLD_DRIVER_VERSION, SimulatedMachine, inject_fault
from tests.agent.mig_bench import Bench, play
from tests.simulated_driver.programs import Program, run
from tests.simulated_driver.test_mig import seen_by_cuda

SEVEN = ["1g.10gb"] * 7


def entry(devices, **fields):
    return [{"devices": "all", "mig-enabled": True, "mig-devices": devices, **fields}]


async def built_in_configs(folder):
    bench = Bench(folder)
    assert await bench.ask(None) is None
    assert not bench.profiles()
    assert await bench.ask("all-balanced") == "success"
    assert bench.profiles(0) == ["1g.10gb", "1g.10gb", "2g.20gb", "3g.40gb"]
    assert bench.profiles(1) == ["1g.6gb", "1g.6gb", "2g.12gb"]
    assert await bench.ask("all-1g.10gb.me") == "success"
    assert (bench.profiles(0), len(bench.profiles(1))) == (["1g.10gb+me"], 3)
    assert await bench.ask("all-enabled") == "success"
    assert [bench.machine.card(uuid).healthy for uuid in bench.machine.facts] == [False, False, True]
    assert await bench.ask("all-disabled") == "success"
    assert all(bench.machine.card(uuid).healthy for uuid in bench.machine.facts)


async def named_configs(folder):
    devices = {"3g.40gb": 1, "1c.4g.40gb": 2, "2c.4g.40gb": 1}
    config = [{"devices": "all", "mig-enabled": False}]
    config += entry(devices, **{"device-filter": ["0x233010DE"]})
    bench = Bench(folder, configs={"mine": config})
    assert await bench.ask("mine") == "success"
    assert (bench.profiles(0), bench.profiles(1)) == (
        ["1c.4g.40gb", "1c.4g.40gb", "2c.4g.40gb", "3g.40gb"],
        [],
    )


async def bad_configs(folder):
    configs = {
        "big": entry({"3g.40gb": 2, "1g.10gb": 1}),
        "media": entry({"1g.10gb+me": 2}),
        "odd": entry({"1g.5gb": 1}),
        "typo": entry({"1g10gb": 1}),
        "filter": entry({}, **{"device-filter": "H100"}),
    }
    causes = {
        "big": "1 x 1g.10gb, 2 x 3g.40gb do not fit",
        "media": "do not fit",
        "odd": "it has no profile 1g.5gb. It has 1g.10gb",
        "typo": "Correct agent.migConfigs.typo",
        "filter": "device-filter takes PCI IDs",
        "all-1g.5gb": "applies to none of the node's cards",
        "nonsense": "there is no such config",
    }
    bench = Bench(folder, configs=configs)
    for name, cause in causes.items():
        bench.events.clear()
        assert await bench.ask(name) == "failed"
        (event,) = bench.events
        assert cause in event
        assert (bench.profiles(), bench.reshaper.closed) == (SEVEN, frozenset())


async def a_card_that_has_the_shape_is_left_alone(folder):
    bench = Bench(folder)
    await bench.machine.refresh()
    bench.bound = [bench.pod_on_first()]
    assert await bench.ask("all-1g.10gb") == "success"
    assert bench.profiles(1) == SEVEN
    assert [event.rpartition(": ")[2] for event in bench.events] == ["card 1 is reshaped."]


async def pods_without_a_process_hold_their_card(folder):
    bench = Bench(folder)
    bench.publishes = False
    assert await bench.ask("all-7g.80gb") == "pending"
    assert not bench.profiles(1)
    bench.publishes = True
    await bench.ask("all-7g.80gb", steps=1)
    bench.bound = [bench.pod_on_first()]  # its Binding was under way
    assert await bench.ask("all-7g.80gb") == "pending"
    assert (bench.profiles(0), bench.profiles(1)) == (SEVEN, ["7g.80gb"])
    assert "card 0 waits for team/tenant" in bench.events[0]
    bench.bound, bench.on_kubelet = [], bench.bound  # deleted by force
    assert await bench.ask("all-7g.80gb") == "pending"
    assert await bench.ask(None) is None
    assert (bench.profiles(), bench.reshaper.closed) == (SEVEN, frozenset())
    bench.on_kubelet = []
    assert await bench.ask("all-7g.80gb") == "success"


async def under_single_all_cards_change_together(folder):
    bench = Bench(folder, MigStrategy.SINGLE)
    await bench.machine.refresh()
    bench.bound = [bench.pod_on_first()]
    assert await bench.ask("all-7g.80gb") == "pending"
    assert (bench.profiles(1), len(bench.reshaper.closed)) == ([], 2)


async def half_done_work_is_finished(folder):
    bench = Bench(folder)
    await bench.machine.refresh()
    (uuid,) = bench.machine.inventory.cards
    mig_calls.set_mode(uuid, True)
    pynvml.nvmlDeviceCreateGpuInstance(
        pynvml.nvmlDeviceGetHandleByUUID(uuid), 0
    )  # 7g, and no compute instance
    assert await bench.ask("all-7g.80gb") == "success"
    assert bench.profiles() == ["7g.80gb"]


async def an_emptied_card_does_not_wait_for_its_neighbours_pods(folder):
    """As an agent leaves it that is killed between destroying instances and creating them."""
    bench = Bench(folder)
    await bench.machine.refresh()
    bench.bound = [bench.pod_on_first()]
    mig_calls.destroy_instances(list(bench.machine.inventory.cards)[1])
    assert await bench.ask("all-1g.10gb") == "success"
    assert bench.profiles(1) == SEVEN


async def under_no_strategy_pods_on_unlisted_instances_hold_the_card(folder):
    bench = Bench(folder)
    await bench.machine.refresh()
    bench.bound, bench.machine.strategy = [bench.pod_on_first()], None
    assert await bench.ask("all-disabled") == "pending"
    assert "waits for team/tenant" in bench.events[0]


async def a_mode_change_may_need_a_reset(folder):
    bench = Bench(folder)
    await bench.machine.refresh()
    bench.machine.driver.wait_for_xid(list(bench.machine.facts), 1)  # the agent's own hold on the card
    inject_fault(folder, 0, "passthrough")
    assert await bench.ask("all-1g.10gb") == "rebooting"
    assert len(bench.events) == len(bench.reshaper.closed) == 1
    assert await bench.ask("all-disabled") == "success"
    assert pynvml.nvmlDeviceGetMigMode(pynvml.nvmlDeviceGetHandleByIndex(0)) == [0, 0]
    assert await bench.ask("all-1g.10gb") == "rebooting"
    inject_fault(folder, 0, "reset")
    assert await bench.ask("all-1g.10gb") == "success"
    assert bench.profiles() == SEVEN


async def a_program_that_nvml_does_not_list_delays_it(folder):
    bench = Bench(folder)
    with Program(seen_by_cuda) as holder:
        holder.step()
        assert await bench.ask("all-disabled") == "pending"
    assert bench.events[0].startswith("MigCardInUse")
    assert await bench.ask("all-disabled") == "success"


async def a_refusal_by_the_driver_is_not_tried_again(folder):
    bench = Bench(folder)

    def refuse(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)

    pynvml.nvmlDeviceSetMigMode = refuse
    assert await bench.ask("all-1g.10gb", steps=6) == "failed"
    (event,) = bench.events
    assert "Insufficient Permissions" in event
    assert not bench.reshaper.closed


async def an_old_driver_is_asked_in_mig_mode(folder):
    bench = Bench(folder)
    assert await bench.ask("all-1g.5gb") == "failed"
    assert pynvml.nvmlDeviceGetMigMode(pynvml.nvmlDeviceGetHandleByIndex(0)) == [0, 0]
    bench = Bench(folder)
    assert await bench.ask("all-1g.10gb") == "success"
    assert bench.profiles() == SEVEN


SCENES = {
    built_in_configs: "H100,A30,T4",
    named_configs: "H100,A100:7g.80gb",
    bad_configs: "H100:7x1g.10gb",
    a_card_that_has_the_shape_is_left_alone: "H100:7x1g.10gb,H100",
    pods_without_a_process_hold_their_card: "H100:7x1g.10gb,H100",
    under_single_all_cards_change_together: "2xH100",
    half_done_work_is_finished: "H100",
    an_emptied_card_does_not_wait_for_its_neighbours_pods: "H100:7x1g.10gb,H100:7g.80gb",
    under_no_strategy_pods_on_unlisted_instances_hold_the_card: "H100:1g.10gb",
    a_mode_change_may_need_a_reset: "A100",
    a_program_that_nvml_does_not_list_delays_it: "H100:1g.10gb",
    a_refusal_by_the_driver_is_not_tried_again: "H100",
}


@pytest.mark.parametrize("scene", SCENES)
def test_reshaping(tmp_path, scene):
    with SimulatedMachine(tmp_path, SCENES[scene]) as machine:
        run(play, scene, tmp_path, environment=machine.environment)


def test_reshaping_under_an_old_driver(tmp_path):
    with SimulatedMachine(tmp_path, "A100", driver_version=OLD_DRIVER_VERSION) as machine:
        run(play, an_old_driver_is_asked_in_mig_mode, tmp_path, environment=machine.environment)
