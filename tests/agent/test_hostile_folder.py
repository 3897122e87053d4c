"""A container that runs as root can put anything into its `usage` folder."""

import fcntl
import os
import signal
import socket
import threading

import pytest

from gpupool.agent.containers import litter
from gpupool.agent.containers.tenants import Tenant, TenantStore
from gpupool.model.grant import CardShare
from gpupool.shim import Limits, prepare_tenant, read_counters, write_limits
from tests.support.builders import container_grant
from tests.support.waiting import eventually

UUID = "GPU-00000000-0000-0000-0000-000000000000"
LIMITS = Limits((CardShare(uuid=UUID, memory_mib=1024),), "580.1", ("/lib",))


class Neighbours:
    def __init__(self, state_dir):
        self.state_dir, self.store = state_dir, TenantStore(state_dir)
        self.mounts, self.folders = {}, {}
        for uid in ("hostile", "victim"):
            tenant = Tenant(uid=uid, namespace="n", pod=uid, grant=container_grant(UUID, 1024))
            self.store.add(tenant)
            self.folders[uid] = self.store.folder(tenant)
            self.mounts[uid] = prepare_tenant(self.folders[uid], state_dir / "shim", LIMITS)
        self.usage = self.folders["hostile"] / "usage"
        self.victims_limits = self.folders["victim"] / "limits/limits"

    def victims_files(self):
        files = filter(os.path.isfile, self.folders["victim"].rglob("*"))
        return {path: (path.stat().st_mode, path.read_bytes()) for path in files}

    def await_clearing(self):
        eventually(lambda: not any((self.state_dir / "litter").iterdir()))


@pytest.fixture
def node(tmp_path):
    return Neighbours(tmp_path)


def test_a_container_can_write_nothing_but_its_own_usage_folder(node):
    assert [mount.host_path for mount in node.mounts["hostile"] if not mount.read_only] == [node.usage]
    assert not any(node.victims_limits.is_relative_to(mount.host_path) for mount in node.mounts["hostile"])


def bind_socket(path, _):
    folder = os.open(path.parent, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind(f"/proc/self/fd/{folder}/{path.name}")
    os.close(folder)


def fill_sparsely(path, _):
    with path.open("wb") as file:
        file.seek(140048)
        file.write(b"\xff" * 16)


TRAPS = {
    "fifo": lambda path, _: os.mkfifo(path),
    "socket": bind_socket,
    "folder": lambda path, _: path.mkdir(),
    "cut-short": fill_sparsely,
    "link-to-limits": lambda path, limits: path.symlink_to(limits),
    "link-to-their-folder": lambda path, limits: path.symlink_to(limits.parent),
    "link-to-a-new-file": lambda path, limits: path.symlink_to(limits.with_name("planted")),
    "link-to-itself": lambda path, _: path.symlink_to(path),
}


@pytest.mark.parametrize("trap", TRAPS.values(), ids=TRAPS)
def test_nothing_in_the_ledgers_place_holds_up_the_agent_or_reaches_a_neighbour(node, trap):
    before, folder = node.victims_files(), node.folders["hostile"]
    (node.usage / "ledger").unlink()
    trap(node.usage / "ledger", node.victims_limits)
    assert read_counters(folder, UUID) is None
    prepare_tenant(folder, node.state_dir / "shim", LIMITS)
    write_limits(folder, LIMITS)
    node.store.remove("hostile")
    node.await_clearing()
    assert node.victims_files() == before


def test_a_lease_on_the_ledger_does_not_hold_up_the_agent(node):
    previous = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with (node.usage / "ledger").open("r+b") as ledger:
        ledger.truncate(2**20)
        fcntl.fcntl(ledger, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        assert read_counters(node.folders["hostile"], UUID) is None
    signal.signal(signal.SIGIO, previous)
    assert read_counters(node.folders["hostile"], UUID) is not None


def test_a_tree_deeper_than_any_path_is_removed_without_the_agent_waiting(node, monkeypatch):
    folder = os.open(node.usage, os.O_RDONLY)
    for _ in range(1100):  # also past Python's limit on recursion
        os.mkdir("deep", dir_fd=folder)
        folder, parent = os.open("deep", os.O_RDONLY, dir_fd=folder), folder
        os.close(parent)
    os.close(folder)
    may_start, clear = threading.Event(), litter._clear_one_level
    monkeypatch.setattr(litter, "_clear_one_level", lambda top: may_start.wait() and clear(top))
    node.store.remove("hostile")
    assert node.store.uids() == {"victim"}
    may_start.set()
    node.await_clearing()


def test_the_next_agent_finishes_the_removal(node):
    node.folders["hostile"].rename(node.state_dir / "litter/left")
    TenantStore(node.state_dir)
    node.await_clearing()
