"""The labels are really written and read back. No policy is loaded, so none is enforced or inherited."""

import errno
import os

import pytest

from gpupool.agent.containers.selinux import ATTRIBUTE, label_tenant_mounts
from gpupool.model.grant import CardShare
from gpupool.shim.install import install_shim
from gpupool.shim.limits import Limits
from gpupool.shim.tenant import SOCKET, prepare_tenant

needs_root = pytest.mark.skipif(
    os.geteuid() != 0 and os.environ.get("CI") != "true", reason="only root may write security attributes"
)


@pytest.fixture
def host(tmp_path):
    (tmp_path / "host/sys/fs/selinux").mkdir(parents=True)
    (tmp_path / "host/sys/fs/selinux/enforce").write_text("1")
    return tmp_path / "host"


def is_shared(path):
    attributes = os.listxattr(path, follow_symlinks=False)
    return ATTRIBUTE in attributes and b":container_file_t:s0\0" in os.getxattr(
        path, ATTRIBUTE, follow_symlinks=False
    )


def serve_tenant(state):
    folder = state / "tenants/uid/main"
    share = CardShare(uuid="GPU-00000000-0000-0000-0000-000000000001", memory_mib=1024)
    return folder, prepare_tenant(folder, install_shim(state / "shim"), Limits((share,), "570.1", ("/lib",)))


@needs_root
def test_everything_that_a_tenant_mounts_is_labelled_and_the_agents_own_files_are_not(tmp_path, host):
    state = tmp_path / "state"
    folder, mounts = serve_tenant(state)
    os.mknod(folder / SOCKET, 0o140666)
    (state / "health.json").touch()
    label_tenant_mounts(state, host)
    reachable = [path for mount in mounts for path in (mount.host_path, *mount.host_path.rglob("*"))]
    assert folder / SOCKET in reachable
    assert [path for path in reachable if not is_shared(path)] == []
    assert not is_shared(state)
    assert not is_shared(state / "health.json")


@needs_root
def test_the_folders_that_new_files_inherit_from_are_labelled_on_a_new_node(tmp_path, host):
    label_tenant_mounts(tmp_path / "state", host)
    assert is_shared(tmp_path / "state/shim")
    assert is_shared(tmp_path / "state/tenants")


@needs_root
def test_a_link_in_a_tenants_folder_is_not_followed(tmp_path, host):
    folder, _ = serve_tenant(tmp_path / "state")
    (outside := tmp_path / "outside").touch()
    (folder / "usage/ledger").unlink()
    (folder / "usage/ledger").symlink_to(outside)
    label_tenant_mounts(tmp_path / "state", host)
    assert is_shared(folder / "usage")
    assert not is_shared(outside)


def test_a_node_without_selinux_is_left_alone(tmp_path):
    label_tenant_mounts(tmp_path / "state", tmp_path / "host")
    assert not (tmp_path / "state").exists()


def test_a_file_system_without_labels_is_reported_with_the_fix(tmp_path, host, monkeypatch, caplog):
    def refuse(path, *_, **__):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported", str(path))

    monkeypatch.setattr(os, "setxattr", refuse)
    label_tenant_mounts(tmp_path / "state", host)
    assert "state/shim: Operation not supported" in caplog.text
    assert "chcon" in caplog.text
