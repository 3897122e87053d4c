"""The hardware, behind one small interface. Every call may block, so callers use a thread."""

import ctypes
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pynvml

from gpupool.agent.hardware.nvml_calls import ABSENT, address_of, attempt, handle_of, if_supported
from gpupool.errors import GpupoolError
from gpupool.model.grant import CardShare
from gpupool.model.sizes import MIB

log = logging.getLogger(__name__)
FAULT_EVENTS = pynvml.nvmlEventTypeXidCriticalError | pynvml.nvmlEventTypeDoubleBitEccError
DOUBLE_BIT_ECC_XID = 48
NO_INSTANCE = 0xFFFFFFFF
# An IMEX domain joins the memory of several nodes, and pods get no channel to it.
NOTHING_FOR_THE_CARD = (
    pynvml.NVML_GPU_RECOVERY_ACTION_NONE,
    pynvml.NVML_GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN,
)


class DriverError(GpupoolError):
    """NVML cannot be loaded or started."""


@dataclass(frozen=True, kw_only=True)
class InstanceFacts:
    profile: str  # 1c.3g.40gb, where it is a part of its GPU instance
    gpu_profile: str
    parent: "CardFacts"
    parent_slices: int
    gpu_instance_id: int
    compute_instance_id: int
    gpu_slices: int
    compute_slices: int
    multiprocessors: int
    engines: Mapping[str, int] = field(hash=False)


@dataclass(frozen=True, kw_only=True)
class CardFacts:
    """Of a MIG instance, all but the UUID and the memory are its card's."""

    uuid: str
    index: int
    minor: int  # the N of /dev/nvidiaN, which need not be the index
    model: str
    total_mib: int
    usable_mib: int
    compute_capability: tuple[int, int]
    pci_address: str
    mig_capable: bool
    mig_enabled: bool = False
    mig: InstanceFacts | None = None
    pci_ids: tuple[int, ...] = ()  # the device's and its subsystem's

    @property
    def card_uuid(self) -> str:
        return self.mig.parent.uuid if self.mig else self.uuid


@dataclass(frozen=True)
class Xid:
    number: int
    cards: tuple[str, ...]  # those that it may concern
    # None where it concerns the whole card, or the whole GPU instance.
    gpu_instance_id: int | None = None
    compute_instance_id: int | None = None

    def hits(self, instance: InstanceFacts) -> bool:
        return (
            instance.parent.uuid in self.cards
            and self.gpu_instance_id == instance.gpu_instance_id
            and self.compute_instance_id in (None, instance.compute_instance_id)
        )


@dataclass(frozen=True)
class Reading:
    """One look at a card. `memory_by_pid` has the node's PIDs, and None where NVML gives no figure."""

    fault: str | None
    memory_by_pid: dict[int, int | None]
    used_mib: int | None = None
    drawing_pids: frozenset[int] = frozenset()  # those that do not compute as well
    lists_processes: bool = False
    mig_enabled: bool = False
    compute_mode: int | None = None


