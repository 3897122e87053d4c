"""Who holds what, written before anyone is told, so that the next agent does not lend it again."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

from gpupool.agent.containers.tenants import Key
from gpupool.model import stored
from gpupool.scheduling.turns import Sizes

log = logging.getLogger(__name__)


class _Entries(stored.Stored, frozen=True, kw_only=True):
    held: list[tuple[Key, dict[str, int]]]


class Journal:
    """Without it, NVML and the processes' own reports still show all but a turn that has only just begun."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.held: Mapping[Key, Sizes] = {}
        try:
            self.held = dict(stored.decode(path.read_bytes(), _Entries).held)
        except FileNotFoundError:
            pass
        except (OSError, stored.UnreadableError) as error:
            log.warning("ignoring %s: %s", path, error)

    def write(self, held: Mapping[Key, Sizes]) -> None:
        """One write in place. An fsync or a rename would wait for the disk, and no turn outlives a reboot."""
        if held == self.held:
            return
        self.held = held
        text = stored.encode(_Entries(held=[(key, dict(held[key])) for key in held])).encode()
        try:
            self._path.touch()
            with self._path.open("r+b", buffering=0) as file:
                file.write(text.ljust(os.fstat(file.fileno()).st_size))
        except OSError as error:
            log.error("writing %s: %s", self._path, error)
