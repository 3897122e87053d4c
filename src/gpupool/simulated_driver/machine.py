"""A simulated machine in a folder, for any user."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from gpupool.errors import GpupoolError
from gpupool.simulated_driver.cards import install_cards, parse_cards
from gpupool.simulated_driver.connection import is_running
from gpupool.simulated_driver.faults import inject_fault
from gpupool.simulated_driver.layout import DRIVER_VERSION, LIBRARY_DIR, install_driver
from gpupool.simulated_driver.models import CardModel

START_TIMEOUT_S = 60
STOP_TIMEOUT_S = 5


class SimulatedMachine:
    """Installs the driver in `folder`, and runs its daemon for the length of a `with` block.

    The options are those of `install_driver`. Programs find the driver through `environment`.
    """

    def __init__(
        self,
        folder: Path,
        cards: Sequence[CardModel] | str,
        *,
        name: str = "simulated",
        nvidia_smi: Path | None = None,
        cgroup_memory_limits: bool = False,
        driver_version: str = DRIVER_VERSION,
        built: Path | None = None,
    ) -> None:
        self.root = folder.resolve()
        self.cards = parse_cards(cards) if isinstance(cards, str) else tuple(cards)
        self.uuids = tuple(card.uuid for card in install_cards(self.cards, name))
        self.library_dir = self.root / LIBRARY_DIR
        self.driver_version = driver_version
        self._name = name
        self._nvidia_smi = nvidia_smi
        self._cgroup_memory_limits = cgroup_memory_limits
        self._built = built

    @property
    def environment(self) -> dict[str, str]:
        """Variables to add to a program's, which put this machine's libraries and nvidia-smi first."""
        first = {"LD_LIBRARY_PATH": self.library_dir, "PATH": self.root / "usr/bin"}
        return {
            name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))
            for name, folder in first.items()
        }

    def inject_fault(self, card: int, fault: str) -> None:
        inject_fault(self.root, card, fault)

    def __enter__(self) -> Self:
        if is_running(self.root):
            raise GpupoolError(f"a simulated machine is running in {self.root} already. Use another folder.")
        install_driver(
            self.root,
            self.cards,
            machine=self._name,
            device_nodes=False,
            nvidia_smi=self._nvidia_smi,
            cgroup_memory_limits=self._cgroup_memory_limits,
            driver_version=self.driver_version,
            built=self._built,
        )
        # In a session of its own, so that Ctrl-C reaches the programs first and they can still clean up.
        self._daemon = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "gpupool.simulated_driver",
                f"--root={self.root}",
                f"--owner-pid={os.getpid()}",
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            self._wait_for_daemon()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._daemon.terminate()
        try:
            self._daemon.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._daemon.kill()
            self._daemon.wait()

    def _wait_for_daemon(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not is_running(self.root):
            if self._daemon.poll() is not None or time.monotonic() > deadline:
                raise GpupoolError(
                    f"the simulated driver in {self.root} did not start. Its messages are above."
                )
            time.sleep(0.01)