class Driver:
    def __init__(self, library: Path | None = None) -> None:
        try:
            if library:
                # nvidia-ml-py asks for the soname, which then resolves to this copy.
                ctypes.CDLL(str(library))
            pynvml.nvmlInit()
            self.version: str = pynvml.nvmlSystemGetDriverVersion()
            # The _v2 call loads libcuda, which the agent's container does not have.
            cuda: int = pynvml.nvmlSystemGetCudaDriverVersion()
        except (OSError, pynvml.NVMLError) as error:
            raise DriverError(
                f"cannot start NVML: {error}. Check that `nvidia-smi` works on the machine."
            ) from error
        self.cuda_version = (cuda // 1000, cuda % 1000 // 10)
        self._events: Any = None
        self._watched: dict[str, Any] = {}

    def cards(self) -> list[CardFacts]:
        """The cards that answer now."""
        found = []
        for index in range(attempt(pynvml.nvmlDeviceGetCount) or 0):
            if facts := attempt(_facts, index):
                found.append(facts)
        return found

    def read(self, uuid: str, parent: Reading | None = None) -> Reading:
        """An instance has the faults of its card, whose reading is `parent`."""
        try:
            handle = handle_of(uuid)
            used_before = memory_info(handle).used
            computing = _memory_by_pid(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
            drawing = _memory_by_pid(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle)
            # The lower figure, so that a process that has just come or gone does not look like a stranger.
            used_mib = min(used_before, memory_info(handle).used) // MIB
            # A process that both computes and draws is in both lists, with the same figure.
            memory_by_pid = (computing or {}) | (drawing or {})
            only_drawing = frozenset(drawing or ()).difference(computing or ())
            fault, in_mig_mode = (
                (parent.fault, True) if parent else (_standing_fault(handle), bool(_mig_mode(handle)))
            )
            mode = None if in_mig_mode else attempt(pynvml.nvmlDeviceGetComputeMode, handle)
            lists = computing is not None
            return Reading(fault, memory_by_pid, used_mib, only_drawing, lists, in_mig_mode, mode)
        except pynvml.NVMLError as error:
            return Reading(f"NVML: {error}", {})

    def limit_cgroup(self, cgroup: Path, shares: Iterable[CardShare]) -> bool:
        """Whether the driver now limits the cgroup's memory on every card. Needs driver 615 and cgroup v2."""
        try:
            for share in shares:
                # No soft limit: the cgroup's ancestors would keep that reservation after it has gone.
                limits = pynvml.c_nvmlSetMemoryLimits_v1_t(
                    nameSpace=bytes(cgroup), softLimit=0, hardLimit=share.memory_mib * MIB
                )
                pynvml.nvmlDeviceSetMemoryLimits_v1(handle_of(share.uuid), limits)
        except pynvml.NVMLError as error:
            if error.value not in ABSENT:
                log.warning("the driver does not limit %s: %s", cgroup, error)
            return False
        return True

    def wait_for_xid(self, uuids: Iterable[str], timeout_ms: int) -> Xid | None:
        """For use by one thread at a time."""
        try:
            if set(uuids) != self._watched.keys() or self._events is None:
                self._watch(uuids)
            event = pynvml.nvmlEventSetWait_v2(self._events, timeout_ms)
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_TIMEOUT:
                return None
            self._watched = {}
            raise DriverError(f"waiting for Xids: {error}") from error
        # A lost card no longer tells its UUID, so handles are compared.
        source = tuple(
            uuid for uuid, handle in self._watched.items() if address_of(handle) == address_of(event.device)
        )
        is_xid = event.eventType == pynvml.nvmlEventTypeXidCriticalError
        ids = [
            each if source and each != NO_INSTANCE else None
            for each in (event.gpuInstanceId, event.computeInstanceId)
        ]
        return Xid(event.eventData if is_xid else DOUBLE_BIT_ECC_XID, source or tuple(self._watched), *ids)

    def stop_watching(self) -> None:
        if self._events is not None:
            attempt(pynvml.nvmlEventSetFree, self._events)
            self._events = None

    def _watch(self, uuids: Iterable[str]) -> None:
        self.stop_watching()
        self._events = pynvml.nvmlEventSetCreate()
        self._watched = {uuid: attempt(handle_of, uuid) for uuid in uuids}
        for handle in filter(None, self._watched.values()):
            if supported := attempt(pynvml.nvmlDeviceGetSupportedEventTypes, handle):
                attempt(pynvml.nvmlDeviceRegisterEvents, handle, supported & FAULT_EVENTS, self._events)


def _facts(index: int) -> CardFacts:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    memory, mig_mode = memory_info(handle), _mig_mode(handle)
    pci = pynvml.nvmlDeviceGetPciInfo(handle)
    return CardFacts(
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        index=index,
        minor=pynvml.nvmlDeviceGetMinorNumber(handle),
        model=pynvml.nvmlDeviceGetName(handle),
        total_mib=memory.total // MIB,
        usable_mib=(memory.total - getattr(memory, "reserved", 0)) // MIB,
        compute_capability=pynvml.nvmlDeviceGetCudaComputeCapability(handle),
        pci_address=pci_address(pci),
        mig_capable=mig_mode is not None,
        mig_enabled=bool(mig_mode),
        pci_ids=(pci.pciDeviceId, pci.pciSubSystemId),
    )


def _mig_mode(handle: Any) -> int | None:
    modes = if_supported(pynvml.nvmlDeviceGetMigMode, handle)
    return modes[0] if modes else None


def pci_address(pci: Any) -> str:
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"


def memory_info(handle: Any) -> Any:
    """Drivers before 510 do not tell their reserve."""
    read = pynvml.nvmlDeviceGetMemoryInfo
    return if_supported(read, handle, pynvml.nvmlMemory_v2) or read(handle)


def _standing_fault(handle: Any) -> str | None:
    """What is wrong for as long as the card says so. A reset clears all but a failed repair."""
    uncorrected = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    if (rows := if_supported(pynvml.nvmlDeviceGetRemappedRows, handle)) and rows[3]:
        return "memory repair failed; replace the card"
    if errors := if_supported(pynvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected):
        return f"uncorrectable ECC errors: {errors}; reset the card"
    if _asks_for_recovery(handle):
        return "the driver asks for a reset or a reboot"
    return None


def _asks_for_recovery(handle: Any) -> bool:
    """Drivers from 570 say whether an earlier Xid still needs acting on."""
    fields = attempt(pynvml.nvmlDeviceGetFieldValues, handle, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    is_known = bool(fields) and fields[0].nvmlReturn == pynvml.NVML_SUCCESS
    return is_known and fields[0].value.uiVal not in NOTHING_FOR_THE_CARD


def _memory_by_pid(list_processes: Callable[[Any], Any], handle: Any) -> dict[int, int | None] | None:
    processes = attempt(list_processes, handle)
    if processes is None:
        return None
    return {each.pid: None if each.usedGpuMemory is None else each.usedGpuMemory // MIB for each in processes}
