"""The wheel works away from the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[1]


@pytest.mark.timeout(600)
def test_the_wheel_has_its_libraries_its_chart_and_its_examples(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, REPOSITORY], check=True
    )
    (wheel,) = tmp_path.glob("gpupool-*-py3-none-manylinux_2_17_*.whl")
    assert "gpupool/bundled/charts/gpupool/values.schema.json" in zipfile.ZipFile(wheel).namelist()
    site = tmp_path / "site"
    subprocess.run([*pip, "install", "--no-deps", "--target", site, wheel], check=True)

    def gpupool(*arguments):
        variables = os.environ | {"PYTHONPATH": str(site), "GPUPOOL_RUN_DIR": str(tmp_path / "run")}
        return subprocess.check_output([site / "bin/kubectl-gpupool", *arguments], env=variables, text=True)

    assert "OK: 8 GPU requests" in gpupool("check", site / "gpupool/bundled/examples")
    assert "4096MiB" in gpupool("run", "--simulate", "T4", "--memory", "4Gi", "--", "nvidia-smi")
