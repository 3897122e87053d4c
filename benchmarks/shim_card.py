"""The card that the shim's benchmarks run on, and shares of it."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from gpupool.model.grant import CardShare
from gpupool.shim import Limits, host_environment, install_shim
from gpupool.simulated_driver import SimulatedMachine

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE.parent / "tests/shim/programs"
DESCRIBE = (
    "from cuda_api import *; cuda = Cuda(); cuda.cuInit(0); print(*cuda.uuids()); "
    "print(open('/proc/self/maps').read())"
)


@dataclass(frozen=True)
class Machine:
    folder: Path
    environment: dict[str, str]  # with no shim
    uuids: list[str]
    libcuda: Path
    nvml_dirs: tuple[str, ...] = ()  # searched before the driver's folder

    def share(self, card: int, compute_percent: int | None, *, lend: bool = False) -> dict[str, str]:
        """The environment of a new tenant."""
        cards = (CardShare(uuid=self.uuids[card], memory_mib=2048, compute_percent=compute_percent),)
        version = self.libcuda.name.removeprefix("libcuda.so.")
        limits = Limits(cards, version, (*self.nvml_dirs, str(self.libcuda.parent)), lend_compute=lend)
        tenant_dir, shim_dir = Path(mkdtemp(dir=self.folder)), install_shim(self.folder / "shim")
        return self.environment | host_environment(tenant_dir, shim_dir, limits, self.environment)

    def with_rough_nvml(self, roughness: str) -> "Machine":
        """Puts shim_rough_nvml.c between the shim and the simulated NVML."""
        name = self.libcuda.name.replace("libcuda", "libnvidia-ml")
        settings = [f'-DBEHIND="{self.libcuda.with_name(name)}"', f"-DROUGHNESS={roughness.upper()}"]
        build_c("shim_rough_nvml.c", self.folder / name, "-shared", "-fPIC", *settings)
        return replace(self, nvml_dirs=(str(self.folder),))


def build_c(source: str, output: Path, *flags: str) -> Path:
    common = ["-O2", "-Wall", "-Wextra", "-Werror", f"-I{HERE.parent / 'native/include'}"]
    subprocess.run(["cc", *common, *flags, HERE / source, "-ldl", "-o", output], check=True)
    return output


@contextmanager
def open_machine(simulated_cards: int | None) -> Iterator[Machine]:
    """Simulated T4s, or with None this machine's own cards."""
    with TemporaryDirectory(prefix="gpupool-benchmark-") as folder:
        if simulated_cards is None:
            yield _describe(Path(folder), dict(os.environ))
            return
        with SimulatedMachine(Path(folder) / "machine", f"{simulated_cards}xT4") as machine:
            yield _describe(Path(folder), os.environ | machine.environment)


def _describe(folder: Path, environment: dict[str, str]) -> Machine:
    done = subprocess.run(
        [sys.executable, "-c", DESCRIBE], cwd=PROGRAMS, env=environment, capture_output=True, text=True
    )
    libcuda = re.search(r"/\S*/libcuda\.so\.\d+\.[\d.]+", done.stdout)
    if not libcuda:
        reason = done.stderr.strip().rpartition("\n")[2]
        sys.exit(f"no usable card ({reason}). Leave out --real to simulate one.")
    return Machine(folder, environment, done.stdout.splitlines()[0].split(), Path(libcuda[0]))
