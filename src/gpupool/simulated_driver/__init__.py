"""A libcuda and an NVML for machines with no GPU. See docs/reference/simulated-driver.md."""

from gpupool.simulated_driver.cards import parse_cards
from gpupool.simulated_driver.faults import inject_fault
from gpupool.simulated_driver.layout import DRIVER_VERSION, OLD_DRIVER_VERSION, install_driver
from gpupool.simulated_driver.machine import SimulatedMachine
from gpupool.simulated_driver.models import CardModel

__all__ = [
    "DRIVER_VERSION",
    "OLD_DRIVER_VERSION",
    "CardModel",
    "SimulatedMachine",
    "inject_fault",
    "install_driver",
    "parse_cards",
]
