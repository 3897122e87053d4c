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
from gpupool.simulated_driver.mig import MigProfile

_SPEC_NUMBERS = """
    minor pci_bus numa_node pci_device_id pci_subsystem_id pcie_generation
    memory_mib reserved_mib context_mib bar1_mib
    multiprocessors threads_per_multiprocessor capability_major capability_minor architecture
    sm_clock_mhz memory_clock_mhz memory_bus_bits l2_cache_kib idle_watts limit_watts
    pcie_switch nvlinks nvswitch
"""
_MAX_PROFILES = 8


class _Profile(ctypes.Structure):
    """`struct mig_profile` in kernel/machine.h."""

    _fields_ = (
        ("name", ctypes.c_char * 16),
        *((name, ctypes.c_uint32) for name in MigProfile.__struct_fields__[1:]),
    )


class _CardSpec(ctypes.Structure):
    """`struct card_spec` in kernel/machine.h."""

    _fields_ = (
        ("name", ctypes.c_char * 64),
        ("uuid", ctypes.c_char * 48),
        *((name, ctypes.c_uint32) for name in _SPEC_NUMBERS.split()),
        ("profile_count", ctypes.c_uint32),
        ("profiles", _Profile * _MAX_PROFILES),
    )


class Kernel:
    """One to a process: the C library keeps the state in a global."""

    def __init__(self, root: Path, description: MachineDescription) -> None:
        self._library = ctypes.CDLL(str(native_dir("simulated_driver") / "libdaemon.so"))
        self._library.daemon_state_bytes.restype = ctypes.c_uint64
        for name in ("create", "add_card", "add_instance", "has_gpu_instance"):
            getattr(self._library, f"daemon_{name}").restype = ctypes.c_bool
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
        for index, card in enumerate(description.cards):
            self._add_instances(index, card)

    def _add_card(self, card: InstalledCard) -> bool:
        values = msgspec.structs.asdict(card.model) | msgspec.structs.asdict(card)
        spec = _CardSpec(
            card.model.name.encode(), card.uuid.encode(), *(values[name] for name in _SPEC_NUMBERS.split())
        )
        spec.profile_count = len(card.model.mig_profiles)
        for index, profile in enumerate(card.model.mig_profiles):
            spec.profiles[index] = _Profile(profile.name.encode(), *msgspec.structs.astuple(profile)[1:])
        return bool(self._library.daemon_add_card(ctypes.byref(spec), ctypes.c_size_t(ctypes.sizeof(spec))))

    def _add_instances(self, index: int, card: InstalledCard) -> None:
        if card.model.instances is not None:
            self._library.daemon_enable_mig(index)
        for instance in card.model.instances or ():
            profile = card.model.mig_profiles.index(instance.profile)
            if not self._library.daemon_add_instance(index, profile, instance.start):
                raise GpupoolError(f"card {index} has no room for its {instance.profile.name} instance.")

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
        if kind == "instance_xid" and not self._library.daemon_has_gpu_instance(card, arguments[1]):
            raise GpupoolError(f"card {card} has no GPU instance {arguments[1]}. Its GpuNode lists the IDs.")
        self._library[f"daemon_inject_{kind}"](card, *arguments)


def _memory_file() -> int:
    # Through libc, because Python builds for old glibc (conda-forge's, for one) lack os.memfd_create.
    close_on_exec = 1
    return int(ctypes.CDLL(None).memfd_create(b"simulated-driver", close_on_exec))
