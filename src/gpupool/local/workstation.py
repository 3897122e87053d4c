"""The shares of one machine: the cluster's ledger, placement and watchdog, over claims instead of pods."""

import pwd
import socket
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpupool.agent.containers.tenants import Key, Tenant
from gpupool.agent.elastic.arbiter import Arbiter
from gpupool.agent.elastic.standing import busy_shares
from gpupool.agent.hardware.machine import Machine
from gpupool.agent.settings import WatchdogSettings
from gpupool.agent.watchdog import Use, Watchdog, measure, memory_maps
from gpupool.errors import GpupoolError
from gpupool.local import protocol
from gpupool.local.claims import read_claims, read_elastic_claims
from gpupool.local.elastic import survey
from gpupool.local.lineage import ancestor_among
from gpupool.model.card import Card
from gpupool.model.enforcement import TenantState
from gpupool.model.grant import CardShare, ContainerGrant, Grant
from gpupool.model.request import Request
from gpupool.overview.report import Report, TenantRow, card_row
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.node_search import fit_on_node
from gpupool.scheduling.refusals.refusal import explain
from gpupool.scheduling.settings import PlacementSettings
from gpupool.scheduling.turns_compute import with_present_cap

SETTINGS = PlacementSettings()
# A share keeps its key, and so its turn, whether or not its `gpupool run` is connected.
CONTAINER = "main"


@dataclass(eq=False)
class Session:
    """One connected `gpupool run`."""

    pid: int
    uid: int
    tenant: Tenant | None = None
    program: str = ""

    def hold(self, share_id: str, cards: tuple[CardShare, ...], elastic: bool) -> None:
        try:
            user = pwd.getpwuid(self.uid).pw_name
        except KeyError:
            user = str(self.uid)
        grant = ContainerGrant(container=CONTAINER, cards=cards, elastic=elastic)
        self.tenant = Tenant(uid=share_id, namespace=user, pod=str(self.pid), grant=grant)


