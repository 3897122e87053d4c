"""SELinux labels on what the agent mounts into tenants.

The kubelet does not relabel a device plugin's mounts, and a confined container may not touch `var_lib_t`.
A new file takes its folder's type, so the labels are set once, at start. That covers a tenant's socket
too: container-selinux lets every container connect to a privileged one if it may write the socket's file.
"""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

log = logging.getLogger(__name__)
ATTRIBUTE = "security.selinux"
# With no categories, as `podman run -v DIR:z` leaves it: the mounts alone keep tenants apart.
SHARED_LABEL = b"system_u:object_r:container_file_t:s0\0"
# Named one by one, so that nothing which a tenant has put in its `usage` folder is visited.
MOUNTED = {
    "shim": ("*", "*/*"),
    "tenants": ("*", "*/*", "*/*/*", "*/*/limits/*", "*/*/usage/ledger"),
}


def label_tenant_mounts(state_dir: Path, host_root: Path) -> None:
    """Does nothing on a node without SELinux. A permissive one is labelled, as it may enforce later."""
    if not (host_root / "sys/fs/selinux/enforce").exists():
        return
    try:
        for path in _mounted_paths(state_dir):
            os.setxattr(path, ATTRIBUTE, SHARED_LABEL, follow_symlinks=False)
    except OSError as error:
        # Whole cards need no mounts, and a file system mounted with `context=` needs no labels.
        log.error(
            "cannot set the SELinux label of %s: %s. Shares may be unable to load the shim. "
            "Run `chcon -R -t container_file_t %s` on the node, or move agent.stateDir.",
            error.filename,
            error.strerror,
            state_dir,
        )


def _mounted_paths(state_dir: Path) -> Iterator[Path]:
    for name, patterns in MOUNTED.items():
        root = state_dir / name
        root.mkdir(parents=True, exist_ok=True)
        yield root
        for pattern in patterns:
            yield from root.glob(pattern)
