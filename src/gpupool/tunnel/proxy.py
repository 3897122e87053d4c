"""stunnel, which carries the bytes: its settings, and one process of it."""

import resource
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gpupool.errors import GpupoolError
from gpupool.files import write_atomically

# A peer's kernel answers keepalives however busy its programs are. The watch gives up first, after 12 s, so
# that the loss is on record before the tenant meets it.
KEEPALIVE_EVERY_S = 2
WATCH_KEEPALIVES, OTHER_KEEPALIVES = 5, 8
CONNECT_S = 3
HANDSHAKE_S = 10
# stunnel takes a little under half as many connections.
OPEN_FILES = 1024
# The TLS server name that asks for the watch instead of the engine.
WATCH_NAME = "watch.gpupool"


def stunnel_program() -> str:
    if program := shutil.which("stunnel4") or shutil.which("stunnel"):
        return program
    raise GpupoolError("the tunnel needs stunnel, which is not on the PATH. Install the package stunnel4.")


def client_services(entrance: str, watch_socket: Path, server: str) -> list[str]:
    both = ["client = yes", f"connect = {server}"]
    return [
        *("[engine]", f"accept = {entrance}", "sni = engine.gpupool", *both),
        *_keepalive("r", OTHER_KEEPALIVES),
        # It is tried every few seconds while the link is down, and the supervisor says so once.
        *("[watch]", f"accept = {watch_socket}", f"sni = {WATCH_NAME}", "debug = err", *both),
        *_keepalive("r", WATCH_KEEPALIVES),
    ]


def server_services(entrance: str, watch_socket: Path, engine_socket: Path) -> list[str]:
    return [
        *("[engine]", f"accept = {entrance}", f"connect = {engine_socket}"),
        *_keepalive("l", OTHER_KEEPALIVES),
        *(["socket = a:IPV6_V6ONLY=no"] if entrance.startswith("::") else []),
        *("[watch]", f"sni = engine:{WATCH_NAME}", f"connect = {watch_socket}"),
    ]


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


class Proxy:
    """Trusts one pod. Stopping it ends every connection with that pod."""

    def __init__(self, stem: Path, leaf_file: Path, trusted: str, services: Sequence[str]) -> None:
        trusted_file, settings_file = stem.with_suffix(".trusted"), stem.with_suffix(".conf")
        write_atomically(trusted_file, trusted.encode())
        lines = [*_common_settings(leaf_file, trusted_file), *services, ""]
        write_atomically(settings_file, "\n".join(lines).encode())
        self._process = subprocess.Popen(
            [stunnel_program(), settings_file], stdin=subprocess.DEVNULL, preexec_fn=_limit_open_files
        )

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
