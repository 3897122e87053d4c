"""Elastic pods on one T4. The sandbox has parking on, and a short idle time."""

import json
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.cluster.driving import container, memory, pod
from tests.cluster.strangers import agent_page
from tests.shim.harness import PROGRAMS
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
STAY = ["sh", "-c", "trap 'exit 0' TERM; sleep 3600 & wait"]
# Fills its share, and then reads everything back for each line that it is sent.
NOTEBOOK = """
import sys
data = Notebook(Cuda().start(), int(sys.argv[1]), seed=sys.argv[2])
print(True, flush=True)
for _ in sys.stdin:
    print(data.is_intact(), flush=True)
"""


class Notebooks(ExitStack):
    def __init__(self, cluster):
        super().__init__()
        self._cluster, self._programs = cluster, {}

    def start(self, name, mib):
        source = "".join((PROGRAMS / file).read_text() for file in ("cuda_api.py", "notebook.py")) + NOTEBOOK
        argv = ["kubectl", "-n", self._cluster.namespace, "exec", "-i", name, "--", "python", "-c", source]
        command = self._cluster.sandbox.command([*argv, str(mib), name])
        program = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._programs[name] = self.enter_context(program)
        self.callback(program.terminate)
        assert self.answer(name)

    def ask(self, name):
        print(file=self._programs[name].stdin, flush=True)
        return self

    def answer(self, name):
        return self._programs[name].stdout.readline() == "True\n"


@pytest.fixture
def card(cluster):
    found = cluster.cards("node1")[0]
    for fault in ("checkpoint:sparse", "checkpoint:100000"):
        cluster.sandbox.inject_fault("node1", found["index"], fault)
    yield found
    cluster.sandbox.inject_fault("node1", found["index"], "clear")


@pytest.fixture
def notebooks(cluster):
    with Notebooks(cluster) as started:
        yield started


def elastic(name, limits, card, **spec):
    containers = [container(limits, command=STAY)]
    return pod(
        name, annotations={"gpupool.io/elastic": "true"}, card=card["uuid"], containers=containers, **spec
    )


def states(cluster):
    return {each["pod"]: each["state"] for card in cluster.cards("node1") for each in card["tenants"]}


def test_three_tenants_take_turns_on_one_card_with_the_controller_down(cluster, card, notebooks):
    # The agent parks only what this machine could hold, although the unwritten pages will cost nothing.
    available_mib = int(re.search(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())[1]) // 1024
    anyone = {"runAsUser": 12345}
    cluster.apply(*(elastic(name, memory(9600), card, securityContext=anyone) for name in "abc"))
    cluster.running(*"abc")
    for name in "abc":
        notebooks.start(name, min(9200, available_mib * 2 // 3))
    eventually(lambda: [states(cluster)[name] for name in "ab"] == ["parked"] * 2)
    assert "waits for 9.3 GiB" in cluster.event("b", "WaitingForTurn")
    assert "moved to host memory" in cluster.event("a", "Parked")
    assert re.search(
        r'gpupool_container_state\{.*pod="a".*state="parked"\} 1', agent_page(cluster, "node1", "/metrics")
    )
    usage = next(
        each for each in json.loads(agent_page(cluster, "node1", "/usage"))["cards"] if each["tenants"]
    )
    assert [each["pod"] for each in usage["tenants"] if each["state"] != "parked"] == ["c"]
    assert usage["memory_used_mib"] < 9600

    kill_agent = cluster.agent_killer("node1")
    cluster.scale_controller(0)
    try:
        assert notebooks.ask("a").answer("a")
        notebooks.ask("b")
        kill_agent()
        assert notebooks.ask("a").answer("a")
    finally:
        cluster.scale_controller(1)
    assert notebooks.answer("b")
    assert notebooks.ask("c").answer("c")


def test_elastic_tenants_make_way_for_a_reserved_pod_by_parking_or_else_by_eviction(cluster, card, notebooks):
    cramped = memory(2800) | {"memory": "512Mi"}
    limits = {"older": cramped, "newer": cramped, "roomy": memory(2800)}
    cluster.apply(*(elastic(name, each, card) for name, each in limits.items()))
    cluster.running(*limits)
    for name in limits:
        notebooks.start(name, 1024)
        eventually(lambda: states(cluster)["older"] == "idle")
    fill = ["sh", "-c", "trap 'exit 0' TERM; cuda-client alloc 9900; sleep 3600 & wait"]
    cluster.apply(pod("reserved", card=card["uuid"], containers=[container(memory(10240), command=fill)]))
    assert cluster.logs("reserved").strip() == "CUDA_SUCCESS"
    eventually(lambda: states(cluster) == {"newer": "idle", "roomy": "parked", "reserved": None})
    assert "Raise the limit by" in cluster.event("older", "ElasticEvicted")
    assert "Raise the limit by" in cluster.event("newer", "CannotPark")
    assert notebooks.ask("newer").answer("newer")
    cluster.kubectl("delete", "pod", "reserved", "--wait=false")
    assert notebooks.ask("roomy").answer("roomy")


def test_orion_pods_that_each_ask_for_all_compute_share_a_card_and_resize_by_variable(cluster, card):
    variables = {"ORION_VGPU": "1", "ORION_GMEM": "4096", "ORION_RATIO": "100", "ORION_RESERVED": "0"}
    env = [{"name": name, "value": value} for name, value in variables.items()]
    containers = [container({"virtaitech.com/gpu": 1}, command=STAY, env=env)]
    spec = {
        "card": card["uuid"],
        "containers": containers,
        "schedulerName": "orion-scheduler",
        "hostIPC": True,
    }
    cluster.apply(pod("one", **spec), pod("two", **spec))
    cluster.running("one", "two")
    for name in ("one", "two"):
        assert cluster.exec(name, "cuda-client", "alloc", "3500").stdout.strip() == "CUDA_SUCCESS"
    larger = ("env", "ORION_GMEM=12000", "cuda-client", "alloc", "11000")
    eventually(lambda: cluster.exec("one", *larger, check=False).stdout.strip() == "CUDA_SUCCESS")
    assert "own variables" in cluster.event("one", "Resized")
