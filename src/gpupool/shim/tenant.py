"""One tenant's files. The shim finds them beside the folder that it was loaded from.

lib/            the shim              read-only
limits/limits   the share             read-only, replaced by rename
limits/turns    the agent's socket    for an elastic share in a container
usage/ledger    what processes hold   written by the tenant, so never mapped or trusted here
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from gpupool.errors import GpupoolError
from gpupool.files import write_atomically
from gpupool.shim.install import EXEC_HOOKS, STAND_INS
from gpupool.shim.limits import Limits, encode_limits

# At the top of the tree, where no volume of the pod's own can cover it.
CONTAINER_ROOT = "/.gpupool"
SOCKET = "limits/turns"
SOCKET_IN_CONTAINER = f"{CONTAINER_ROOT}/{SOCKET}"


class Mount(msgspec.Struct, frozen=True):
    host_path: Path
    container_path: str
    read_only: bool


def write_limits(tenant_dir: Path, limits: Limits) -> None:
    """Running processes follow the new figures within about 0.1 s."""
    content = encode_limits(limits)
    with _explaining_failures(tenant_dir):
        write_atomically(_make_folder(tenant_dir / "limits") / "limits", content, mode=0o444)


def prepare_tenant(tenant_dir: Path, shim_dir: Path, limits: Limits) -> list[Mount]:
    """Makes a container's files and returns its mounts. Safe to repeat while the container runs."""
    write_limits(tenant_dir, limits)
    preload = tenant_dir / "ld.so.preload"
    with _explaining_failures(tenant_dir):
        _make_ledger(tenant_dir)
        # The one single-file mount. A mount pins the inode, so the content must never need to change.
        if not preload.exists():
            write_atomically(preload, preload_list(), mode=0o444)
    return [
        Mount(shim_dir, f"{CONTAINER_ROOT}/lib", read_only=True),
        Mount(tenant_dir / "limits", f"{CONTAINER_ROOT}/limits", read_only=True),
        Mount(tenant_dir / "usage", f"{CONTAINER_ROOT}/usage", read_only=False),
        Mount(preload, "/etc/ld.so.preload", read_only=True),
    ]


def preload_list(library_dir: str = f"{CONTAINER_ROOT}/lib") -> bytes:
    """The content of a container's /etc/ld.so.preload."""
    return "".join(f"{library_dir}/{name}\n" for name in STAND_INS).encode()


def host_environment(
    tenant_dir: Path,
    shim_dir: Path,
    limits: Limits,
    inherited: Mapping[str, str] = os.environ,
    *,
    across_exec: bool = False,
) -> dict[str, str]:
    """Makes a tenant's files, and returns the variables to lay over `inherited` for a plain process."""
    library_dir = tenant_dir.absolute() / "lib"
    if any(character in str(library_dir) for character in " :;$"):
        raise GpupoolError(
            f"the loader cannot preload from {library_dir}. Use a folder with no space, ':', ';' or '$'."
        )
    write_limits(tenant_dir, limits)
    with _explaining_failures(tenant_dir), suppress(FileExistsError):
        _make_ledger(tenant_dir)
        library_dir.symlink_to(shim_dir.absolute())

    def ahead_of_inherited(name: str, *entries: Path) -> str:
        return ":".join(filter(None, [*map(str, entries), inherited.get(name)]))

    preloads = (*STAND_INS, EXEC_HOOKS) if across_exec else STAND_INS
    return {
        "LD_PRELOAD": ahead_of_inherited("LD_PRELOAD", *(library_dir / name for name in preloads)),
        # Still finds the shim after a launcher script has replaced LD_PRELOAD with its allocator.
        "LD_LIBRARY_PATH": ahead_of_inherited("LD_LIBRARY_PATH", library_dir),
        # The shim reads these as positions in the share. Numbers, because vLLM cannot parse UUIDs here.
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(limits.cards)))),
    }


def _make_folder(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o755)  # whatever the umask, any UID must get in
    return folder


def _make_ledger(tenant_dir: Path) -> None:
    """An empty file that any UID can write; the shim gives it its size."""
    ledger = _make_folder(tenant_dir / "usage") / "ledger"
    with suppress(FileExistsError), ledger.open("xb") as file:  # exclusive creation follows no link
        os.fchmod(file.fileno(), 0o666)


@contextmanager
def _explaining_failures(tenant_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GpupoolError(f"cannot write the share's files in {tenant_dir}: {error}") from error
