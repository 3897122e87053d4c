"""dcgm-exporter's default series, as far as NVML supplies them, under its names, units and labels."""

from gpupool.agent.hardware.nvml import CardFacts
from gpupool.agent.hardware.sensors import Sensors
from gpupool.agent.reporting.exposition import Exposition, Family, labels
from gpupool.model.usage import CardMode, CardUsage

# By the field of Sensors.
FAMILIES = {
    "sm_clock_mhz": Family("DCGM_FI_DEV_SM_CLOCK", "The multiprocessors' clock, in MHz."),
    "memory_clock_mhz": Family("DCGM_FI_DEV_MEM_CLOCK", "The memory's clock, in MHz."),
    "temperature_celsius": Family("DCGM_FI_DEV_GPU_TEMP", "The chip's temperature, in degrees C."),
    "memory_temperature_celsius": Family(
        "DCGM_FI_DEV_MEMORY_TEMP", "The memory's temperature, in degrees C."
    ),
    "power_watts": Family("DCGM_FI_DEV_POWER_USAGE", "Power drawn, in W."),
    "energy_mj": Family("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "Energy used, in mJ.", "counter"),
    "pcie_replays": Family("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", "PCIe packets sent again.", "counter"),
    "gpu_percent": Family("DCGM_FI_DEV_GPU_UTIL", "Time in which a kernel ran, in percent."),
    "memory_copy_percent": Family("DCGM_FI_DEV_MEM_COPY_UTIL", "Time in which memory was busy, in percent."),
    "encoder_percent": Family("DCGM_FI_DEV_ENC_UTIL", "Use of the video encoder, in percent."),
    "decoder_percent": Family("DCGM_FI_DEV_DEC_UTIL", "Use of the video decoder, in percent."),
    "free_mib": Family("DCGM_FI_DEV_FB_FREE", "Free memory, in MiB."),
    "used_mib": Family("DCGM_FI_DEV_FB_USED", "Used memory, in MiB."),
    "reserved_mib": Family("DCGM_FI_DEV_FB_RESERVED", "The driver's reserve of memory, in MiB."),
    "correctable_remapped_rows": Family(
        "DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", "Rows remapped after correctable errors.", "counter"
    ),
    "uncorrectable_remapped_rows": Family(
        "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "Rows remapped after uncorrectable errors.", "counter"
    ),
    "row_remap_failed": Family("DCGM_FI_DEV_ROW_REMAP_FAILURE", "Whether remapping a row has failed."),
}
LAST_XID = Family("DCGM_FI_DEV_XID_ERRORS", "The last Xid since the agent started, or 0.")


def dcgm_labels(node: str, driver_version: str, facts: CardFacts, usage: CardUsage) -> str:
    # A series for each tenant of a shared card would count that card several times in every sum.
    holder = usage.tenants[0] if usage.mode is CardMode.WHOLE and usage.tenants else None
    return labels(
        gpu=facts.index,
        UUID=facts.card_uuid,
        pci_bus_id=facts.pci_address.upper().zfill(len("00000000:00:00.0")),
        device=f"nvidia{facts.minor}",
        modelName=facts.model,
        GPU_I_PROFILE=facts.mig and facts.mig.gpu_profile,
        GPU_I_ID=facts.mig and facts.mig.gpu_instance_id,
        # dcgm-exporter has renamed this label, and dashboards of both kinds are in use.
        Hostname=node,
        hostname=node,
        DCGM_FI_DRIVER_VERSION=driver_version,
        container=holder and holder.container,
        namespace=holder and holder.namespace,
        pod=holder and holder.pod,
    )


def add_dcgm_series(page: Exposition, label_text: str, sensors: Sensors, last_xid: int | None) -> None:
    for field, family in FAMILIES.items():
        page.add(family, label_text, getattr(sensors, field))
    page.add(LAST_XID, label_text, last_xid)
