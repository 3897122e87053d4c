"""Which cards are out of service because of an Xid, and when they come back."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from gpupool.agent.settings import HealthSettings
from gpupool.files import write_atomically
from gpupool.model import stored

log = logging.getLogger(__name__)
# Those for which NVIDIA's catalogue calls for a reset, a reboot or a repair. The rest blame the
# application, follow another Xid, or only inform; a tenant must not take its neighbours' card away.
CARD_XIDS = {
    79: "the card has fallen off the bus",
    **dict.fromkeys((48, 64, 95, 140), "uncorrectable memory error"),
    **dict.fromkeys((74, *range(144, 151)), "NVLink error"),
    **dict.fromkeys((46, 62, 109, 110, 119, 120, 136, 143, 155, 156, 158), "the card needs a reset"),
}
MAX_DOUBLINGS = 6
# After this long in service, a card's next fault counts as its first.
FORGIVEN_S = 24 * 3600


class _Outage(msgspec.Struct, frozen=True):
    xid: int
    until_s: float  # since boot
    earlier_outages: int


class _HealthFile(stored.Stored, frozen=True, kw_only=True):
    boot_id: str
    outages: dict[str, _Outage]


class XidHealth:
    """A card returns after a quiet time, which doubles with each relapse. An agent's restart does not
    shorten it; a reboot, which resets the cards, ends it."""

    def __init__(
        self, file: Path, boot_id: str, settings: HealthSettings, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._file, self._boot_id, self._settings, self._clock = file, boot_id, settings, clock
        self._outages = self._load()

    def fault(self, uuid: str) -> str | None:
        outage = self._outages.get(uuid)
        if outage is None or self._clock() >= outage.until_s:
            return None
        return f"Xid {outage.xid}: {CARD_XIDS.get(outage.xid, 'card fault')}"

    def note(self, uuid: str, xid: int) -> None:
        if xid not in CARD_XIDS or xid in self._settings.ignored_xids:
            log.info("Xid %d on %s leaves the card in service", xid, uuid)
            return
        now, last, earlier = self._clock(), self._outages.get(uuid), 0
        if last and now < last.until_s:
            # The first Xid of a burst is its cause.
            xid, earlier = last.xid, last.earlier_outages
        elif last and now < last.until_s + FORGIVEN_S:
            earlier = last.earlier_outages + 1
        quiet_s = self._settings.recovery_seconds * 2 ** min(earlier, MAX_DOUBLINGS)
        self._outages[uuid] = _Outage(xid, now + quiet_s, earlier)
        content = stored.encode(_HealthFile(boot_id=self._boot_id, outages=self._outages))
        try:
            write_atomically(self._file, content.encode())
        except OSError as error:
            log.warning("a restart would forget this Xid: %s", error)

    def _load(self) -> dict[str, _Outage]:
        try:
            saved = stored.decode(self._file.read_bytes(), _HealthFile)
        except FileNotFoundError:
            return {}
        except stored.UnreadableError as error:
            log.warning("ignoring %s: %s", self._file, error)
            return {}
        return saved.outages if saved.boot_id == self._boot_id else {}
