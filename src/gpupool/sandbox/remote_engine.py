"""Images of a supplied copy of the engine for remote cards, laid out as its published ones are."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gpupool.assets import native_dir
from gpupool.errors import GpupoolError
from gpupool.remote import engine
from gpupool.remote.names import SMI
from gpupool.sandbox.host import architecture
from gpupool.sandbox.images.layers import Layer, build_layer, copy_file
from gpupool.sandbox.images.store import Image, ImageStore
from gpupool.tunnel.elf import GLIBC

_DRIVER = re.compile(r"libcuda\.so|libnvidia-")  # each node gives the server its own
_LDD_LINE = re.compile(r"^\s*(\S+) => (not found|/.*?)(?: \(0x\w+\))?$", re.MULTILINE)


def checked_engine(folder: Path) -> str:
    """Returns its absolute path."""
    folder, files = Path(folder).resolve(), engine.FILES
    if missing := [name for name in files if not (folder / name).is_file()]:
        raise GpupoolError(
            f"{folder} is not a copy of the engine: it has no {', '.join(missing)}. "
            f"Put there what LUPINE's server and client images have in {engine.ROOT}."
        )
    dependencies(folder, files)
    return str(folder)


def publish_engine(folder: Path, base: Layer, base_root: Path, store: ImageStore) -> Path:
    """Returns a file of chart values that turn remote cards on with these images."""

    def publish(side: str, files: Sequence[str], variables: Sequence[str]) -> str:
        layer = build_layer(lambda root: _add_engine(folder, files, base_root, root), store.blobs)
        image = Image([base, layer], variables=variables)
        reference = f"gpupool.local/engine-{side}:dev-{image.fingerprint}"
        store.publish(reference, image)
        return reference

    images = {
        "serverImage": publish("server", [engine.SERVER_PROGRAM], ["NVIDIA_VISIBLE_DEVICES=all"]),
        "clientImage": publish("client", engine.CLIENT_LIBRARIES, []),
    }
    values = store.folder / "remote-engine-values.json"
    values.write_text(json.dumps({"remote": {"enabled": True, "engine": images}}))
    return values


def _add_engine(folder: Path, files: Sequence[str], base_root: Path, root: Path) -> None:
    for name in files:
        copy_file(folder / name, target := root / engine.ROOT.lstrip("/") / name)
        target.chmod(0o755)  # an archive may have lost the mode
    if engine.SERVER_PROGRAM not in files:
        smi = own if (own := folder / "bin" / SMI).is_file() else native_dir("simulated_driver") / SMI
        copy_file(smi, target := root / "usr/bin" / SMI)
        target.chmod(0o755)
    libraries = Path("usr/lib", architecture().triplet)
    for name, path in dependencies(folder, files).items():
        if not (base_root / libraries / name).exists():
            copy_file(path, root / libraries / name)


def dependencies(folder: Path, files: Sequence[str]) -> dict[str, Path]:
    """Looked for in the folder's lib/, and then on this machine."""
    found = {}
    for file in files:
        variables = os.environ | {"LD_LIBRARY_PATH": "lib", "LC_ALL": "C"}
        listing = subprocess.run(
            ["ldd", file], cwd=folder, env=variables, capture_output=True, text=True, check=False
        )
        if listing.returncode:
            raise GpupoolError(f"{folder / file} is not built for this machine ({architecture().debian}).")
        for name, path in _LDD_LINE.findall(listing.stdout.replace(" => lib/", f" => {folder}/lib/")):
            if _DRIVER.match(name) or GLIBC.fullmatch(Path(name).name):
                continue
            if path == "not found":
                raise GpupoolError(
                    f"{folder / file} needs {name}. Install it on this machine, or copy it to {folder}/lib."
                )
            found[name] = Path(path)
    return found
