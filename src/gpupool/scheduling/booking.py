"""The arithmetic of one card: what tenants take from it, and whether that fits.

For memory and compute alike, `reserved + sum(elastic) / ratio` and `reserved + max(elastic)` must fit.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple, Self

import msgspec

from gpupool.model.card import SLOTS_PER_CARD, Card
from gpupool.model.grant import CardShare, ContainerGrant
from gpupool.model.request import Role
from gpupool.scheduling.settings import PlacementSettings


class Loan(NamedTuple):
    """One pod's elastic shares on a card. They count as one, so that a pod never waits for itself."""

    memory_mib: int
    compute_percent: int
    tenants_without_compute: int


class Booking(msgspec.Struct, frozen=True, gc=False):
    # Reserved: held whether used or not. Elastic shares are not in these two.
    memory_mib: int = 0
    compute_percent: int = 0
    # Containers of every kind, elastic ones too.
    tenants: int = 0
    whole_tenants: int = 0
    # Reserved shares that named no compute figure.
    tenants_without_compute: int = 0
    # Elastic: held only while in use. Sorted, so that equal bookings compare equal.
    loans: tuple[Loan, ...] = ()

    @classmethod
    def of(cls, share: CardShare, *, whole: bool, elastic: bool = False) -> Self:
        compute_percent, no_compute = share.compute_percent or 0, int(share.compute_percent is None)
        if elastic and not whole:
            return cls(tenants=1, loans=(Loan(share.memory_mib, compute_percent, no_compute),))
        return cls(share.memory_mib, compute_percent, 1, int(whole), no_compute)

    @property
    def reserved(self) -> "Booking":
        return msgspec.structs.replace(self, loans=())

    @property
    def elastic_memory_mib(self) -> int:
        return sum(loan.memory_mib for loan in self.loans)

    @property
    def elastic_compute_percent(self) -> int:
        return sum(loan.compute_percent for loan in self.loans)

    def __add__(self, other: "Booking") -> "Booking":
        return Booking(
            self.memory_mib + other.memory_mib,
            self.compute_percent + other.compute_percent,
            self.tenants + other.tenants,
            self.whole_tenants + other.whole_tenants,
            self.tenants_without_compute + other.tenants_without_compute,
            tuple(sorted(self.loans + other.loans)) if other.loans else self.loans,
        )

    def __sub__(self, other: "Booking") -> "Booking":
        loans = self.loans
        for loan in other.loans:
            position = loans.index(loan)
            loans = loans[:position] + loans[position + 1 :]
        return Booking(
            self.memory_mib - other.memory_mib,
            self.compute_percent - other.compute_percent,
            self.tenants - other.tenants,
            self.whole_tenants - other.whole_tenants,
            self.tenants_without_compute - other.tenants_without_compute,
            loans,
        )

    def beside(self, other: "Booking") -> "Booking":
        """Two parts of one pod that run at the same time."""
        total = self + other
        if len(total.loans) < 2:
            return total
        return msgspec.structs.replace(total, loans=(Loan(*map(sum, zip(*total.loans, strict=True))),))

    def peak(self, other: "Booking") -> "Booking":
        """Two stages of one pod."""
        loans = self.loans + other.loans
        return Booking(
            max(self.memory_mib, other.memory_mib),
            max(self.compute_percent, other.compute_percent),
            max(self.tenants, other.tenants),
            max(self.whole_tenants, other.whole_tenants),
            max(self.tenants_without_compute, other.tenants_without_compute),
            (Loan(*map(max, zip(*loans, strict=True))),) if loans else (),
        )


NOTHING = Booking()


class Obstacle(StrEnum):
    """Why a card cannot carry a booking. The values are reason codes."""

    TAKEN = "NoFreeCard"
    MEMORY = "InsufficientMemory"
    COMPUTE = "InsufficientCompute"
    TENANTS = "TooManyTenants"


def obstacle(card: Card, total: Booking, settings: PlacementSettings) -> Obstacle | None:
    """What stops `card` from carrying `total`, if anything."""
    if total.whole_tenants:
        return Obstacle.TAKEN if total.tenants > 1 or card.has_outside_user else None
    if free_memory_mib(card, total, settings) < 0:
        return Obstacle.MEMORY
    if free_compute_percent(total, settings) < 0:
        return Obstacle.COMPUTE
    return Obstacle.TENANTS if total.tenants > SLOTS_PER_CARD else None


def free_memory_mib(card: Card, booked: Booking, settings: PlacementSettings, elastic: bool = False) -> int:
    """The most that one more share could ask, reserved or `elastic`. Negative on an overbooked card."""
    unreserved = card.grantable_mib - booked.memory_mib
    if not booked.loans:
        return unreserved
    sizes = [loan.memory_mib for loan in booked.loans]
    return _free(unreserved, sum(sizes), sizes, settings.oversubscription_ratio, elastic)


def free_compute_percent(booked: Booking, settings: PlacementSettings, elastic: bool = False) -> int:
    """The same for compute. Shares with no figure live on one floor, which is reserved if any of them is."""
    floor = settings.compute_floor_percent
    unreserved = 100 - booked.compute_percent - (floor if booked.tenants_without_compute else 0)
    if not booked.loans:
        return unreserved
    floors = [
        floor if loan.tenants_without_compute and not booked.tenants_without_compute else 0
        for loan in booked.loans
    ]
    sizes = [loan.compute_percent + own for loan, own in zip(booked.loans, floors, strict=True)]
    lent = booked.elastic_compute_percent + max(floors)
    return _free(unreserved, lent, sizes, settings.oversubscription_ratio, elastic)


def _free(unreserved: int, lent: int, sizes: Sequence[int], ratio: float, elastic: bool) -> int:
    # Whole numbers keep the two answers exact, and so in step with each other.
    hundredths = round(ratio * 100)
    reservable = unreserved - max(*sizes, -(-lent * 100 // hundredths))
    if not elastic or reservable < 0:
        return reservable
    return min(unreserved, unreserved * hundredths // 100 - lent)


def stages(containers: Iterable[ContainerGrant]) -> Iterator[dict[str, Booking]]:
    """What a pod takes from each card during each init container, and then for the rest of its life."""
    staying: dict[str, Booking] = {}
    for container in containers:
        running = dict(staying)
        for share in container.cards:
            added = Booking.of(share, whole=container.whole, elastic=container.elastic)
            running[share.uuid] = running[share.uuid].beside(added) if share.uuid in running else added
        if container.role is Role.INIT:
            yield running
        else:
            staying = running
    yield staying


def footprint(containers: Iterable[ContainerGrant]) -> dict[str, Booking]:
    """A pod holds its peak for life, as with CPU: init containers run again when its sandbox restarts."""
    peak: dict[str, Booking] = {}
    for stage in stages(containers):
        for uuid, booking in stage.items():
            peak[uuid] = peak[uuid].peak(booking) if uuid in peak else booking
    return peak
