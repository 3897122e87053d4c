"""The folder that holds one sandbox's state."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

STATE_VARIABLE = "GPUPOOL_SANDBOX_DIR"
INSIDE_VARIABLE = "GPUPOOL_INSIDE_SANDBOX"
CONTROL = "control"


@dataclass(frozen=True)
class State:
    """Only `running`, `logs` and `lock` are the sandbox's: anything else in the folder is left alone."""

    folder: Path

    @classmethod
    def at(cls, folder: Path | str | None = None) -> "State":
        default = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "gpupool" / "sandbox"
        return cls(Path(folder or os.environ.get(STATE_VARIABLE) or default).expanduser().resolve())

    @property
    def running(self) -> Path:
        return self.folder / "sandbox-cluster"

    @property
    def logs(self) -> Path:
        """Outlives the cluster, until the next `up`."""
        return self.folder / "sandbox-logs"

    @property
    def lock(self) -> Path:
        return self.folder / "sandbox.lock"

    @property
    def plan(self) -> Path:
        """Written last by `up`, so it also says that the start-up finished."""
        return self.running / "plan.json"

    @property
    def pki(self) -> Path:
        return self.running / "pki"

    @property
    def kubeconfig(self) -> Path:
        return self.pki / "admin.conf"

    @property
    def tools(self) -> Path:
        return self.running / "bin"

    @property
    def registry(self) -> Path:
        return self.running / "registry"

    @property
    def cgroup_name(self) -> str:
        """Derived, not stored: `down` finds every process even if the folder has been deleted."""
        # Containers can share a cgroup tree and still have different folders under one path.
        identity = f"{self.folder} {Path('/proc/self/ns/pid').readlink()}"
        return "gpupool-sandbox-" + hashlib.sha256(os.fsencode(identity)).hexdigest()[:12]
