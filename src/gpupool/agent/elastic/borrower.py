"""One elastic tenant, pieced together from what its processes report and what NVML shows."""

from collections.abc import Callable
from dataclasses import dataclass

from gpupool.agent.containers.tenants import Tenant
from gpupool.agent.elastic.protocol import Phase
from gpupool.agent.elastic.tenant_socket import Address, Link, TenantSocket
from gpupool.agent.elastic.wishes import Wishes
from gpupool.agent.settings import ElasticTerms
from gpupool.agent.watchdog import Use

FIRST_PARKING_DRIVER = 570
PARKING_IS_OFF = "parking is off (elastic.parking, or --park)"
STATE_IS_LOST = "the driver lost its GPU state in a parking or a restore"
# The driver frees a dead process's memory a little after its socket has closed.
LINGER_S = 3
HAZARDS = {
    "managed": "it holds managed memory",
    "shared": "it has shared GPU memory with another process or API",
    "ungated": "the driver parks only on x86-64",
    "driver": "the driver failed to checkpoint it",
    "lost": STATE_IS_LOST,
}


@dataclass(frozen=True)
class Member:
    tenant: Tenant
    terms: ElasticTerms
    address: Address
    is_tenant: Callable[[int, int], bool]  # of a peer's PID and UID


class Borrower:
    def __init__(self, member: Member, driver_version: str, changed: Callable[[], None]) -> None:
        """Raises OSError."""
        self.tenant, self.terms, self._driver_version = member.tenant, member.terms, driver_version
        self.socket = TenantSocket(member.address, member.is_tenant, changed)
        self.wishes = Wishes(member.tenant.started_with or member.tenant.grant.cards[0])
        self.cramped_pids: set[int] = set()  # as of the last survey
        self._seen = Use()
        self._was_on_card, self._left_card_at, self._surveyed_at = False, 0.0, 0.0
        self._was_asking = False
        self._setback: tuple[str | None, float] = None, 0

    @property
    def on_card(self) -> list[Link]:
        return [link for link in self.socket.links if link.is_on_card]

    @property
    def parked(self) -> list[Link]:
        return [link for link in self.socket.links if link.is_parked]

    @property
    def asking(self) -> list[Link]:
        return [link for link in self.socket.links if link.asks]

    @property
    def cramped(self) -> list[Link]:
        """Parked, and running out of host memory."""
        return [link for link in self.socket.links if link.pid in self.cramped_pids and link.is_parked]

    @property
    def pids(self) -> set[int]:
        return self._seen.pids | {link.pid for link in self.on_card}

    @property
    def parked_mib(self) -> int:
        """What its restore will bring back."""
        away = (each for each in self.socket.links if each.report.phase is not Phase.HOLDING)
        return sum(link.report.memory_mib for link in away)

    @property
    def awaits_survey(self) -> bool:
        """A process has left the card, by its own word or by dying, and NVML has yet to confirm it."""
        return not self.on_card and (self._surveyed_at <= self._left_card_at or bool(self._seen.pids))

    @property
    def is_ruined(self) -> bool:
        return any(link.report.hazard == "lost" for link in self.on_card)

    def has_just_left(self, now: float) -> bool:
        return self.awaits_survey and now < self._left_card_at + LINGER_S

    def surveyed(self, tenant: Tenant, seen: Use, began_at: float) -> None:
        self.tenant, self._seen, self._surveyed_at = tenant, seen, began_at

    def update(self, now: float) -> None:
        for link in self.on_card:
            if link.report.phase in (Phase.OFF, Phase.PARKED) and link.is_silent(now):
                link.hang_up()  # it was stopped while it waited, and would keep the turn unused
        if self._was_on_card and not self.on_card:
            self._left_card_at = now
        self._was_on_card = bool(self.on_card)
        self.wishes.follow(self.tenant.grant.cards[0], now)
        is_start = not (self._was_asking or self.on_card or self.parked)
        if (asking := self.asking) and is_start and self.tenant.started_with:  # only a pod can be resized
            self.wishes.hear(asking[0].report, now)
        self._was_asking = bool(asking)

    def quiet_since(self) -> float | None:
        times = [link.quiet_since for link in self.on_card]
        return None if not times or None in times else max(time or 0 for time in times)

    def host_mib_by_pid(self) -> dict[int, int]:
        """What parking would take. If NVML shows more than the processes admit to, that counts too."""
        sizes = {link.pid: link.report.memory_mib for link in self.on_card}
        if sizes:
            sizes[min(sizes)] += max(0, sum(self._seen.memory_mib_by_uuid.values()) - sum(sizes.values()))
        return sizes

    def granted_host_mib_by_pid(self) -> dict[int, int]:
        """For judging others, whom a tenant must not keep from parking by claiming more than it can hold."""
        sizes, left_mib = self.host_mib_by_pid(), sum(share.memory_mib for share in self.tenant.grant.cards)
        left_mib = max(left_mib, sum(self._seen.memory_mib_by_uuid.values()))
        for pid, mib in sizes.items():
            sizes[pid] = min(mib, left_mib)
            left_mib -= sizes[pid]
        return sizes

    def set_back(self, cause: str | None, until: float) -> None:
        """No parking is tried until then."""
        self._setback = cause, until

    def is_set_back(self, now: float) -> bool:
        return now < self._setback[1]

    def obstacle(self, now: float) -> str | None:
        """Why it cannot be parked."""
        if not self.terms.parking:
            return PARKING_IS_OFF
        if int(self._driver_version.partition(".")[0]) < FIRST_PARKING_DRIVER:
            return f"driver {self._driver_version} is older than {FIRST_PARKING_DRIVER}"
        if len(self.tenant.grant.cards) > 1:
            return "it has several cards"
        if hazard := next((link.report.hazard for link in self.on_card if link.report.hazard), None):
            return HAZARDS.get(hazard, "its shim declines")
        if self.is_set_back(now) and self._setback[0]:
            return self._setback[0]
        if self._seen.pids - {link.pid for link in self.socket.links}:
            return "one of its GPU processes does not answer, or goes round the shim"
        return None
