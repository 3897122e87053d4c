import os
import subprocess
import sys

import pytest

from gpupool.simulated_driver import SimulatedMachine
from tests.simulated_driver.programs import REPOSITORY


@pytest.fixture(scope="package")
def built(tmp_path_factory):
    """None, or with GPUPOOL_SANITIZE=address,undefined a sanitizer build that these tests then use."""
    if not (sanitizers := os.environ.get("GPUPOOL_SANITIZE")):
        yield None
        return
    out = tmp_path_factory.mktemp("sanitized")
    build = [sys.executable, REPOSITORY / "native/build.py", "simulated_driver"]
    subprocess.run([*build, f"--sanitize={sanitizers}", f"--out={out}"], check=True)
    runtime = "libtsan.so" if sanitizers == "thread" else "libasan.so"
    libraries = [
        subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip()
        for name in (runtime, "libstdc++.so.6")
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_PRELOAD", " ".join(libraries))
        patch.setenv("ASAN_OPTIONS", "detect_leaks=0")
        patch.setenv("TSAN_OPTIONS", "halt_on_error=1")
        yield out / "simulated_driver"


@pytest.fixture(scope="package")
def machine(tmp_path_factory, built):
    with SimulatedMachine(tmp_path_factory.mktemp("machine"), "2xT4,1xA100", built=built) as running:
        yield running


@pytest.fixture
def own_machine(tmp_path, built):
    """For a test that breaks it."""
    with SimulatedMachine(tmp_path, "1xT4,1xA100", built=built) as running:
        yield running


@pytest.fixture
def as_root():
    if os.geteuid() != 0 and os.environ.get("CI") != "true":
        pytest.skip("device nodes, namespaces and cgroups need root")
