"""The daemon's socket. Each connection carries one request and one reply."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Every container toolkit mounts this path into GPU containers, so nothing has to know about the daemon.
SOCKET = Path("run/nvidia-persistenced/socket")
MESSAGE_BYTES = 1024
REPLY_TIMEOUT_S = 30


def new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


@contextmanager
def socket_address(root: Path) -> Iterator[str]:
    """A short name for the socket: an address has only 107 bytes, and a root can be deep."""
    folder = os.open((root / SOCKET).parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET.name}"
    finally:
        os.close(folder)


def ask(root: Path, request: str) -> str:
    with new_socket() as connection, socket_address(root) as address:
        connection.connect(address)
        connection.settimeout(REPLY_TIMEOUT_S)
        connection.send(request.encode())
        return connection.recv(MESSAGE_BYTES).decode(errors="replace")


def is_running(root: Path) -> bool:
    try:
        return ask(root, "ping") == "ok"
    except OSError:
        return False
