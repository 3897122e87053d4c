"""Builds the C programs, and puts them on the nodes. Starting Python would triple the cost of a pod."""

import shutil
import subprocess
from pathlib import Path

from gpupool.sandbox.supply.cache import cached_folder

SOURCES = Path(__file__).parent / "c"
HEADERS = Path(__file__).parents[2] / "native/include"
ON_NODE = "/opt/chaos"
JOURNAL_FOLDER = "/var/log/chaos"


def install(node_root, nvml):
    """`nvml` is any copy of the library, to link with."""

    def build(folder):
        for name, flags in {"tenant": ["-ldl"], "cards": [f"-I{HEADERS}", nvml]}.items():
            command = ["cc", "-O1", "-Wall", "-Wextra", "-Werror", SOURCES / f"{name}.c", "-o", folder / name]
            subprocess.run([*command, *flags], check=True)

    sources = [path.read_bytes() for path in (Path(__file__), *sorted(SOURCES.iterdir()))]
    built = cached_folder("chaos-programs", sources, build)
    shutil.rmtree(target := node_root / ON_NODE.lstrip("/"), ignore_errors=True)
    shutil.copytree(built, target)
    journal = node_root / JOURNAL_FOLDER.lstrip("/") / "tenants"
    journal.parent.mkdir(exist_ok=True)
    journal.write_text("")
