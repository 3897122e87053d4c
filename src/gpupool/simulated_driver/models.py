"""The card models. Sources: docs/reference/simulated-driver.md."""

import msgspec

from gpupool.simulated_driver import mig

PASCAL, VOLTA, TURING, AMPERE, HOPPER = 4, 5, 6, 7, 9  # NVML's numbers


class CardModel(msgspec.Struct, frozen=True):
    name: str
    memory_mib: int
    reserved_mib: int
    context_mib: int
    bar1_mib: int
    multiprocessors: int
    threads_per_multiprocessor: int
    capability_major: int
    capability_minor: int
    architecture: int
    sm_clock_mhz: int
    memory_clock_mhz: int
    memory_bus_bits: int
    l2_cache_kib: int
    idle_watts: int
    limit_watts: int
    pci_device_id: int
    pci_subsystem_id: int
    pcie_generation: int
    nvlinks: int = 0
    nvswitch: bool = False
    mig_profiles: tuple[mig.MigProfile, ...] = ()
    instances: tuple[mig.Instance, ...] | None = None  # that it starts with; None: MIG is off


MODELS = {
    "T4": CardModel(
        name="Tesla T4",
        memory_mib=15360,
        reserved_mib=388,
        context_mib=256,
        bar1_mib=256,
        multiprocessors=40,
        threads_per_multiprocessor=1024,
        capability_major=7,
        capability_minor=5,
        architecture=TURING,
        sm_clock_mhz=1590,
        memory_clock_mhz=5001,
        memory_bus_bits=256,
        l2_cache_kib=4096,
        idle_watts=27,
        limit_watts=70,
        pci_device_id=0x1EB810DE,
        pci_subsystem_id=0x12A210DE,
        pcie_generation=3,
    ),
    "V100": CardModel(
        name="Tesla V100-SXM2-16GB",
        memory_mib=16384,
        reserved_mib=224,
        context_mib=306,
        bar1_mib=16384,
        multiprocessors=80,
        threads_per_multiprocessor=2048,
        capability_major=7,
        capability_minor=0,
        architecture=VOLTA,
        sm_clock_mhz=1530,
        memory_clock_mhz=877,
        memory_bus_bits=4096,
        l2_cache_kib=6144,
        idle_watts=23,
        limit_watts=300,
        pci_device_id=0x1DB110DE,
        pci_subsystem_id=0x121210DE,
        pcie_generation=3,
        nvlinks=6,
    ),
    "P40": CardModel(
        name="Tesla P40",
        memory_mib=23040,
        reserved_mib=122,
        context_mib=200,
        bar1_mib=32768,
        multiprocessors=30,
        threads_per_multiprocessor=2048,
        capability_major=6,
        capability_minor=1,
        architecture=PASCAL,
        sm_clock_mhz=1531,
        memory_clock_mhz=3615,
        memory_bus_bits=384,
        l2_cache_kib=3072,
        idle_watts=50,
        limit_watts=250,
        pci_device_id=0x1B3810DE,
        pci_subsystem_id=0x11D910DE,
        pcie_generation=3,
    ),
    "A10": CardModel(
        name="NVIDIA A10",
        memory_mib=23028,
        reserved_mib=435,
        context_mib=256,
        bar1_mib=32768,
        multiprocessors=72,
        threads_per_multiprocessor=1536,
        capability_major=8,
        capability_minor=6,
        architecture=AMPERE,
        sm_clock_mhz=1695,
        memory_clock_mhz=6251,
        memory_bus_bits=384,
        l2_cache_kib=6144,
        idle_watts=26,
        limit_watts=150,
        pci_device_id=0x223610DE,
        pci_subsystem_id=0x148210DE,
        pcie_generation=4,
    ),
    "A30": CardModel(
        name="NVIDIA A30",
        memory_mib=24576,
        reserved_mib=328,
        context_mib=256,
        bar1_mib=32768,
        multiprocessors=56,
        threads_per_multiprocessor=2048,
        capability_major=8,
        capability_minor=0,
        architecture=AMPERE,
        sm_clock_mhz=1440,
        memory_clock_mhz=1215,
        memory_bus_bits=3072,
        l2_cache_kib=24576,
        idle_watts=28,
        limit_watts=165,
        pci_device_id=0x20B710DE,
        pci_subsystem_id=0x153210DE,
        pcie_generation=4,
        mig_profiles=mig.A30_PROFILES,
    ),
    "A100": CardModel(
        name="NVIDIA A100-SXM4-80GB",
        memory_mib=81920,
        reserved_mib=869,
        context_mib=416,
        bar1_mib=131072,
        multiprocessors=108,
        threads_per_multiprocessor=2048,
        capability_major=8,
        capability_minor=0,
        architecture=AMPERE,
        sm_clock_mhz=1410,
        memory_clock_mhz=1593,
        memory_bus_bits=5120,
        l2_cache_kib=40960,
        idle_watts=67,
        limit_watts=500,
        pci_device_id=0x20B210DE,
        pci_subsystem_id=0x147F10DE,
        pcie_generation=4,
        nvlinks=12,
        nvswitch=True,
        mig_profiles=mig.A100_PROFILES,
    ),
    "H100": CardModel(
        name="NVIDIA H100 80GB HBM3",
        memory_mib=81559,
        reserved_mib=469,
        context_mib=520,
        bar1_mib=131072,
        multiprocessors=132,
        threads_per_multiprocessor=2048,
        capability_major=9,
        capability_minor=0,
        architecture=HOPPER,
        sm_clock_mhz=1980,
        memory_clock_mhz=2619,
        memory_bus_bits=5120,
        l2_cache_kib=51200,
        idle_watts=71,
        limit_watts=700,
        pci_device_id=0x233010DE,
        pci_subsystem_id=0x16C110DE,
        pcie_generation=5,
        nvlinks=18,
        nvswitch=True,
        mig_profiles=mig.H100_PROFILES,
    ),
}
