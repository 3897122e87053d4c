"""The simulated kernel module: it owns the shared state, and tells each client who it is on the node."""

import os
import re
import selectors
import socket
import struct
import time
from contextlib import suppress
from pathlib import Path

from gpupool.errors import GpupoolError
from gpupool.simulated_driver.cgroups import cgroups_of
from gpupool.simulated_driver.connection import MESSAGE_BYTES, SOCKET, is_running, new_socket, socket_address
from gpupool.simulated_driver.faults import parse_fault
from gpupool.simulated_driver.kernel import Kernel
from gpupool.simulated_driver.layout import read_description

SAMPLE_PERIOD_S = 0.2  # real cards sample every 1/6 s to 1 s
CREDENTIALS = struct.Struct("iII")


class Daemon:
    def __init__(self, root: Path) -> None:
        description = read_description(root)
        if is_running(root):
            raise GpupoolError(f"the simulated driver under {root} is running already. Stop it first.")
        self._root = root
        self._tracks_cgroups = description.cgroup_memory_limits
        self._kernel = Kernel(root, description)

    def serve(self, owner_pid: int | None = None) -> None:
        """Runs until interrupted, or until the parent process `owner_pid` has gone."""
        with self._listen() as listener, selectors.DefaultSelector() as selector:
            selector.register(listener, selectors.EVENT_READ, listener)
            try:
                while owner_pid in (None, os.getppid()):
                    self._serve_one_period(listener, selector)
                    self._kernel.sample()
            finally:
                (self._root / SOCKET).unlink(missing_ok=True)

    def _listen(self) -> socket.socket:
        path, listener = self._root / SOCKET, new_socket()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            with socket_address(self._root) as address:
                listener.bind(address)
            path.chmod(0o666)  # the device nodes decide who may use a card
        except OSError as error:
            listener.close()
            raise GpupoolError(f"cannot listen on {path}: {error.strerror}") from error
        listener.listen(socket.SOMAXCONN)
        return listener

    def _serve_one_period(self, listener: socket.socket, selector: selectors.BaseSelector) -> None:
        end = time.monotonic() + SAMPLE_PERIOD_S
        while (left_s := end - time.monotonic()) > 0:
            for key, _ in selector.select(left_s):
                with suppress(OSError):  # one client's trouble, such as being killed, is not the machine's
                    if key.data is listener:
                        connection, _ = listener.accept()
                        selector.register(connection, selectors.EVENT_READ, connection)
                    else:
                        with selector.unregister(key.data).data as connection:
                            self._answer(connection)

    def _answer(self, connection: socket.socket) -> None:
        request = connection.recv(MESSAGE_BYTES).decode(errors="replace")
        pid, uid, _ = CREDENTIALS.unpack(
            connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
        )
        if request == "attach":
            self._attach(connection, pid)
            return
        try:
            if request != "ping":
                self._inject(request, uid)
            connection.send(b"ok")
        except GpupoolError as error:
            connection.send(str(error).encode())

    def _attach(self, connection: socket.socket, pid: int) -> None:
        liveness_file = self._kernel.open_liveness_file()
        try:
            entry = self._kernel.attach(liveness_file, pid, cgroups_of(pid) if self._tracks_cgroups else [])
            if entry is not None:
                reply = struct.pack("QQ", self._kernel.state_bytes, entry)
                socket.send_fds(connection, [reply], [self._kernel.state_file, liveness_file])
        finally:
            os.close(liveness_file)

    def _inject(self, request: str, uid: int) -> None:
        match = re.fullmatch(r"fault (-?[0-9]+) (\S+)", request)
        if not match:
            raise GpupoolError("unknown request. The requests are attach, ping and `fault CARD FAULT`.")
        if uid not in (0, os.geteuid()):
            raise GpupoolError("only root and the user who started the simulated driver may inject faults.")
        card, count = int(match[1]), self._kernel.card_count
        if not 0 <= card < count:
            raise GpupoolError(f"there is no card {card}: the machine has {count}, numbered from 0.")
        self._kernel.inject(card, *parse_fault(match[2]))
