"""What an init container puts in the shared volume for the container that uses CUDA."""

import shutil
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from gpupool import assets
from gpupool.errors import GpupoolError
from gpupool.files import write_atomically
from gpupool.model.grant import Grant
from gpupool.remote import engine, names
from gpupool.shim.install import CORE, STAND_INS
from gpupool.shim.tenant import preload_list
from gpupool.tunnel.elf import GLIBC, Library, private_name

LISTENER_LIBRARY = "libgpupool-listener.so"
CXX_RUNTIME = ("libstdc++.so.6", "libgcc_s.so.1")
NODES_SMI = f'#!/bin/sh\nexec /usr/bin/{names.SMI} "$@"\n'
NO_SMI = f"#!/bin/sh\necho 'gpupool: the image remote.engine.clientImage has no {names.SMI}.' >&2\nexit 127\n"


def install_launcher(shared: Path) -> None:
    for name in (names.LAUNCHER, LISTENER_LIBRARY):
        _install(shared / name, (assets.native_dir("remote") / name).read_bytes())


def install_client(shared: Path, grant: Grant) -> None:
    """The container's /etc/ld.so.preload is ours whatever the Grant, since a pod's mounts are fixed before it
    is placed. It lies over the agent's, so for a local Grant it says what the agent's does. Likewise its
    nvidia-smi."""
    if grant.legs:
        folder = shared / names.CLIENT_FOLDER
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        for component, name in (*(("shim", each) for each in STAND_INS), ("remote", CORE)):
            _install(folder / name, (assets.native_dir(component) / name).read_bytes())
        if (copied := shared / names.COPIED_FOLDER / names.SMI).exists():
            _install(shared / names.SMI, copied.read_bytes())
        elif not (shared / names.SMI).exists():
            _install(shared / names.SMI, NO_SMI.encode())
        _install_engine(shared / names.COPIED_FOLDER, folder)
        preload = preload_list(str(folder))
    else:
        _install(shared / names.SMI, NODES_SMI.encode())
        preload = b"" if all(each.whole for each in grant.containers) else preload_list()
    write_atomically(shared / names.PRELOAD_FILE, preload, mode=0o444)


def _install_engine(copied: Path, folder: Path) -> None:
    """Each of the engine's libraries in two variants: `alone`, and `joined` to the program's C++ runtime."""
    own = [PurePosixPath(path).name for path in engine.CLIENT_LIBRARIES]
    if not copied.is_dir() and (folder / f"{own[-1]}.alone").exists():
        return  # the kubelet has repeated this container
    files = (path for path in copied.glob("*.so*") if not GLIBC.fullmatch(path.name))
    libraries = {path.name: Library(path.name, path.read_bytes()) for path in files}
    if missing := [name for name in own if name not in libraries]:
        raise GpupoolError(f"the container {names.COPY_CONTAINER} did not copy {missing[0]}. See its log.")
    private = {name: private_name(name) for name in libraries if name not in own}
    for name, new_name in private.items():
        _install(folder / new_name, libraries[name].renamed(private))
    for name in own:
        for variant, spared in (("joined", CXX_RUNTIME), ("alone", ())):
            renames = {old: new for old, new in private.items() if old not in spared}
            _install(folder / f"{variant}-{name}", libraries[name].renamed(renames))
            order = _load_order(
                [each for each in libraries[name].needed if each in renames], libraries, private
            )
            plan = [*map(private_name, order), f"{variant}-{name}", ""]
            write_atomically(folder / f"{name}.{variant}", "\n".join(plan).encode())
    shutil.rmtree(copied)


def _load_order(wanted: list[str], libraries: Mapping[str, Library], private: Collection[str]) -> list[str]:
    """Each after those that it needs: they are on no search path, so only a loaded one is found by name."""
    order: list[str] = []
    for name in wanted:
        needed = [each for each in libraries[name].needed if each in private]
        order += [*_load_order(needed, libraries, private), name]
    return list(dict.fromkeys(order))


def _install(path: Path, content: bytes) -> None:
    write_atomically(path, content, mode=0o555)
