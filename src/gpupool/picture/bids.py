"""A waiting pod or gang that might displace others, and the checks that its plan must pass."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from gpupool.picture.applicants import Unbound
from gpupool.picture.picture import Picture
from gpupool.picture.vetting import Vetting
from gpupool.scheduling.allotting import has_host_room
from gpupool.scheduling.claim import GangKey, Stage
from gpupool.scheduling.lineups import Applicant
from gpupool.scheduling.preemption.planner import Plan

RIVALRY_S, OBJECTION_S = 5, 30


@dataclass
class Bid:
    picture: Picture
    members: list[Unbound]
    needed: int = 1
    gang: GangKey | None = None
    # What the checks have ruled out so far.
    barred_nodes: set[str] = field(default_factory=set)
    spared: set[str] = field(default_factory=set)
    # The nodes that its own checks barred, each with how long that is likely to hold; and the last reason.
    failed: dict[str, float] = field(default_factory=dict)
    objection: str | None = None
    _reach: dict[str, frozenset[str]] = field(default_factory=dict)
    _vetted: set[object] = field(default_factory=set)

    @property
    def key(self) -> str | GangKey:
        return self.gang or self.members[0].claim.uid

    @property
    def likeness(self) -> object:
        """Bids that are alike have the same first plan."""
        if self.gang:
            return self.gang
        pod, claim = self.members[0].pod, self.members[0].claim
        nodes = self.picture.rules.allowed(pod)
        return claim.namespace, claim.priority, claim.request, claim.host, nodes, frozenset(self.barred_nodes)

    def plan(self, *, heed_budgets: bool = True) -> Plan | None:
        picture = self.picture
        barred = self.barred_nodes | picture.closed_nodes().keys()

        def narrowed(member: Applicant) -> Applicant:
            nodes = member.nodes & self._reach[member.claim.uid] if self._reach else member.nodes
            return replace(member, nodes=nodes - barred if barred else nodes)

        return picture.planner.plan(
            list(map(narrowed, picture.applicants(self.members))),
            self.needed,
            self.spared,
            heed_budgets=heed_budgets,
        )

    async def narrow(self, vetting: Vetting, offered: dict[str, Collection[str]]) -> None:
        """By volumes and rules about other pods, and by the nodes that kube-scheduler `offered` each pod."""
        for member in self.members:
            reach, claim = await vetting.reach(member.pod), member.claim
            unoffered = reach.nodes.difference(offered.get(claim.uid, ()))
            if not reach.doubt:
                # Where victims could not be what kube-scheduler objects to, it knows of something else.
                needs = () if reach.has_other_needs else unoffered
                unoffered = frozenset(
                    node for node in needs if has_host_room(self.picture.books, node, claim.host)
                )
            self._reach[claim.uid] = reach.nodes - unoffered
            self.spared |= reach.peers

    def is_vetted(self, plan: Plan) -> bool:
        return all(visit in self._vetted for visit in self._visits(plan))

    async def vet(self, vetting: Vetting, plan: Plan) -> None:
        """Bars the plan's nodes on which something else would keep its pods out."""
        pods = {each.claim.uid: each.pod for each in self.members}
        for visit in list(self._visits(plan)):
            node, arriving, displaced = visit
            if visit in self._vetted:
                continue
            on_node = self.picture.books.on_node(node)
            gone = displaced | {each.claim.uid for each in on_node if each.stage is Stage.LEAVING}
            arrivals = [pods[uid] for uid in arriving]
            rivalry = self.picture.rivalry(node, arrivals, gone)
            if objection := rivalry or await vetting.objection(node, arrivals, gone):
                self.barred_nodes.add(node)
                self.failed[node] = RIVALRY_S if rivalry else OBJECTION_S
                self.objection = f"on {node}, {objection}"
            else:
                self._vetted.add(visit)

    def _visits(self, plan: Plan) -> Iterator[tuple[str, frozenset[str], frozenset[str]]]:
        """Each node of the plan, with who comes and who goes."""
        for node in dict.fromkeys(room.node for room in plan.rooms):
            yield (
                node,
                frozenset(room.claim.uid for room in plan.rooms if room.node == node),
                frozenset(each.claim.uid for each in plan.displaced if each.node == node),
            )


def bid_of(picture: Picture, member: Unbound) -> Bid | None:
    """The pod's own, or its gang's. None if it cannot be placed yet, or may displace nobody."""
    claim = member.claim
    if member.gated or member.pod.metadata.deletion_timestamp or not picture.planner.could_displace(claim):
        return None
    gang = picture.books.gang_of(claim)
    state = picture.groups.state(gang) if gang else None
    if state is None or not state.needed:
        return Bid(picture, [member])
    members = picture.waiting(state.waiting) if state.is_complete else []
    if not members or not all(each.claim.may_preempt for each in members):
        return None
    return Bid(picture, members, state.needed, gang)
