"""Program: FOLDER NODE CARDS. A bare node's kernel, which loads and unloads the simulated driver on request.

It is a service of the node, so that the driver outlives the container that loaded it, as a module does.
"""

import multiprocessing
import socket
import sys
import time
from contextlib import chdir, suppress
from pathlib import Path

from gpupool.sandbox.stand_ins import hardware
from gpupool.simulated_driver import DRIVER_VERSION, install_driver, parse_cards
from gpupool.simulated_driver.cards import install_cards
from gpupool.simulated_driver.connection import is_running
from gpupool.simulated_driver.daemon import Daemon
from gpupool.simulated_driver.layout import RELEASES

# Inside the one mount that every driver container must have. driver_container.py repeats it.
ON_NODE = "/run/nvidia/.kernel"
SOCKET_NAME = "modules.sock"


class Kernel:
    def __init__(self, root: Path, node: str, cards: str) -> None:
        self._root, self._node, self._models = root, node, parse_cards(cards)
        self._daemon: multiprocessing.process.BaseProcess | None = None

    def answer(self, request: str) -> str:
        verb, _, version = request.partition(" ")
        if self._is_in_use():
            return "in use"
        self._unload()
        return self._load(version) if verb == "load" else "ok"

    def _load(self, version: str) -> str:
        RELEASES.setdefault(version, RELEASES[DRIVER_VERSION])
        install_driver(
            self._root, self._models, machine=self._node, device_nodes=True, driver_version=version
        )
        self._daemon = multiprocessing.get_context("fork").Process(target=lambda: Daemon(self._root).serve())
        self._daemon.start()
        while not is_running(self._root):
            if not self._daemon.is_alive():
                return "No such device"
            time.sleep(0.02)
        hardware.show_module(self._root, install_cards(self._models, self._node), version)
        return "ok"

    def _unload(self) -> None:
        hardware.hide_module(self._root)
        if self._daemon:
            self._daemon.kill()
            self._daemon.join()
        self._daemon = None

    def _is_in_use(self) -> bool:
        """Whoever has the driver open has its state mapped."""
        own = self._daemon and str(self._daemon.pid)
        for maps in Path("/proc").glob("[0-9]*/maps"):
            with suppress(OSError):
                if maps.parent.name != own and b"memfd:simulated-driver" in maps.read_bytes():
                    return True
        return False


def main() -> None:
    root = Path(sys.argv[1])
    kernel = Kernel(root, *sys.argv[2:])
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        with chdir(root):  # an address has only 107 bytes
            listener.bind(SOCKET_NAME)
        listener.listen()
        while True:
            # The daemon inherits the connection, so the answer is a message and not a hang-up.
            with listener.accept()[0] as connection, suppress(ConnectionError):
                if request := connection.recv(256).decode():
                    connection.send(kernel.answer(request).encode())


if __name__ == "__main__":
    main()
