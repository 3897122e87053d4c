"""Makes room for waiting pods that outrank others, or whose namespace's guarantee is lent out."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterator
from itertools import islice

from gpupool.controller import metrics
from gpupool.controller.eviction.evictions import Evictions, metadata_of
from gpupool.controller.eviction.vain_bids import VainBids
from gpupool.controller.placing.binder import StillLeading
from gpupool.controller.placing.pool import Pool
from gpupool.controller.placing.setbacks import Setbacks
from gpupool.kube.client import ApiError
from gpupool.kube.events import EventRecorder
from gpupool.model.sizes import count_of
from gpupool.picture.bids import Bid, bid_of
from gpupool.picture.vetting import Vetting
from gpupool.scheduling.claim import Claim, Stage
from gpupool.scheduling.preemption.planner import Plan
from gpupool.scheduling.preemption.victims import Victim

log = logging.getLogger(__name__)
LOOK_S = 0.2
# Even with no change in sight, since a refused eviction or a volume may have come right.
LOOK_AGAIN_S = 5
LONGEST_BREAK_S = 1
# How often a pod is told what keeps it from preempting.
TELL_AGAIN_S = 600
# Each plan that fails a check rules out a node or a victim.
MAX_PLANS = 12
NODES_PREPARED_AT_ONCE = 25
MOST_RESTORED = 100


class Preemptor:
    def __init__(
        self,
        pool: Pool,
        evictions: Evictions,
        events: EventRecorder,
        setbacks: Setbacks,
        still_leading: StillLeading,
        new_vetting: Callable[[], Vetting],
        offered: Callable[[str], Collection[str]],
    ) -> None:
        """`offered` gives the nodes on which kube-scheduler would have put a pod, by its UID."""
        self._pool, self._evictions, self._events, self._setbacks = pool, evictions, events, setbacks
        self._still_leading, self._new_vetting, self._offered = still_leading, new_vetting, offered
        self._vain = VainBids(pool.clock)
        self._told_at: dict[object, float] = {}

    def restore(self) -> None:
        """Before a new leader serves: holds again the room that its predecessor may have been making."""
        for bid in islice(self._bids(), MOST_RESTORED):
            if (plan := self._plan(bid)) and not plan.victims:
                self._pool.holds.make(plan.rooms, bid.needed, bid.gang)

    async def run(self) -> None:
        pool, seen_version, looked_at = self._pool, -1, 0.0
        while True:
            await asyncio.sleep(LOOK_S)
            if len(pool.books.priorities) > 1 or pool.books.quotas.namespaces:
                pool.planner.tables.catch_up(NODES_PREPARED_AT_ONCE)
            if pool.version != seen_version or pool.clock() - looked_at > LOOK_AGAIN_S:
                seen_version, looked_at = pool.version, pool.clock()
                if not await self.look():
                    seen_version = -1
                # Merely going through thousands of bids takes a while.
                await asyncio.sleep(min((pool.clock() - looked_at) * 4, LONGEST_BREAK_S))

    async def look(self) -> bool:
        """Returns False if some bid was left for later."""
        pool, hopeless, complete = self._pool, set(), True
        self._vain.forget_the_old()
        for bid in self._bids():
            if not self._is_open(bid) or (likeness := bid.likeness) in hopeless:
                continue
            if self._vain.is_resting(likeness) or self._vain.is_resting(bid.key):
                complete = False
                continue
            # Built in steps, so that a large pool's first plan does not hold up the filter.
            while not pool.planner.tables.catch_up(NODES_PREPARED_AT_ONCE):  # noqa: ASYNC110
                await asyncio.sleep(0)
            began = pool.clock()
            if self._plan(bid) is not None:
                await self._try(bid)
            elif self._is_open(bid):
                hopeless.add(likeness)
                self._tell_of_budgets(bid)
                self._vain.note(likeness, pool.clock() - began)
                await asyncio.sleep(0)
        return complete

    async def _try(self, bid: Bid) -> None:
        began = self._pool.clock()
        try:
            await self._pursue(bid)
        except ApiError as error:
            log.warning("making room for %s: %s", bid.members[0].claim.full_name, error)
        if self._is_open(bid):
            self._vain.note(bid.key, self._pool.clock() - began, bid.failed)
            if bid.objection and self._may_tell(bid.key):
                self._tell(bid, bid.objection)

    def _bids(self) -> Iterator[Bid]:
        """Of pods that kube-scheduler has tried and not placed: by priority, then by age."""
        pool, gangs_seen = self._pool, set()
        tried = [each for each in pool.unbound.values() if not each.pod.untried]
        powerless: set[object] = set()
        for member in sorted(tried, key=lambda each: each.claim.queue_order):
            claim = member.claim
            rank = claim.namespace, claim.priority, claim.request, claim.may_preempt
            if rank in powerless or claim.gang in gangs_seen:
                continue
            if not pool.planner.could_displace(claim):
                powerless.add(rank)
                continue
            if (gang := pool.books.gang_of(claim)) and pool.groups.state(gang).needed:
                gangs_seen.add(gang)
            if bid := bid_of(pool, member):
                bid.barred_nodes |= self._setbacks.shunned(bid.key) | self._vain.barred_nodes(bid.key)
                bid.spared |= self._evictions.spared()
                yield bid

    def _is_open(self, bid: Bid) -> bool:
        """Whether its pods all still wait, with no room set aside."""
        pool = self._pool
        uids = [each.claim.uid for each in bid.members]
        if not all(uid in pool.unbound and uid not in pool.books.tenancies for uid in uids):
            return False
        deleted = any(pool.unbound[uid].pod.metadata.deletion_timestamp for uid in uids)
        unchanged = bid.gang is None or pool.groups.state(bid.gang).needed == bid.needed
        return unchanged and not deleted and not self._setbacks.is_paused(bid.key)

    def _plan(self, bid: Bid, *, heed_budgets: bool = True) -> Plan | None:
        if not self._is_open(bid):
            return None
        try:
            with metrics.PREEMPTION.time():
                return bid.plan(heed_budgets=heed_budgets)
        except Exception:
            # What one tenant writes must not stop the placing of everyone's pods, at each start anew.
            log.exception("planning for %s", bid.members[0].claim.full_name)
            return None

    def _tell_of_budgets(self, bid: Bid) -> None:
        if self._pool.books.budgets and self._may_tell((bid.key, "budgets")):
            plan = self._plan(bid, heed_budgets=False)
            keys = {key for victim in (plan.victims if plan else ()) for key in victim.budgets}
            if named := ", ".join(sorted(map("/".join, keys))):
                self._tell(bid, f"PodDisruptionBudget {named} forbids that")

    def _may_tell(self, subject: object) -> bool:
        now = self._pool.clock()
        if now - self._told_at.get(subject, -TELL_AGAIN_S) < TELL_AGAIN_S:
            return False
        self._told_at = {key: at for key, at in self._told_at.items() if now - at < TELL_AGAIN_S}
        self._told_at[subject] = now
        return True

    def _tell(self, bid: Bid, obstacle: str) -> None:
        subject = metadata_of(bid.members[0].claim)
        self._events.record("Pod", subject, "PreemptionBlocked", f"it could displace pods, but {obstacle}")

    async def _pursue(self, bid: Bid) -> None:
        """The cluster moves during each check, so only a plan made after the last of them is acted on."""
        vetting, rehearsed = self._new_vetting(), set[str]()
        await bid.narrow(vetting, {each.claim.uid: self._offered(each.claim.uid) for each in bid.members})
        for _ in range(MAX_PLANS):
            if (plan := self._plan(bid)) is None:
                return
            unrehearsed = [
                claim for victim in plan.victims for claim in _running(victim) if claim.uid not in rehearsed
            ]
            if bid.is_vetted(plan) and not unrehearsed:
                await self._carry_out(bid, plan)
                return
            await bid.vet(vetting, plan)
            rehearsed |= await self._evictions.rehearse(unrehearsed)
            bid.spared |= self._evictions.spared()
            if not await self._still_leading():
                return

    async def _carry_out(self, bid: Bid, plan: Plan) -> None:
        pool, claim = self._pool, plan.rooms[0].claim
        for tenancy in plan.displaced:
            if tenancy.stage is Stage.BOUND:
                pool.departures.expect(tenancy.claim.uid)
            elif displaced := pool.holds.of(tenancy.claim.uid):
                pool.holds.drop(displaced)
        hold = pool.holds.make(plan.rooms, bid.needed, bid.gang)
        # Those under a budget go first: if one is refused after all, the others are spared.
        victims = sorted(filter(_running, plan.victims), key=lambda victim: not victim.budgets)
        if victims and hold.members:
            pods = count_of(sum(len(_running(each)) for each in victims), "pod")
            nodes = ", ".join(dict.fromkeys(room.node for room in plan.rooms))
            message = f"evicting {pods} to make room on {nodes}"
            self._events.record("Pod", metadata_of(claim), "Preempting", message, warning=False)
        for victim in victims:
            if not hold.members:
                for spared in _running(victim):
                    pool.departures.call_off(spared.uid)
            elif not await self._evictions.evict_together(_running(victim), *_explanation(victim, claim)):
                pool.holds.drop(hold)


def _running(victim: Victim) -> list[Claim]:
    return [each.claim for each in victim.tenancies if each.stage is Stage.BOUND]


def _explanation(victim: Victim, claim: Claim) -> tuple[str, str]:
    """The victim's owner may have no right to see another namespace's pods, so those are not named."""
    gang = victim.tenancies[0].claim.gang
    subject = f"evicted with its gang {gang[1]}" if gang and len(victim.tenancies) > 1 else "evicted"
    if victim.reclaimed:
        return (
            "Reclaimed",
            f"{subject}: it ran on borrowed cards, which the namespace {claim.namespace} is guaranteed",
        )
    preemptor = (
        claim.name if victim.namespace == claim.namespace else f"a pod of the namespace {claim.namespace}"
    )
    return "Preempted", f"{subject} for {preemptor}, which has the priority {claim.priority}"
