"""The arbiter under `gpupool run`. Each elastic share brings its own terms, in one more claim."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from gpupool.agent.containers.tenants import Key, Tenant
from gpupool.agent.elastic.announcer import Reason
from gpupool.agent.elastic.arbiter import Arbiter, Survey
from gpupool.agent.elastic.borrower import Member
from gpupool.agent.elastic.host_memory import HostMemory
from gpupool.agent.elastic.journal import Journal
from gpupool.agent.elastic.memory_cgroups import MemoryCgroups
from gpupool.agent.settings import ElasticSettings
from gpupool.agent.watchdog import Use
from gpupool.local.claims import ElasticClaim, turns_address
from gpupool.model.card import Card

log = logging.getLogger(__name__)
CGROUPS = MemoryCgroups(Path("/sys/fs/cgroup"), may_be_nested=True)


def new_arbiter(folder: Path, driver_version: str, look: Callable[[], None]) -> Arbiter:
    host = HostMemory(CGROUPS, ElasticSettings().host_margin_mib)
    return Arbiter(Journal(folder / "turns.json"), host, driver_version, _log_event, look)


def survey(
    pool: str,
    began_at: float,
    cards: Sequence[Card],
    tenants: Sequence[Tenant],
    claims: Mapping[str, ElasticClaim],
    uses: Mapping[Key, Use],
) -> Survey:
    reserved_mib: Counter[str] = Counter()
    for tenant in (tenant for tenant in tenants if not tenant.grant.elastic):
        reserved_mib.update({share.uuid: share.memory_mib for share in tenant.grant.cards})
    return Survey(
        began_at=began_at,
        members=[
            Member(tenant, claim.terms, turns_address(pool, tenant.uid), partial(_may_speak_for, claim.uid))
            for tenant in tenants
            if (claim := claims.get(tenant.uid))
        ],
        unreserved_mib={card.uuid: card.memory_mib - reserved_mib[card.uuid] for card in cards},
        unaccounted_mib={card.uuid: card.unaccounted_mib for card in cards},
        uses=uses,
    )


def _may_speak_for(owner_uid: int, _pid: int, uid: int) -> bool:
    """A program that root started may have taken any UID."""
    return owner_uid in (uid, 0) or uid == 0


def _log_event(key: Key, reason: Reason, message: str) -> None:
    log.warning("%s: share %s %s", reason, key[0], message)
