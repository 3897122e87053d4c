"""Program: FOLDER ADDRESS PORT. The pull half of the OCI distribution API.

The nodes use it as the mirror of every registry, so `imagePullPolicy: Always` works, and an image that the
sandbox lacks is "not found" at once.
"""

import re
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from urllib.parse import parse_qs, quote, urlsplit

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
ROUTE = re.compile(
    r"/v2/(?P<name>.+)/(?P<kind>manifests|blobs)/(?:sha256:(?P<hash>[0-9a-f]{64})|(?P<tag>[\w.-]+))"
)


def tag_path(folder: Path, reference: str) -> Path:
    """The file that holds the hash of the reference's manifest."""
    return folder / "tags" / quote(reference, safe="")


class Registry(ThreadingHTTPServer):
    request_queue_size = 256  # a burst of pods asks for its manifests all at once

    def __init__(self, folder: Path, address: str, port: int) -> None:
        self.folder = folder
        super().__init__((address, port), Pull)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own would wait for a DNS that is out of reach


class Pull(BaseHTTPRequestHandler):
    server: Registry

    def do_HEAD(self) -> None:
        self._send_headers()

    def do_GET(self) -> None:
        if blob := self._send_headers():
            with blob.open("rb") as file:
                self.connection.sendfile(file)

    def _send_headers(self) -> Path | None:
        url = urlsplit(self.path)
        route = ROUTE.fullmatch(url.path)
        blob = route and self._find(route, origin=parse_qs(url.query).get("ns", [""])[0])
        if not (route and blob and blob.is_file()):
            self.send_error(HTTPStatus.NOT_FOUND)
            return None
        self.send_response(HTTPStatus.OK)
        self.send_header(
            "Content-Type", MANIFEST_TYPE if route["kind"] == "manifests" else "application/octet-stream"
        )
        self.send_header("Content-Length", str(blob.stat().st_size))
        self.send_header("Docker-Content-Digest", f"sha256:{blob.name}")
        self.end_headers()
        return blob

    def _find(self, route: re.Match[str], origin: str) -> Path | None:
        folder = self.server.folder
        if route["hash"]:
            return folder / "blobs" / route["hash"]
        try:
            return folder / "blobs" / tag_path(folder, f"{origin}/{route['name']}:{route['tag']}").read_text()
        except OSError:
            return None


if __name__ == "__main__":
    Registry(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])).serve_forever()
