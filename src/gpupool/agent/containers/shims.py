"""The node's copies of the shim. A container keeps the one that it started with, since it mounts that again
at each restart, and its ledger has that one's layout."""

import asyncio
import logging
import shutil
from pathlib import Path

from gpupool.agent.containers.tenants import Key, TenantStore
from gpupool.shim import install_shim

log = logging.getLogger(__name__)
CLEAR_S = 5


class Shims:
    def __init__(self, state_dir: Path, tenants: TenantStore, source: Path | None = None) -> None:
        self._root, self._tenants = state_dir / "shim", tenants
        self._current = install_shim(self._root, source)

    def choose(self, key: Key) -> tuple[Path, str]:
        """The folder to mount, and what the container's record is to name. After a reboot it asks again."""
        earlier = next((each.shim for each in self._tenants if each.key == key), None)
        if earlier and (self._root / earlier).is_dir():
            return self._root / earlier, earlier
        # A container whose record names none may still be running on any.
        return self._current, "" if earlier == "" else self._current.name

    async def run(self) -> None:
        while True:
            self.clear_unused()
            await asyncio.sleep(CLEAR_S)

    def clear_unused(self) -> None:
        try:
            others = [each for each in self._root.iterdir() if each != self._current]
            if others and (used := self._tenants.shims()) is not None:
                for folder in (each for each in others if each.name not in used):
                    # Half of one must never pass for installed.
                    shutil.rmtree(
                        folder.rename(folder.with_name(f".removed-{folder.name.rpartition('-')[2]}"))
                    )
                    log.info("removed the shim %s, which no container uses", folder.name)
        except OSError as error:
            log.warning("removing old shims: %s", error)
