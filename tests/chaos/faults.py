"""The faults: a plan that follows from the seed, and how each is brought about."""

import signal
import time
from random import Random

from tests.chaos.api import PODS
from tests.chaos.checks.ending import is_live
from tests.chaos.checks.facts import Fault
from tests.chaos.checks.timing import API_AWAY
from tests.chaos.nodes import SYSTEM

# How often each is drawn, and the least and most seconds that it lasts. The Lease runs out after 15.
KINDS = {
    "kill-leader": (4, 0, 0),
    "kill-controller": (10, 0, 0),
    "kill-scheduler": (2, 0, 0),
    "pause-leader": (2, 16, 22),
    "kill-agent": (12, 0, 0),
    "replace-agent": (4, 0, 0),
    "kill-kubelet": (10, 0, 5),
    "kill-api-server": (3, 0, 4),
    "cut-link": (7, 2, 14),
    "expire-watches": (4, 0, 0),
    "application-xid": (6, 0, 0),
    "card-xid": (7, 0, 0),
    "break-card": (4, 2, 6),
    "kill-tenant": (8, 0, 0),
    "force-delete": (10, 0, 0),
}
# Memory can only be seen to grow in a process that lives. So the second half of a long run spares the
# controllers' own processes and the first node's agent. A controller that is silent for 8 s is replaced.
SPARED_AFTER = 0.5
FATAL_TO_CONTROLLERS = ("kill-leader", "kill-controller", "pause-leader")
SPARING_CUT_S = 2.5
RETRY_S = 0.5
# A busy machine has taken 50 s to start the API server, and a node may have no tenant for minutes after that.
GIVE_UP_S = 300


def plan(seed, count, card_counts):
    """Each kind comes once before any comes twice. `card_counts` is by node."""
    random, faults = Random(f"{seed} faults"), []
    with_cards = [name for name, cards in card_counts.items() if cards]
    first = random.sample(list(KINDS), len(KINDS))
    for number in range(count):
        sparing = number >= max(len(KINDS), count * SPARED_AFTER)
        kinds = [kind for kind in KINDS if not (sparing and kind in FATAL_TO_CONTROLLERS)]
        kind = first.pop() if first else random.choices(kinds, [KINDS[kind][0] for kind in kinds])[0]
        fault = Fault(kind, seconds=round(random.uniform(*KINDS[kind][1:]), 1))
        if kind == "cut-link":
            fault.node = random.choice(list(card_counts))
            fault.seconds = SPARING_CUT_S if sparing else fault.seconds
        elif kind.endswith("-agent"):
            fault.node = random.choice(with_cards[sparing:])
        elif kind.endswith(("-kubelet", "-xid", "-card", "-tenant", "-delete")):
            fault.node = random.choice(with_cards)
        if kind.endswith(("-xid", "-card")):
            fault.card = random.randrange(card_counts[fault.node])
        faults.append(fault)
    return faults


def part_of(fault):
    """Two faults on one part do not overlap, lest one undo the other."""
    if fault.kind in API_AWAY:
        return "api-server"
    return fault.kind.rpartition("-")[2], fault.node


