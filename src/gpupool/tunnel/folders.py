"""The three volumes of a pod, as its programs see them."""

from dataclasses import dataclass
from pathlib import Path

from gpupool.errors import GpupoolError
from gpupool.files import write_atomically
from gpupool.model import stored
from gpupool.model.grant import Grant
from gpupool.remote import names
from gpupool.remote.link import Link


@dataclass(frozen=True)
class Folders:
    keys: Path
    facts: Path
    shared: Path
    termination_log: Path  # the kubelet puts it in the container's status

    @classmethod
    def under(cls, root: Path) -> "Folders":
        def folder(volume: str) -> Path:
            return root.absolute() / names.mount_path(volume).lstrip("/")

        volumes = (names.KEYS_VOLUME, names.FACTS_VOLUME, names.SHARED_VOLUME)
        keys, facts, shared = map(folder, volumes)
        return cls(keys, facts, shared, root / "dev/termination-log")

    def grant(self) -> Grant:
        if not (text := (self.facts / names.GRANT_FILE).read_bytes()):
            raise GpupoolError("this pod has no Grant. Only gpupool's scheduler may bind it.")
        return stored.decode(text, Grant)

    def link(self) -> Link:
        """Empty until the controller has written it."""
        text = (self.facts / names.LINK_FILE).read_bytes()
        return stored.decode(text, Link) if text else Link()

    def write_state(self, state: str) -> None:
        """For the probes, and for the tenant's first CUDA call."""
        write_atomically(self.shared / names.STATE_FILE, f"{state}\n".encode())
