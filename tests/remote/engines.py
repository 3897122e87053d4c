"""Folders for `--remote-engine`: a small engine of our own, and the real one where it is supplied."""

import os
import subprocess
from pathlib import Path

from gpupool.remote import engine
from gpupool.sandbox.supply.cache import cached_folder

SOURCES = Path(__file__).parent / "engine"
REAL_ENGINE_VARIABLE = "GPUPOOL_REMOTE_ENGINE"
NO_REAL_ENGINE = f"{REAL_ENGINE_VARIABLE} names no folder with LUPINE's bin/ and lib/"


def real_engine():
    folder = os.environ.get(REAL_ENGINE_VARIABLE)
    return Path(folder).resolve() if folder else None


def small_engine():
    """It carries all that `cuda-client` does. The path changes only with the sources."""
    sources = [path.read_bytes() for path in (Path(__file__), *sorted(SOURCES.iterdir()))]
    return cached_folder("test-engine", sources, _build)


def _build(folder):
    def compile_to(output, source, *flags):
        (folder / output).parent.mkdir(exist_ok=True)
        command = ["cc", "-O1", "-Wall", "-Wextra", "-Werror", "-fPIC", SOURCES / source, "-o", output]
        subprocess.run([*command, *flags], cwd=folder, check=True)

    def library(path):
        return "-shared", f"-Wl,-soname,{Path(path).name}"

    wire, (cuda, nvml) = "lib/libwire.so.1", engine.CLIENT_LIBRARIES
    compile_to(wire, "wire.c", *library(wire))
    compile_to(engine.SERVER_PROGRAM, "server.c", wire, "-ldl", "-Wl,-rpath,$ORIGIN/../lib")
    # Like the real client, it brings a C++ runtime.
    needs = wire, "-Wl,--no-as-needed", "-l:libstdc++.so.6"
    compile_to(cuda, "client.c", *library(cuda), *needs)
    compile_to(nvml, "client.c", *library(nvml), *needs, "-DAS_NVML")
