"""Cards that `nvidia-smi -c` has closed to a second process, or to all."""

import asyncio
from types import SimpleNamespace

import msgspec

from gpupool.agent.containers.pods import NodePods
from gpupool.agent.hardware.machine import Machine
from gpupool.agent.hardware.nvml import Driver
from gpupool.agent.reporting.notices import Notices
from gpupool.agent.settings import HealthSettings
from gpupool.bringup.validation.trials import Trial, plan_trials
from gpupool.kube.gpu_nodes import GpuNodeStatus, in_each_definition
from gpupool.kube.nodes import Node
from gpupool.kube.objects import Metadata
from gpupool.simulated_driver import SimulatedMachine, inject_fault
from tests.simulated_driver.programs import run
from tests.support.builders import cards


def modes_as_they_change(folder):
    machine = Machine(Driver(), folder, HealthSettings())
    seen = []
    for fault in ("exclusive", "prohibited", "clear"):
        inject_fault(folder, 1, fault)
        asyncio.run(machine.refresh())
        seen.append([(bool(c.exclusive), c.unhealthy_reason) for c in map(machine.card, machine.facts)])
    return seen


def test_the_agent_follows_each_cards_mode(tmp_path):
    with SimulatedMachine(tmp_path, "2xT4") as machine:
        seen = run(modes_as_they_change, tmp_path, environment=machine.environment)
    plain, prohibited = (False, None), "its compute mode is prohibited; run `nvidia-smi -i 1 -c DEFAULT`"
    assert seen == [[plain, (True, None)], [plain, (False, prohibited)], [plain, plain]]


def test_an_exclusive_card_is_told_of_once():
    told = []
    notices = Notices(SimpleNamespace(record=lambda *event: told.append(event[2])), None, NodePods(None, "a"))
    for _ in range(2):
        notices.tell(SimpleNamespace(cards=cards("a", 16000, exclusive=True), states=(), holders={"a-0": []}))
    assert told == ["CardExclusive"]


def test_it_is_validated_whole_and_its_neighbour_with_a_share():
    plain, other = cards("a", 16000, 16000)
    both = (plain, msgspec.structs.replace(other, exclusive=True))
    trials, _ = plan_trials(Node(Metadata(name="a")), both, ())
    assert trials == [Trial("gpupool.io/vgpu", ("a-0",)), Trial("nvidia.com/gpu", ("a-1",))]


def test_an_older_definition_is_sent_the_card_without_the_field():
    _, *older = in_each_definition(GpuNodeStatus(cards=cards("a", 16000, exclusive=True)))
    assert [["exclusive" in card for card in each["cards"]] for each in older] == [[False]] * len(older)