class Injector:
    """Each method is a kind of fault. It returns False if there is nothing to hit just now."""

    def __init__(self, sandbox, api, pods, nodes, cards, seed):
        """`nodes` and `cards` are by the node's name."""
        self._sandbox, self._api, self._nodes, self._cards = sandbox, api, nodes, cards
        self._pods, self._random = pods, Random(f"{seed} victims")

    def inject(self, fault):
        """Says whether it happened."""
        fault.began = fault.struck = time.monotonic()
        while getattr(self, fault.kind.replace("-", "_"))(fault) is False:
            if time.monotonic() > fault.began + GIVE_UP_S:
                return False
            time.sleep(RETRY_S)
        fault.ended = time.monotonic()
        return True

    def quicken_parking(self, node, card):
        """A checkpoint would otherwise take the host as much memory as the share has."""
        for setting in ("checkpoint:sparse", "checkpoint:20000"):
            self._sandbox.inject_fault(node, card, setting)

    def kill_leader(self, fault):
        return self._signal(fault, self._leaders("controller", "kube-scheduler"), signal.SIGKILL)

    def kill_controller(self, fault):
        """The leader's or the standby's, while its kube-scheduler lives on."""
        found = self._own("controller")
        return self._signal(fault, found and [self._random.choice(found)], signal.SIGKILL)

    def kill_scheduler(self, fault):
        return self._signal(fault, self._leaders("kube-scheduler"), signal.SIGKILL)

    def pause_leader(self, fault):
        found = self._leaders("controller", "kube-scheduler")
        if not self._signal(fault, found, signal.SIGSTOP):
            return False
        time.sleep(fault.seconds)
        self._signal(fault, found, signal.SIGCONT)
        return True

    def kill_agent(self, fault):
        return self._signal(fault, self._agent(fault.node), signal.SIGKILL)

    def replace_agent(self, fault):
        paths = [f"/api/v1/namespaces/{SYSTEM}/pods/{each.pod}" for _, each in self._agent(fault.node)]
        return any(self._api.attempt("DELETE", path) for path in paths)

    def kill_kubelet(self, fault):
        with self._sandbox.kubelet_killed(fault.node):
            fault.struck = time.monotonic()
            time.sleep(fault.seconds)

    def kill_api_server(self, fault):
        with self._sandbox.api_server_killed():
            time.sleep(fault.seconds)
        self._wait_for_api_server()

    def cut_link(self, fault):
        with self._sandbox.link_cut(fault.node):
            time.sleep(fault.seconds)

    def expire_watches(self, _):
        self._sandbox.expire_watches()
        self._wait_for_api_server()

    def application_xid(self, fault):
        self._to_card(fault, f"xid:{self._random.choice((13, 31, 43))}")

    def card_xid(self, fault):
        self._to_card(fault, f"xid:{self._random.choice((74, 79, 119))}")

    def break_card(self, fault):
        self._to_card(fault, self._random.choice(("ecc", "lost")))
        time.sleep(fault.seconds)
        self._to_card(fault, "clear")
        self.quicken_parking(fault.node, fault.card)

    def kill_tenant(self, fault):
        victim = self._tenant(fault)
        return bool(victim) and self._nodes[fault.node].signal(victim, signal.SIGKILL)

    def force_delete(self, fault):
        victim = self._tenant(fault, preferably="IGNORE_SIGTERM")
        return bool(victim) and self._api.attempt("DELETE", f"{PODS}/{victim.pod}", {"gracePeriodSeconds": 0})

    def _to_card(self, fault, what):
        fault.target = self._cards[fault.node][fault.card].uuid
        self._sandbox.inject_fault(fault.node, fault.card, what)

    def _tenant(self, fault, preferably=""):
        """A container of a pod that nobody has deleted yet, if possible with that word in its spec."""
        specs = {pod["metadata"]["uid"]: str(pod["spec"]) for pod in self._pods.now() if is_live(pod)}
        found = [
            each
            for each in self._nodes[fault.node].look().containers
            if each.ask and each.pod_uid in specs and not each.pod.startswith("resident-")
        ]
        found = [each for each in found if preferably in specs[each.pod_uid]] or found
        if victim := found and self._random.choice(found):
            fault.target = victim.pod_uid
        return victim

    def _own(self, *names):
        return [(n, each) for n in self._nodes.values() for each in n.own_containers() if each.name in names]

    def _leaders(self, *names):
        leader = self._api.leader()
        return [(node, each) for node, each in self._own(*names) if each.pod == leader]

    def _agent(self, name):
        return [(node, each) for node, each in self._own("agent") if node.name == name]

    def _wait_for_api_server(self):
        deadline = time.monotonic() + GIVE_UP_S
        while not self._api.attempt("GET", "/readyz"):
            assert time.monotonic() < deadline, "the API server has not come back"
            time.sleep(RETRY_S)

    @staticmethod
    def _signal(fault, found, number):
        hit = [each for node, each in found if node.signal(each, number)]
        fault.target = hit[0].pod if hit else fault.target
        return bool(hit)
