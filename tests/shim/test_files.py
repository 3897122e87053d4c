"""The Python side: installing the shim, and writing a tenant's files."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpupool.errors import GpupoolError
from gpupool.model.grant import CardShare
from gpupool.shim import Limits, host_environment, install_shim, prepare_tenant
from gpupool.shim.install import CORE, EXEC_HOOKS, STAND_INS
from gpupool.shim.limits import encode_limits

UUID = "GPU-0a1b2c3d-0000-4000-8000-00000000000f"


def limits(cards=None, version="550.163.01", folders=("/usr/lib64",), **card):
    one_card = (CardShare(**{"uuid": UUID, "memory_mib": 4096} | card),)
    return Limits(one_card if cards is None else cards, version, folders)


def test_the_format_that_running_shims_read():
    assert encode_limits(limits(compute_percent=30)).decode().splitlines() == [
        "gpupool-limits 1",
        "driver-version 550.163.01",
        "driver-dir /usr/lib64",
        "lend-compute 0",
        f"card {UUID} 4096 30",
        "end",
    ]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (limits(cards=()), "1 to 16 cards"),
        (limits(cards=limits().cards * 2), "twice"),
        (limits(uuid="MIG-1"), "not a card's UUID"),
        (limits(memory_mib=-1), "memory must be"),
        (limits(compute_percent=0), "compute must be"),
        (limits(version="../550"), "not a driver version"),
        (limits(folders=()), "driver folders"),
        (limits(folders=("lib",)), "absolute"),
        (limits(folders=("/lib\nend",)), "printable"),
    ],
)
def test_limits_that_the_shim_could_not_read_are_refused(wrong, message):
    with pytest.raises(GpupoolError, match=message):
        encode_limits(wrong)


def test_an_upgrade_leaves_the_old_files_alone(tmp_path):
    old = install_shim(tmp_path / "installed")
    before = (old / CORE).stat()
    newer = tmp_path / "newer"
    newer.mkdir()
    for name in (*STAND_INS, CORE, EXEC_HOOKS):
        (newer / name).write_bytes((old / name).read_bytes() + b"\0")

    assert install_shim(tmp_path / "installed", newer) != old
    assert install_shim(tmp_path / "installed") == old
    after = (old / CORE).stat()
    assert (after.st_ino, after.st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


def test_installers_may_race(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(install_shim, [tmp_path] * 8))
    assert folders == set(tmp_path.iterdir())
    assert len(folders) == 1


def test_any_uid_can_use_the_files_whatever_the_umask(tmp_path):
    before = os.umask(0o077)
    try:
        mounts = prepare_tenant(tmp_path / "tenant", install_shim(tmp_path / "shim"), limits())
    finally:
        os.umask(before)
    for mount in mounts:
        for path in (mount.host_path, *mount.host_path.glob("*")):
            assert path.stat().st_mode & stat.S_IROTH
    assert (tmp_path / "tenant/usage/ledger").stat().st_mode & stat.S_IWOTH
    assert [mount.container_path for mount in mounts if not mount.read_only] == ["/.gpupool/usage"]
    assert [mount.container_path for mount in mounts if mount.host_path.is_file()] == ["/etc/ld.so.preload"]


def test_preparing_again_follows_no_link_of_the_tenants(tmp_path):
    tenant, target = tmp_path / "tenant", tmp_path / "target"
    prepare_tenant(tenant, tmp_path, limits())
    mounted_inode = (tenant / "ld.so.preload").stat().st_ino
    (tenant / "usage/ledger").unlink()
    (tenant / "usage/ledger").symlink_to(target)

    prepare_tenant(tenant, tmp_path, limits())

    assert not target.exists()
    assert (tenant / "ld.so.preload").stat().st_ino == mounted_inode


def test_the_host_environment_keeps_what_the_user_preloads(tmp_path):
    variables = host_environment(tmp_path / "tenant", tmp_path, limits(), {"LD_PRELOAD": "libtcmalloc.so"})
    assert variables["LD_PRELOAD"].split(":")[-1] == "libtcmalloc.so"
    assert variables["LD_LIBRARY_PATH"] == str(tmp_path / "tenant/lib")


def test_unusable_folders_are_explained(tmp_path):
    with pytest.raises(GpupoolError, match="no space"):
        host_environment(tmp_path / "my files", tmp_path, limits())
    (tmp_path / "file").touch()
    with pytest.raises(GpupoolError, match="cannot write"):
        prepare_tenant(tmp_path / "file", tmp_path, limits())
    with pytest.raises(GpupoolError, match="cannot install"):
        install_shim(tmp_path / "file")
