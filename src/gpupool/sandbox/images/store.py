"""Images in the OCI format, in a folder that the registry serves."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpupool.files import write_atomically
from gpupool.sandbox.host import architecture
from gpupool.sandbox.images.layers import Layer
from gpupool.sandbox.images.registry import MANIFEST_TYPE, tag_path

SEARCH_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Image:
    layers: Sequence[Layer]
    entrypoint: Sequence[str] = ()
    command: Sequence[str] = ()
    variables: Sequence[str] = ()
    user: str = ""

    @property
    def configuration(self) -> dict[str, Any]:
        process = {
            "Entrypoint": self.entrypoint,
            "Cmd": self.command,
            "Env": [SEARCH_PATH, *self.variables],
            "User": self.user,
        }
        rootfs = {"type": "layers", "diff_ids": [layer.digest for layer in self.layers]}
        return {"os": "linux", "architecture": architecture().debian, "config": process, "rootfs": rootfs}

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.configuration).encode()).hexdigest()[:12]


class ImageStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.blobs = folder / "blobs"
        self.blobs.mkdir(parents=True, exist_ok=True)

    def publish(self, reference: str, image: Image) -> None:
        configuration = self._add_json(image.configuration)
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": self._describe(configuration, "application/vnd.oci.image.config.v1+json"),
            "layers": [
                self._describe(layer.path, "application/vnd.oci.image.layer.v1.tar") for layer in image.layers
            ],
        }
        tag = tag_path(self.folder, reference)
        tag.parent.mkdir(exist_ok=True)
        write_atomically(tag, self._add_json(manifest).name.encode())

    def _add_json(self, document: object) -> Path:
        content = json.dumps(document).encode()
        path = self.blobs / hashlib.sha256(content).hexdigest()
        write_atomically(path, content)
        return path

    def _describe(self, blob: Path, media_type: str) -> dict[str, object]:
        if not (self.blobs / blob.name).exists():
            (self.blobs / blob.name).symlink_to(blob)
        return {"mediaType": media_type, "digest": f"sha256:{blob.name}", "size": blob.stat().st_size}
