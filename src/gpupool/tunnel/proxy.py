"""stunnel, which carries the bytes: its settings, and one process of it."""

import os
import resource
import shutil
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpupool.errors import GpupoolError
from gpupool.files import write_atomically
from gpupool.tunnel.credentials import fingerprint

# A peer's kernel answers keepalives however busy its programs are. The watch gives up first, after 12 s, so
# that the loss is on record before the tenant meets it.
KEEPALIVE_EVERY_S = 2
WATCH_KEEPALIVES, OTHER_KEEPALIVES = 5, 8
CONNECT_S = 3
HANDSHAKE_S = 10
# stunnel takes a little under half as many connections.
OPEN_FILES = 1024
ENGINE, WATCH = "engine", "watch"
_STANDARD_ERROR, _FEW_DESCRIPTORS = 2, 16


def stunnel_program() -> str:
    if program := shutil.which("stunnel4") or shutil.which("stunnel"):
        return program
    raise GpupoolError("the tunnel needs stunnel, which is not on the PATH. Install the package stunnel4.")


def tls_name(service: str, server_certificate: str) -> str:
    """What the tenant asks for. A pod that can neither read the server's status nor tap the link lacks it."""
    return f"{service}.{fingerprint(server_certificate)[:32]}.gpupool"


def client_services(entrance: str, watch_socket: Path, server: str, server_certificate: str) -> list[str]:
    def service(name: str, accept: object, unanswered: int) -> list[str]:
        route = [f"accept = {accept}", f"connect = {server}", f"sni = {tls_name(name, server_certificate)}"]
        return [f"[{name}]", "client = yes", *route, *_keepalive("r", unanswered)]

    return [
        *service(ENGINE, entrance, OTHER_KEEPALIVES),
        *service(WATCH, watch_socket, WATCH_KEEPALIVES),
        # It is tried every few seconds while the link is down, and the supervisor says so once.
        "debug = err",
    ]


def server_service(target: Path) -> list[str]:
    """With no section, stunnel serves the one connection that is its standard input."""
    return [f"connect = {target}", *_keepalive("l", OTHER_KEEPALIVES)]


def _keepalive(side: str, unanswered: int) -> list[str]:
    timing = {
        "TCP_KEEPIDLE": KEEPALIVE_EVERY_S,
        "TCP_KEEPINTVL": KEEPALIVE_EVERY_S,
        "TCP_KEEPCNT": unanswered,
    }
    return [f"socket = {side}:{name}={value}" for name, value in ({"SO_KEEPALIVE": "yes"} | timing).items()]


def _common_settings(leaf_file: Path, trusted_file: Path) -> list[str]:
    return [
        "foreground = yes",
        "syslog = no",
        "debug = warning",
        "sslVersionMin = TLSv1.3",
        "ciphersuites = TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256",
        f"cert = {leaf_file}",
        f"CAfile = {trusted_file}",
        "verifyChain = yes",
        # A resumed session would skip the check of the certificate.
        "sessionResume = no",
        f"TIMEOUTconnect = {CONNECT_S}",
        f"TIMEOUTbusy = {HANDSHAKE_S}",
        "TIMEOUTclose = 5",
        # Never: a notebook may be idle for weeks.
        "TIMEOUTidle = -1",
    ]


def write_settings(stem: Path, leaf_file: Path, trusted: str, services: Sequence[str]) -> Path:
    """For a proxy that trusts one pod."""
    trusted_file, settings_file = stem.with_suffix(".trusted"), stem.with_suffix(".conf")
    write_atomically(trusted_file, trusted.encode())
    lines = [*_common_settings(leaf_file, trusted_file), *services, ""]
    write_atomically(settings_file, "\n".join(lines).encode())
    return settings_file


class Proxy:
    """Stopping it ends every connection that it carries."""

    def __init__(self, settings_file: Path, connection: socket.socket | None = None) -> None:
        stream = connection.fileno() if connection else subprocess.DEVNULL
        self._own_socket = f"socket:[{os.fstat(stream).st_ino}]" if connection else None
        self._process = subprocess.Popen(
            [stunnel_program(), settings_file], stdin=stream, stdout=stream, preexec_fn=_limit_open_files
        )

    @property
    def has_admitted(self) -> bool:
        """For a proxy of one connection, which opens a second socket only after the handshake."""
        folder = Path(f"/proc/{self._process.pid}/fd")
        for descriptor in range(_STANDARD_ERROR + 1, _FEW_DESCRIPTORS):
            with suppress(OSError):
                target = str((folder / str(descriptor)).readlink())
                if target.startswith("socket:") and target != self._own_socket:
                    return True
        return False

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def reload(self) -> None:
        """Reads the certificate again. Connections are kept."""
        self._process.send_signal(signal.SIGHUP)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()


def _limit_open_files() -> None:
    most = min(OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
