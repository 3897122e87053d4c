"""The containers that this machine has served, each with a folder that outlives the agent and a reboot."""

import logging
from collections.abc import Iterator
from pathlib import Path

from gpupool.agent.containers.litter import Litter
from gpupool.files import write_atomically
from gpupool.model import stored
from gpupool.model.grant import CardShare, ContainerGrant

log = logging.getLogger(__name__)
RECORD = "tenant.json"

Key = tuple[str, str]  # a pod's UID, and the name of one of its containers


class Tenant(stored.Stored, frozen=True, kw_only=True):
    uid: str
    namespace: str
    pod: str
    grant: ContainerGrant
    device_ids: tuple[str, ...] = ()
    # Of an elastic container: the size that its variables name, which no resize changes.
    started_with: CardShare | None = None
    # Of a share: the folder of its shim. The first release does not say.
    shim: str = ""

    @property
    def key(self) -> Key:
        return self.uid, self.grant.container


class TenantStore:
    def __init__(self, state_dir: Path) -> None:
        self._root = state_dir / "tenants"
        self._root.mkdir(parents=True, exist_ok=True)
        self._litter = Litter(state_dir / "litter")
        self._tenants: dict[Key, Tenant] = {}
        for record in sorted(self._root.glob(f"*/*/{RECORD}"), key=lambda path: path.lstat().st_mtime_ns):
            try:
                tenant = stored.decode(record.read_bytes(), Tenant)
            except stored.UnreadableError as error:
                log.error("ignoring %s: %s", record, error)
            else:
                self._tenants[tenant.key] = tenant

    def __iter__(self) -> Iterator[Tenant]:
        """In the order in which they were served."""
        return iter(list(self._tenants.values()))

    def __contains__(self, key: object) -> bool:
        return key in self._tenants

    def folder(self, tenant: Tenant) -> Path:
        return self._root.joinpath(*tenant.key)

    def add(self, tenant: Tenant) -> None:
        self.folder(tenant).mkdir(parents=True, exist_ok=True)
        write_atomically(self.folder(tenant) / RECORD, stored.encode(tenant).encode())
        self._tenants[tenant.key] = tenant

    def uids(self) -> set[str]:
        """From the disk, so that a folder with no usable record is cleaned up too."""
        return {folder.name for folder in self._root.iterdir()}

    def shims(self) -> set[str] | None:
        """Those that containers have mounted, or None if that cannot be told of one."""
        recorded = [self._tenants.get((each.parent.name, each.name)) for each in self._root.glob("*/*")]
        names = {each.shim if each else "" for each in recorded if not (each and each.grant.whole)}
        return None if "" in names else names

    def remove(self, uid: str) -> None:
        self._tenants = {key: tenant for key, tenant in self._tenants.items() if tenant.uid != uid}
        try:
            self._litter.discard(self._root / uid)
        except OSError as error:
            log.warning("removing the files of %s: %s", uid, error)
