"""Sets up the C shim that holds a container, or a plain process, to its share. See docs/reference/shim.md."""

from gpupool.shim.counters import Counters, read_counters
from gpupool.shim.install import install_shim, is_loaded_in
from gpupool.shim.limits import Elastic, Limits
from gpupool.shim.tenant import Mount, host_environment, prepare_tenant, write_limits

__all__ = [
    "Counters",
    "Elastic",
    "Limits",
    "Mount",
    "host_environment",
    "install_shim",
    "is_loaded_in",
    "prepare_tenant",
    "read_counters",
    "write_limits",
]
