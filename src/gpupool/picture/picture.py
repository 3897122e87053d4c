"""The books, kept in step with pods, nodes, cards, agents, quotas, budgets and pod groups."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from gpupool.kube.budgets import DisruptionBudget
from gpupool.kube.gpu_nodes import GpuNode
from gpupool.kube.nodes import Node
from gpupool.kube.objects import NO_ENTRIES
from gpupool.kube.pods import Pod
from gpupool.kube.quotas import GpuQuota
from gpupool.model import stored
from gpupool.model.card import Card
from gpupool.model.grant import Grant
from gpupool.model.host import NO_HOST, Host
from gpupool.model.request import NO_CARDS, Request
from gpupool.picture.agents import AgentLiveness
from gpupool.picture.applicants import Unbound, applicants
from gpupool.picture.card_marks import NO_MARKS, Marks, marks_of
from gpupool.picture.claims import claim_of, request_of
from gpupool.picture.departures import Departures
from gpupool.picture.groups import PodGroups
from gpupool.picture.node_rules import NodeRules
from gpupool.picture.other_stack import ObservedNodes
from gpupool.picture.readiness import GatedAllotter, Readiness
from gpupool.picture.remote_reach import RemoteReach, RemoteTerms
from gpupool.picture.remote_refusal import remote_refusal
from gpupool.picture.rivals import Rivals
from gpupool.picture.servers import Servers
from gpupool.scheduling.books import Books
from gpupool.scheduling.claim import Claim, Tenancy
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.lineups import Applicant
from gpupool.scheduling.placer import Nodes, Placer
from gpupool.scheduling.preemption.planner import Planner
from gpupool.scheduling.refusals.refusal import Refusal
from gpupool.scheduling.settings import PlacementSettings, PreemptionSettings

log = logging.getLogger(__name__)


class Picture:
    """No method awaits. Nodes and their cards should come before pods."""

    def __init__(
        self,
        settings: PlacementSettings,
        preemption: PreemptionSettings,
        scheduler_name: str,
        clock: Callable[[], float] = time.monotonic,
        remote: RemoteTerms | None = None,
    ) -> None:
        self.settings, self.clock = settings, clock
        self._scheduler_name, self._cpu_only_victims = scheduler_name, preemption.cpu_only_victims
        self.room_appeared = asyncio.Event()
        self.ledger = Ledger()
        self.books = Books(self.ledger, self.room_appeared.set)
        self.placer = Placer(self.ledger, settings)
        self.rules = NodeRules()
        self.reach = RemoteReach(remote, self.books, self.placer, self.rules, self.closed_reason)
        self.servers = Servers(self.books)
        self.readiness = Readiness(self._reopened, self.closed_nodes)
        self.allotter = GatedAllotter(self.readiness, self.books, self.find, self.reach)
        self.planner = Planner(
            self.books, settings, cpu_only_victims=preemption.cpu_only_victims, reach=self.reach
        )
        self.agents = AgentLiveness(self._reopened, clock)
        self.observed = ObservedNodes(self._reopened)
        self.rivals = Rivals(self.rules, scheduler_name)
        self.groups = PodGroups(self.books.gang_sizes, self.note_chance)
        self.departures = Departures(self.books, clock, preemption.max_grace_seconds)
        self.unbound: dict[str, Unbound] = {}
        self._other_changes = 0
        self._unreadable_grants: dict[str, str] = {}
        self._marks: dict[str, Marks] = {}
        self._reported_cards: dict[str, tuple[Card, ...]] = {}

    @property
    def version(self) -> int:
        """Grows with each change that could let a waiting pod in, or add one."""
        return self.books.version + self._other_changes

    def note_chance(self) -> None:
        self._other_changes += 1
        self.room_appeared.set()

    def closed_reason(self, node: str) -> str | None:
        if not self.agents.is_alive(node):
            return self.readiness.why_no_agent(node)
        if node in self._unreadable_grants.values():
            return "a pod there has a Grant that this release cannot read"
        return self.observed.reasons.get(node) or self.readiness.closed_reason(node)

    def closed_nodes(self) -> dict[str, str]:
        suspects = self.ledger.nodes() - self.agents.alive() | set(self._unreadable_grants.values())
        suspects |= self.readiness.closed | self.observed.reasons.keys()
        self.placer.closed = {node: why for node in suspects if (why := self.closed_reason(node))}
        return self.placer.closed

    def obstacle(self, grant: Grant) -> str | None:
        """Why no pod may be bound with this Grant now, whatever room there is."""
        if grant.legs:
            return self.reach.obstacle(grant)
        rooms = self.books.on_node(grant.node) if grant.node in self.readiness.closed else ()
        with self.readiness.as_seen_by(next((each.claim for each in rooms if each.grant is grant), None)):
            return (why := self.closed_reason(grant.node)) and f"{grant.node} takes no pods now: {why}"

    def is_cordoned(self, grant: Grant) -> bool:
        if grant.legs:
            return any(map(self.is_cordoned, grant.legs))
        cordoned = {card.uuid for card in self.ledger.cards(grant.node) if card.cordoned or card.reshaping}
        return any(share.uuid in cordoned for container in grant.containers for share in container.cards)

    def opts_in(self, pod: Pod) -> bool:
        """Whether the pod asks for no card, yet wants to be placed with those that do."""
        return pod.spec.scheduler_name == self._scheduler_name and not pod.asks_for_cards

    def claim_of(self, pod: Pod, request: Request = NO_CARDS) -> Claim:
        # Another scheduler would give the CPU that such a victim frees straight to its replacement.
        return claim_of(pod, request, cpu_only_victim=self._cpu_only_victims and self.opts_in(pod))

    def applicants(self, members: Sequence[Unbound]) -> list[Applicant]:
        return applicants(self.rules, members)

    def waiting(self, uids: Iterable[str]) -> list[Unbound]:
        return [
            self.unbound[uid]
            for uid in uids
            if uid in self.unbound and self.unbound[uid].claim.request.containers
        ]

    def find(self, request: Request, nodes: Nodes, host: Host = NO_HOST) -> Grant | None:
        """Blind to quota, unlike `allotter.place`."""
        grant = self.placer.place(request, host, nodes)
        # No event says that an agent has gone silent, so this is where it is found out.
        while grant and self.closed_reason(grant.node):
            self.closed_nodes()
            grant = self.placer.place(request, host, nodes)
        return grant

    def alternatives(self, claim: Claim, nodes: Nodes) -> dict[str, int]:
        self.closed_nodes()
        ranks = self.placer.alternatives(self.allotter.allowed_request(claim), claim.host, nodes)
        if ranks or not self.reach.applies_to(claim):
            return ranks
        return dict.fromkeys(self.reach.hosts(claim, nodes), 0)

    def explain(self, claim: Claim, nodes: Nodes) -> Refusal:
        """For a pod that `allotter.place` refused."""
        if excess := self.allotter.excess(claim, nodes):
            step = "Ask for less, wait for a pod of this namespace to end, or have the ceiling raised"
            return Refusal("QuotaExceeded", f"{excess.describe()}. {step}.")
        self.closed_nodes()
        if self.reach.applies_to(claim):
            return remote_refusal(claim, nodes, self.reach, self.allotter, self.placer)
        with self.readiness.as_seen_by(claim):
            return self.placer.explain(claim.request, nodes)

    def rivalry(self, node: str, arrivals: Sequence[Pod], gone: Collection[str]) -> str | None:
        """Why pods could not count on the CPU and RAM that those `gone` free, if they could not."""
        books = self.books
        if (free := books.free_host(node)) is None:
            return None
        freed = sum((each.claim.host for each in books.on_node(node) if each.claim.uid in gone), NO_HOST)
        needed = sum((pod.host for pod in arrivals), NO_HOST)
        if self.rivals.will_take(node, free, freed, needed):
            return "pods that wait for another scheduler would take the CPU or memory"
        return None

    def pod_changed(self, pod: Pod) -> None:
        self.rivals.pod_changed(pod)
        if pod.metadata.namespace == self.readiness.release_namespace:
            self.agents.own_pod_changed(pod)
        if pod.spec.node_name:
            self._note_bound(pod)
        else:
            self._note_unbound(pod)

    def pod_removed(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        self.unbound.pop(uid, None)
        self.groups.pod_removed(pod)
        self.rivals.pod_removed(pod)
        self.agents.pod_removed(pod)
        self.departures.forget(uid)
        self.books.release(uid)
        self.servers.pod_removed(uid)
        if node := self._unreadable_grants.pop(uid, None):
            self._reopened(node)

    def node_changed(self, node: Node) -> None:
        self.readiness.node_changed(node)
        name, host = node.metadata.name, node.status.allocatable.host
        if self.rules.changed(node) or host != self.ledger.host(name):
            self._other_changes += 1
        if self.reach.node_changed(node):
            self.note_chance()
        self.ledger.set_host(name, host, node.card_policy)
        if (marks := marks_of(node)) != NO_MARKS:
            self._marks[name] = marks
        elif self._marks.pop(name, None) is None:
            return
        self._set_cards(name)

    def node_removed(self, node: Node) -> None:
        self.readiness.node_removed(node)
        self.rules.removed(node.metadata.name)
        self.reach.node_removed(node)
        self._marks.pop(node.metadata.name, None)
        self.ledger.set_host(node.metadata.name, None)

    def cards_changed(self, node: GpuNode) -> None:
        self.observed.changed(node)
        self._reported_cards[node.metadata.name] = node.status.cards
        self._set_cards(node.metadata.name)

    def cards_removed(self, node: GpuNode) -> None:
        self.observed.removed(node)
        self._reported_cards.pop(node.metadata.name, None)
        self._set_cards(node.metadata.name)

    def quota_changed(self, quota: GpuQuota) -> None:
        self.books.set_quota(quota.quota)

    def quota_removed(self, quota: GpuQuota) -> None:
        self.books.remove_quota(quota.metadata.namespace, quota.metadata.name)

    def budget_changed(self, budget: DisruptionBudget) -> None:
        key = budget.metadata.namespace, budget.metadata.name
        self.books.set_budget(key, budget.budget)

    def budget_removed(self, budget: DisruptionBudget) -> None:
        self.books.set_budget((budget.metadata.namespace, budget.metadata.name), None)

    def _note_bound(self, pod: Pod) -> None:
        uid, node, claim = pod.metadata.uid, pod.spec.node_name, self.claim_of(pod)
        self.unbound.pop(uid, None)
        self.groups.pod_changed(pod, claim.gang)
        try:
            grant = Grant(node=node, containers=()) if self.opts_in(pod) else pod.booked_grant()
        except stored.UnreadableError as error:
            log.error("closing %s to new pods, because of %s: %s", node, pod.full_name, error)
            self._unreadable_grants[uid], grant = node, self.ledger.grant(uid)
        tenancy = Tenancy(claim, node, grant, self.departures.stage_of(pod))
        if grant and grant.serves:
            self.servers.hold(tenancy, grant.serves.uid)
        else:
            self.books.hold(tenancy)
            self.servers.tenant_changed(uid)

    def _note_unbound(self, pod: Pod) -> None:
        if not (pod.asks_for_cards or pod.group):
            self.groups.pod_removed(pod)
            return
        request = NO_CARDS
        with suppress(KeyError, stored.UnreadableError):
            request = request_of(pod)
        claim = self.claim_of(pod, request)
        self.groups.pod_changed(pod, claim.gang)
        if pod.asks_for_cards:
            lighter = replace(
                pod, metadata=replace(pod.metadata, annotations=NO_ENTRIES, labels=claim.labels)
            )
            self.unbound[claim.uid] = Unbound(lighter, claim, self.clock())
            self._other_changes += not pod.untried

    def _set_cards(self, node: str) -> None:
        cards = tuple(map(self._marks.get(node, NO_MARKS).put_on, self._reported_cards.get(node, ())))
        if cards != self.ledger.cards(node):
            self.books.set_cards(node, cards)

    def _reopened(self, node: str) -> None:
        self.placer.closed.pop(node, None)
        self.note_chance()