class Workstation:
    def __init__(self, machine: Machine, pool: str, arbiter: Arbiter) -> None:
        self._arbiter = arbiter
        self.machine, self._pool, self._name = machine, pool, socket.gethostname()
        self.sessions: set[Session] = set()
        self._watchdog = Watchdog(WatchdogSettings())
        self._ledger = Ledger()
        self._tenants: list[Tenant] = []
        self._uses: dict[Key, Use] = {}
        self._states: dict[Key, TenantState] = {}

    def take_stock(self, began_at: float) -> None:
        """`began_at` is from before the cards were read."""
        elastic = read_elastic_claims(self._pool)
        attached = {session.tenant.uid: session.tenant for session in self.sessions if session.tenant}
        # A caller from another PID namespace has PID 0, and its processes cannot be traced.
        by_pid = {session.pid: session.tenant for session in self.sessions if session.tenant and session.pid}
        # Their `gpupool run` was killed, or has not yet found this agent.
        detached = [
            Tenant(
                uid=share_id,
                namespace="?",
                pod=share_id,
                grant=ContainerGrant(container=CONTAINER, cards=tuple(cards), elastic=share_id in elastic),
            )
            for share_id, cards in read_claims(self._pool).items()
            if share_id not in attached
        ]
        self._tenants = [*attached.values(), *detached]

        def owner_of(pid: int) -> Key | None:
            runner = ancestor_among(pid, by_pid) if _is_gpu_process(pid) else None
            return by_pid[runner].key if runner else None

        self._uses = measure(self.machine, owner_of)
        self._states = self._watchdog.inspect([s.tenant for s in self.sessions if s.tenant], self._uses)
        cards = tuple(
            self.machine.card(uuid, self._unaccounted_mib(uuid, detached)) for uuid in self.machine.facts
        )
        self._ledger = self._with_shares(cards)
        self._arbiter.observe(survey(self._pool, began_at, cards, self._tenants, elastic, self._uses))

    def require_own(self, session: Session, share_id: str) -> None:
        """Anyone can list the shares' names, and the watchdog's verdict goes by them."""
        for other in self.sessions:
            if other.tenant and other.tenant.uid == share_id and other.uid != session.uid:
                raise GpupoolError(f"the share {share_id} is another user's.")

    def grant(self, request: Request) -> protocol.Granted | protocol.Refused:
        cards = self._ledger.cards(self._name)
        taken = [card for card in cards if card.exclusive and self._is_in_use(card.uuid)]
        open_cards = self._with_shares(tuple(card for card in cards if card not in taken))
        if grant := fit_on_node(open_cards, request, self._name, SETTINGS):
            return protocol.Granted(grant.containers[0].cards, self.machine.driver.version, request.elastic)
        if taken and fit_on_node(self._ledger, request, self._name, SETTINGS):
            indexes = ",".join(str(card.index) for card in taken)
            return protocol.Refused(
                "CardExclusive: it fits only on a card that is in use and in exclusive-process compute mode. "
                f"To share such cards, run `nvidia-smi -i {indexes} -c DEFAULT` as root.",
                may_fit_later=True,
            )
        empty = Ledger()
        empty.set_cards(
            self._name, tuple(msgspec.structs.replace(c, unaccounted_mib=0, healthy=True) for c in cards)
        )
        refusal = explain(self._ledger, request, [self._name], {}, SETTINGS)
        return protocol.Refused(str(refusal), fit_on_node(empty, request, self._name, SETTINGS) is not None)

    def _with_shares(self, cards: tuple[Card, ...]) -> Ledger:
        ledger = Ledger()
        ledger.set_cards(self._name, cards)
        for tenant in self._tenants:
            ledger.hold(tenant.uid, Grant(node=self._name, containers=(tenant.grant,)))
        return ledger

    def _is_in_use(self, uuid: str) -> bool:
        reading = self.machine.readings[uuid]
        computing = reading.memory_by_pid.keys() - reading.drawing_pids
        return bool(computing) or any(tenant.grant.memory_mib_on(uuid) for tenant in self._tenants)

    def update_for(self, tenant: Tenant) -> protocol.Update:
        standings, elastic = self._arbiter.standings, tenant.grant.elastic
        busy = busy_shares(standings, but=tenant.key)
        cards = (
            with_present_cap(share, self._ledger.booked(self._name, share.uuid), busy, elastic=elastic)
            for share in tenant.grant.cards
        )
        overrun = self._states[tenant.key].overrun
        must_leave = standings[tenant.key].must_leave if tenant.key in standings else None
        return protocol.Update(
            tuple(cards),
            overrun,
            tuple(sorted(self._uses[tenant.key].pids)) if overrun else (),
            must_leave=must_leave,
            leaving_pids=tuple(sorted(self._arbiter.pids(tenant.key))) if must_leave else (),
            awaits_room=not elastic and self._arbiter.owes(share.uuid for share in tenant.grant.cards),
        )

    def report(self) -> Report:
        rows = []
        for card in self._ledger.cards(self._name):
            tenants = [
                self._row(tenant, share)
                for tenant in self._tenants
                for share in tenant.grant.cards
                if share.uuid == card.uuid
            ]
            rows.append(card_row(self._name, card, self._ledger.booked(self._name, card.uuid), tenants))
        return Report(cards=rows)

    def _row(self, tenant: Tenant, share: CardShare) -> TenantRow:
        program = next((each.program for each in self.sessions if each.tenant is tenant), "?")
        grant = msgspec.structs.replace(tenant.grant, container="".join(filter(str.isprintable, program)))
        state = self._states.get(tenant.key)
        if state and (standing := self._arbiter.standings.get(tenant.key)):
            state = standing.added_to(state)
        return TenantRow.of(tenant.namespace, tenant.pod, grant, share, state)

    def _may_hold_mib(self, tenant: Tenant, uuid: str) -> int:
        standing = self._arbiter.standings.get(tenant.key)
        return standing.held.get(uuid, 0) if standing else tenant.grant.memory_mib_on(uuid)

    def _unaccounted_mib(self, uuid: str, detached: list[Tenant]) -> int:
        """Inside a container, NVML's PIDs are the host's or are hidden. Memory that cannot be traced is
        taken to be that of the shares with no traced process, as far as their Grants go."""

        def granted_mib(tenants: list[Tenant]) -> int:
            return sum(self._may_hold_mib(tenant, uuid) for tenant in tenants)

        reading = self.machine.readings[uuid]
        traced_mib = sum(mib or 0 for pid, mib in reading.memory_by_pid.items() if _is_gpu_process(pid))
        strangers_mib = traced_mib - sum(use.memory_mib_by_uuid.get(uuid, 0) for use in self._uses.values())
        unseen = [
            tenant for tenant in self._tenants if tenant.key not in self._uses and tenant not in detached
        ]
        untraced_mib = max(0, (reading.used_mib or 0) - traced_mib - granted_mib(unseen))
        return max(0, strangers_mib + untraced_mib - granted_mib(detached))


def _is_gpu_process(pid: int) -> bool:
    """A PID of another namespace may happen to name a process here."""
    maps = memory_maps(pid)
    return Path(f"/proc/{pid}").exists() if maps is None else "libcuda" in maps or "nvidia" in maps
