"""Device rules in real cgroups, of both versions, that the tests make and remove."""

import ctypes
import os
import secrets
import struct
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpupool.agent.devices import access as device_access
from gpupool.agent.devices.access import (
    CHECKS_PER_SLOW_TRY,
    DeviceAccess,
    Running,
    Verdict,
    running_containers,
)
from gpupool.agent.devices.rules import BPF_CGROUP_DEVICE, BPF_SYSCALL, find_cgroups
from gpupool.agent.reporting.checkup import container_findings, loss_message
from gpupool.doctor import finding
from tests.agent.nodes import IDS, UID, local_pod, tenant
from tests.support.builders import container_grant

MOUNTS = Path("/sys/fs/cgroup")
V2 = MOUNTS if (MOUNTS / "cgroup.controllers").exists() else MOUNTS / "unified"
MAIN = Running(local_pod(), "main", IDS["main"], ("null", "full"))
needs_root = pytest.mark.skipif(
    os.geteuid() != 0 and not os.environ.get("CI"), reason="making cgroups needs root"
)


def bpf(command, layout, *fields):
    attributes = ctypes.create_string_buffer(struct.pack(layout, *fields), 128)
    result = ctypes.CDLL(None, use_errno=True).syscall(BPF_SYSCALL, command, attributes, 128)
    assert result >= 0, os.strerror(ctypes.get_errno())
    return result


def deny_dev_full_by_program(cgroup):
    """r2 = minor; r0 = 1; if r2 == 7: r0 = 0; return r0."""
    steps = [(0x61, 0x12, 8, 0), (0xB7, 0, 0, 1), (0x55, 2, 1, 7), (0xB7, 0, 0, 0), (0x95, 0, 0, 0)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("=BBhi", *step) for step in steps))
    licence = ctypes.create_string_buffer(b"Apache-2.0")
    load, attach, device_program = 5, 8, 15
    program = bpf(
        load, "=IIQQ", device_program, len(steps), ctypes.addressof(code), ctypes.addressof(licence)
    )
    folder = os.open(cgroup, os.O_RDONLY)
    bpf(attach, "=IIII", folder, program, BPF_CGROUP_DEVICE, 2)
    os.close(folder)
    os.close(program)


def deny_dev_full_by_list(cgroup):
    (cgroup / "devices.deny").write_text("a")
    (cgroup / "devices.allow").write_text("c 1:3 rw")


@needs_root
@pytest.mark.parametrize(
    ("hierarchy", "deny"),
    [(MOUNTS / "devices", deny_dev_full_by_list), (V2, deny_dev_full_by_program)],
    ids=["v1", "v2"],
)
def test_a_rule_that_takes_a_device_away_is_noticed(tmp_path, monkeypatch, hierarchy, deny):
    if not hierarchy.is_dir():
        pytest.skip(f"this host has no {hierarchy}")
    top = hierarchy / f"gpupool-test-{secrets.token_hex(4)}"
    cgroup = top / f"pod{UID}" / IDS["main"]
    cgroup.mkdir(parents=True)
    (tmp_path / ("unified" if hierarchy == V2 else "devices")).symlink_to(top)
    probes, probe = [], device_access.denied_nodes
    monkeypatch.setattr(
        device_access, "denied_nodes", lambda *arguments: probes.append(1) or probe(*arguments)
    )
    access = DeviceAccess(tmp_path, Path("/dev"))
    program = subprocess.Popen(["sleep", "300"])
    try:
        assert access.check([MAIN]) == {IDS["main"]: Verdict(unknown_because="its cgroup was not found")}
        (cgroup / "cgroup.procs").write_text(str(program.pid))
        assert access.check([MAIN]) == access.check([MAIN]) == {IDS["main"]: Verdict()}
        assert len(probes) == 1, "unchanged rules are not tried again"
        deny(cgroup)
        assert access.check([MAIN]) == {IDS["main"]: Verdict(denied=("full",))}
    finally:
        program.kill()
        program.wait()
        for folder in (cgroup, cgroup.parent, top):
            folder.rmdir()


def test_under_crio_the_containers_own_cgroup_is_found(tmp_path):
    (tmp_path / "cgroup.controllers").touch()
    pod = tmp_path / f"kubepods.slice/kubepods-pod{UID.replace('-', '_')}.slice"
    own = pod / f"crio-{IDS['main']}.scope/container"
    for folder in (own, pod / f"crio-conmon-{IDS['main']}.scope"):
        folder.mkdir(parents=True)
        (folder / "cgroup.procs").write_text("7\n")
    assert find_cgroups(tmp_path, {UID}) == {IDS["main"]: [own]}
    assert find_cgroups(tmp_path, {"another"}) == {}


def test_the_event_names_the_nodes_fault_where_there_is_one():
    verdict = Verdict(denied=("nvidia0",))
    assert "gpu-lost-systemd-reload" in loss_message(MAIN, verdict, [finding("gpu-lost-systemd-reload", "x")])
    assert "do not say by what" in loss_message(MAIN, verdict, [finding("not-checked", "x")])


def test_a_container_that_cannot_be_checked_twice_running_is_no_clean_bill():
    unknown = {IDS["main"]: Verdict(unknown_because="its cgroup was not found")}
    assert container_findings([MAIN], unknown, {}) == []
    assert [each.id for each in container_findings([MAIN], unknown, unknown)] == ["not-checked"]


def test_a_container_that_cannot_be_checked_is_tried_ever_again_but_seldom(tmp_path, monkeypatch):
    walks = []
    monkeypatch.setattr(device_access, "find_cgroups", lambda *_: walks.append(1) or {})
    access = DeviceAccess(tmp_path, tmp_path)
    for _ in range(CHECKS_PER_SLOW_TRY + 1):
        assert access.check([MAIN]) == {IDS["main"]: Verdict(unknown_because="its cgroup was not found")}
    assert len(walks) == 3


def test_another_plugins_container_is_not_expected_to_have_the_compute_device():
    pod = local_pod([{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "1"}}}])

    def names(*tenants):
        (running,) = running_containers([pod], tenants, {"a-0": SimpleNamespace(minor=3)})
        return running.device_names

    assert names() == ("nvidiactl",)
    assert names(tenant(container_grant("a-0", 100))) == ("nvidiactl", "nvidia-uvm", "nvidia3")
