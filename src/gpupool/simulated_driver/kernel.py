"""The machine's shared state, reached through the C library that declares it."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from gpupool.assets import native_dir
from gpupool.errors import GpupoolError
from gpupool.simulated_driver.cards import InstalledCard
from gpupool.simulated_driver.layout import RELEASES, MachineDescription

_SPEC_NUMBERS = """
    minor pci_bus numa_node pci_device_id pci_subsystem_id pcie_generation
    memory_mib reserved_mib context_mib bar1_mib
    multiprocessors threads_per_multiprocessor capability_major capability_minor architecture
    sm_clock_mhz memory_clock_mhz memory_bus_bits l2_cache_kib idle_watts limit_watts
    pcie_switch nvlinks nvswitch
"""


class _CardSpec(ctypes.Structure):
    """`struct card_spec` in kernel/machine.h."""

    _fields_ = (
        ("name", ctypes.c_char * 64),
        ("uuid", ctypes.c_char * 48),
        *((name, ctypes.c_uint32) for name in _SPEC_NUMBERS.split()),
    )


class Kernel:
    """One to a process: the C library keeps the state in a global."""

    def __init__(self, root: Path, description: MachineDescription) -> None:
        self._library = ctypes.CDLL(str(native_dir("simulated_driver") / "libdaemon.so"))
        self._library.daemon_state_bytes.restype = ctypes.c_uint64
        self._library.daemon_create.restype = self._library.daemon_add_card.restype = ctypes.c_bool
        self.state_bytes: int = self._library.daemon_state_bytes()
        self.card_count = len(description.cards)
        self.state_file = _memory_file()
        device_folder = Path("/dev") if description.device_nodes else root.resolve() / "dev"
        created = self._library.daemon_create(
            self.state_file,
            description.driver_version.encode(),
            RELEASES[description.driver_version].cuda_version,
            bytes(device_folder),
            description.device_nodes,
            description.cgroup_memory_limits,
        )
        if not created or not all(self._add_card(card) for card in description.cards):
            raise GpupoolError("cannot create the simulated driver's state. Lift any `ulimit -f` or `-v`.")

    def _add_card(self, card: InstalledCard) -> bool:
        values = msgspec.structs.asdict(card.model) | msgspec.structs.asdict(card)
        spec = _CardSpec(
            card.model.name.encode(), card.uuid.encode(), *(values[name] for name in _SPEC_NUMBERS.split())
        )
        return bool(self._library.daemon_add_card(ctypes.byref(spec), ctypes.c_size_t(ctypes.sizeof(spec))))

    def open_liveness_file(self) -> int:
        return os.open(f"/proc/self/fd/{self.state_file}", os.O_RDWR)

    def attach(self, liveness_file: int, pid: int, cgroups: Sequence[os.stat_result]) -> int | None:
        """The process's entry, which lasts until the last copy of `liveness_file` closes. None when full."""
        numbers = [number for cgroup in cgroups for number in (cgroup.st_dev, cgroup.st_ino)]
        entry: int = self._library.daemon_attach(
            liveness_file, pid, (ctypes.c_uint64 * len(numbers))(*numbers), len(cgroups)
        )
        return entry if entry >= 0 else None

    def sample(self) -> None:
        self._library.daemon_sample()

    def inject(self, card: int, kind: str, arguments: Sequence[int]) -> None:
        self._library[f"daemon_inject_{kind}"](card, *arguments)


def _memory_file() -> int:
    # Through libc, because Python builds for old glibc (conda-forge's, for one) lack os.memfd_create.
    close_on_exec = 1
    return int(ctypes.CDLL(None).memfd_create(b"simulated-driver", close_on_exec))
