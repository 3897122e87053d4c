"""Installs conda-forge packages into the cache, through py-rattler in a process of its own."""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from gpupool.errors import GpupoolError
from gpupool.sandbox.host import python_module
from gpupool.sandbox.supply.cache import cached_folder

RATTLER = "py-rattler==0.30.0"


def install_environment(specs: Sequence[str], prefix: Path, runs_from: Path) -> None:
    """The files go to `prefix`; the paths inside them name `runs_from`."""
    environment = dict(os.environ)
    if importlib.util.find_spec("rattler") is None:
        borrowed = cached_folder("rattler", (RATTLER, sys.version_info[:2]), _fetch_rattler)
        paths = [str(borrowed), environment.get("PYTHONPATH", "")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    command = [*python_module("supply.conda_install"), str(prefix), str(runs_from), *specs]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise GpupoolError(
            f"could not fetch {', '.join(specs)} from conda-forge:\n{result.stderr.strip()}\n"
            "Check the network, and https_proxy if you need one."
        )


def _fetch_rattler(folder: Path) -> None:
    """Stands in for the `sandbox` extra, and leaves the user's environment as it is."""
    installers = [[sys.executable, "-m", "pip", "install"]]
    if uv := shutil.which("uv"):
        installers.append([uv, "pip", "install", "--python", sys.executable])
    for installer in installers:
        command = [*installer, "--quiet", "--target", str(folder), RATTLER]
        if subprocess.run(command, capture_output=True, check=False).returncode == 0:
            return
    raise GpupoolError(
        "the sandbox needs py-rattler, and could not fetch it. Install it with "
        f"`{sys.executable} -m pip install {RATTLER}` or `uv pip install -p {sys.executable} {RATTLER}`."
    )
