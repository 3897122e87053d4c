"""Puts the C libraries, the chart and the examples into the wheel."""

import runpy
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeBuildHook(BuildHookInterface):  # type: ignore[type-arg]  # not generic in every hatchling
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        native = runpy.run_path(str(root / "native" / "build.py"))
        arch = native["default_arch"]()
        editable = version == "editable"
        # A wheel may be for another architecture, so it must not touch a checkout's own libraries.
        self.scratch = Path(tempfile.mkdtemp(prefix="gpupool-native-"))
        output = native["PACKAGE_OUTPUT"] if editable else self.scratch
        for component in native["components"]():
            native["build"](component, output, native["compiler"](arch))
        if editable:
            return
        for stamp in output.glob(f"*/{native['STAMP']}"):
            stamp.unlink()
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-manylinux_{native['GLIBC'].replace('.', '_')}_{arch}"
        build_data["force_include"] |= {
            str(output): "gpupool/native",
            str(root / "charts"): "gpupool/bundled/charts",
            str(root / "examples"): "gpupool/bundled/examples",
        }

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.scratch)
