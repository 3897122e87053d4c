"""What NVML measures on a card. None is a figure that it does not give. Every call may block."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import pynvml

from gpupool.agent.hardware.nvml import memory_info
from gpupool.agent.hardware.nvml_calls import attempt, handle_of
from gpupool.model.sizes import MIB


@dataclass(frozen=True, kw_only=True)
class Sensors:
    busy_percent: float | None = None  # over the whole period
    busy_percent_by_pid: dict[int, float] | None = None  # adds up to that
    gpu_percent: int | None = None  # over NVML's last sample
    memory_copy_percent: int | None = None
    encoder_percent: int | None = None
    decoder_percent: int | None = None
    used_mib: int | None = None
    free_mib: int | None = None
    reserved_mib: int | None = None
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    temperature_celsius: int | None = None
    memory_temperature_celsius: int | None = None
    power_watts: float | None = None
    energy_mj: int | None = None
    pcie_replays: int | None = None
    correctable_remapped_rows: int | None = None
    uncorrectable_remapped_rows: int | None = None
    row_remap_failed: int | None = None


def read_sensors(uuid: str, since_us: int) -> Sensors:
    """`since_us` is the start of the period, on the wall clock."""
    if (handle := attempt(handle_of, uuid)) is None:
        return Sensors()
    rates, memory = attempt(pynvml.nvmlDeviceGetUtilizationRates, handle), attempt(memory_info, handle)
    milliwatts = attempt(pynvml.nvmlDeviceGetPowerUsage, handle)
    rows = attempt(pynvml.nvmlDeviceGetRemappedRows, handle) or [None] * 4
    gpu_percent = rates.gpu if rates else None
    busy_percent = _mean_busy_percent(handle, since_us, gpu_percent)
    return Sensors(
        busy_percent=busy_percent,
        busy_percent_by_pid=_split_by_pid(handle, since_us, busy_percent),
        gpu_percent=gpu_percent,
        memory_copy_percent=rates.memory if rates else None,
        encoder_percent=(attempt(pynvml.nvmlDeviceGetEncoderUtilization, handle) or [None])[0],
        decoder_percent=(attempt(pynvml.nvmlDeviceGetDecoderUtilization, handle) or [None])[0],
        used_mib=_mib(memory, "used"),
        free_mib=_mib(memory, "free"),
        reserved_mib=_mib(memory, "reserved"),
        sm_clock_mhz=attempt(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM),
        memory_clock_mhz=attempt(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM),
        temperature_celsius=_temperature_celsius(handle),
        memory_temperature_celsius=_memory_temperature_celsius(handle),
        power_watts=None if milliwatts is None else milliwatts / 1000,
        energy_mj=attempt(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle),
        pcie_replays=attempt(pynvml.nvmlDeviceGetPcieReplayCounter, handle),
        correctable_remapped_rows=rows[0],
        uncorrectable_remapped_rows=rows[1],
        row_remap_failed=rows[3],
    )


def read_instance_sensors(uuid: str, card: Sensors) -> Sensors:
    """Its own memory, and its card's other figures. NVML measures no utilisation under MIG."""
    handle = attempt(handle_of, uuid)
    memory = attempt(memory_info, handle) if handle else None
    return replace(
        card,
        used_mib=_mib(memory, "used"),
        free_mib=_mib(memory, "free"),
        reserved_mib=_mib(memory, "reserved"),
    )


def _mean_busy_percent(handle: Any, since_us: int, latest_percent: int | None) -> float | None:
    answer = attempt(pynvml.nvmlDeviceGetSamples, handle, pynvml.NVML_GPU_UTILIZATION_SAMPLES, since_us)
    percents: list[int] = [sample.sampleValue.uiVal for sample in answer[1]] if answer else []
    return min(100, sum(percents) / len(percents)) if percents else latest_percent


def _split_by_pid(handle: Any, since_us: int, busy_percent: float | None) -> dict[int, float] | None:
    """NVML's figures for processes are rough, and need not add up, so they serve only as weights."""
    if not busy_percent:
        return None if busy_percent is None else {}
    weights: Counter[int] = Counter()
    for sample in attempt(pynvml.nvmlDeviceGetProcessUtilization, handle, since_us) or ():
        # Some drivers pad the list with PID 0, or give wild figures.
        if sample.pid and (percent := sample.smUtil) <= 100:
            weights[sample.pid] += percent
    if not weights.total():  # each that ran was rounded down to nothing
        weights = Counter(weights.keys())
    return {pid: busy_percent * weight / weights.total() for pid, weight in weights.items()} or None


def _temperature_celsius(handle: Any) -> int | None:
    """The first call is missing from older drivers, and the second is deprecated."""
    celsius: int | None = attempt(pynvml.nvmlDeviceGetTemperatureV, handle, pynvml.NVML_TEMPERATURE_GPU)
    if celsius is None:
        celsius = attempt(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU)
    return celsius


def _memory_temperature_celsius(handle: Any) -> int | None:
    """Some cards with no such sensor answer 0."""
    fields = attempt(pynvml.nvmlDeviceGetFieldValues, handle, [pynvml.NVML_FI_DEV_MEMORY_TEMP])
    return (fields[0].value.uiVal or None) if fields and fields[0].nvmlReturn == pynvml.NVML_SUCCESS else None


def _mib(memory: Any, name: str) -> int | None:
    size_bytes: int | None = getattr(memory, name, None)
    return None if size_bytes is None else size_bytes // MIB
