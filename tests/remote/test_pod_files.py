"""What the tenant's program loads, and what is said of a bad pod or a bad folder for the engine."""

import os
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from gpupool.cli.main import main
from gpupool.errors import GpupoolError
from gpupool.remote import engine, names
from gpupool.sandbox.remote_engine import checked_engine
from gpupool.tunnel.pod_files import install_client
from tests.remote.engines import real_engine, small_engine
from tests.remote.loopback import REMOTE, TenantPod

MAPPED = """
import ctypes, sys
for name in sys.argv[1:]:
    ctypes.CDLL(name)
ctypes.CDLL("libcuda.so.1").cuInit(0)
print(open("/proc/self/maps").read())
"""


@pytest.mark.parametrize("has_own_runtime", [False, True])
def test_the_client_brings_its_libraries_and_no_second_cxx_runtime(tmp_path, has_own_runtime):
    tenant = TenantPod(tmp_path)
    tenant.copy_engine(real_engine() or small_engine())
    for _ in range(2):  # the kubelet may repeat an init container
        install_client(tenant.folders.shared, REMOTE)
    tenant.folders.write_state(names.READY)
    variables = {"LD_PRELOAD": ":".join((tenant.folders.shared / names.PRELOAD_FILE).read_text().split())}
    program = [sys.executable, "-ISc", MAPPED, *["libstdc++.so.6"] * has_own_runtime]
    maps = subprocess.check_output(program, env=os.environ | variables, text=True)
    loaded = {line.rpartition("/")[2] for line in maps.splitlines() if str(tmp_path) in line}
    assert f"{'joined' if has_own_runtime else 'alone'}-libcuda.so.1" in loaded
    assert ("gp_stdc++.so.6" in loaded) != has_own_runtime
    assert ("/libstdc++.so.6" in maps) == has_own_runtime
    assert ("gp_nghttp2.so.14" if real_engine() else "gp_wire.so.1") in loaded


@pytest.mark.parametrize("image_has_one", [True, False])
def test_nvidia_smi_is_the_client_images(tmp_path, monkeypatch, image_has_one):
    tenant = TenantPod(tmp_path / "pod")
    for tool in ("sh", "mkdir", "cp", "ldd", "grep"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    if image_has_one:
        (tmp_path / names.SMI).write_text("#!/bin/sh\necho the engine\n")
        (tmp_path / names.SMI).chmod(0o755)
    folder = small_engine()
    monkeypatch.setenv("PATH", str(tmp_path))
    tenant.copy_engine(folder)
    for _ in range(2):
        install_client(tenant.folders.shared, REMOTE)
    status, output = subprocess.getstatusoutput(str(tenant.folders.shared / names.SMI))
    assert (status, output) == (0, "the engine") if image_has_one else "has no nvidia-smi" in output


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        (".gpupool-facts/grant", "", "this pod has no Grant"),
        (".gpupool-remote/copied/other", "", "did not copy libcuda.so.1"),
        (".gpupool-remote/copied/libcuda.so.1", "\x7fELF\x02\x01", "is not a 64-bit shared library"),
        (".gpupool-remote/lib", "", "cannot use its pod's volumes"),
    ],
)
def test_a_pod_that_cannot_be_prepared_says_why(tmp_path, monkeypatch, path, content, message):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    TenantPod(tmp_path)
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).write_text(content)
    result = CliRunner().invoke(main, ["tunnel", f"--root={tmp_path}", "prepare-client"])
    assert result.exit_code == 1
    assert message in result.output


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (engine.SERVER_PROGRAM, None, "it has no bin/lupine_driver_server"),
        (engine.SERVER_PROGRAM, "text", "is not built for this machine"),
        ("lib/libwire.so.1", None, "needs libwire.so.1"),
    ],
)
def test_a_bad_engine_folder_is_refused(tmp_path, name, content, message):
    folder = shutil.copytree(small_engine(), tmp_path / "an engine")
    assert checked_engine(folder) == str(folder)
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    with pytest.raises(GpupoolError, match=message):
        checked_engine(folder)
