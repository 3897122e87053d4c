"""Cgroup layouts that the test host may not have, as folder trees."""

import pytest

from gpupool.errors import GpupoolError
from gpupool.sandbox.isolation import cgroups
from gpupool.sandbox.isolation.cgroups import Cgroups

NAME = "gpupool-sandbox-test"
ALL = "cpuset cpu io memory pids"
V1 = ["cpu,cpuacct", "cpuset", "memory", "devices", "freezer", "pids"]


def mount_line(point, kind, options="rw", root="/"):
    escaped = str(point).replace(" ", r"\040")
    return f"30 20 0:26 {root} {escaped} rw shared:4 - {kind} {kind} {options}\n"


def v1_host(top, names=V1, own="/", root="/", more_mounts="", more_membership=""):
    for name in names:
        (top / name).mkdir(parents=True)
    mounts = "".join(mount_line(top / name, "cgroup", f"rw,{name}", root) for name in names)
    membership = "".join(f"{number}:{name}:{own}\n" for number, name in enumerate(names, 1))
    return Cgroups.parse(mounts + more_mounts, membership + more_membership)


def v2_group(folder, handed_out="", processes="", is_root=False):
    folder.mkdir(parents=True, exist_ok=True)
    files = {"controllers": ALL, "subtree_control": handed_out, "procs": processes}
    for name, content in (files if is_root else files | {"type": "domain"}).items():
        (folder / f"cgroup.{name}").write_text(content)


def v2_host(top, own):
    return Cgroups.parse(mount_line(top, "cgroup2", "rw,nsdelegate"), f"0::{own}\n")


@pytest.fixture
def delegated(monkeypatch):
    """A plain folder gets no cgroup.controllers when it is made, so that step is only recorded."""
    folders = []
    monkeypatch.setattr(cgroups, "delegate_controllers", folders.append)
    return folders


def test_v1_goes_below_the_caller_and_inherits_its_cpuset(tmp_path):
    host = v1_host(tmp_path / "with space", own="/job")
    for hierarchy in host.hierarchies:
        hierarchy.own.mkdir()
    (tmp_path / "with space/cpuset/job/cpuset.cpus").write_text("2-3")
    host.require_usable()

    folders = host.create(NAME)

    assert folders == {name: tmp_path / "with space" / name / "job" / NAME for name in V1}
    assert (folders["cpuset"] / "cpuset.cpus").read_text() == "2-3"
    assert sorted(host.find(NAME)) == sorted(folders.values())


def test_v1_in_a_container_whose_mounts_start_at_its_own_cgroup(tmp_path):
    host = v1_host(tmp_path, own="/docker/abc", root="/docker/abc")
    assert [hierarchy.own for hierarchy in host.hierarchies] == [tmp_path / name for name in V1]


def test_hybrid_takes_the_unified_hierarchy_too(tmp_path):
    host = v1_host(
        tmp_path, more_mounts=mount_line(tmp_path / "unified", "cgroup2"), more_membership="0::/\n"
    )
    assert not host.is_v2
    assert tmp_path / "unified" in [hierarchy.mount_point for hierarchy in host.hierarchies]


def test_a_missing_controller_is_named(tmp_path):
    with pytest.raises(GpupoolError, match=r"controllers memory\."):
        v1_host(tmp_path, [name for name in V1 if name != "memory"]).require_usable()


def test_v2_ignores_a_named_v1_hierarchy(tmp_path):
    mounts = mount_line(tmp_path, "cgroup2") + mount_line(tmp_path / "old", "cgroup", "rw,name=systemd")
    assert Cgroups.parse(mounts, "1:name=systemd:/\n0::/\n").is_v2


def test_v2_goes_below_the_nearest_ancestor_that_hands_out_enough(tmp_path, delegated):
    v2_group(tmp_path, ALL, is_root=True)
    v2_group(tmp_path / "ci.slice", ALL)
    v2_group(tmp_path / "ci.slice/jobs", "memory pids")
    v2_group(tmp_path / "ci.slice/jobs/job.scope", processes="12")

    folders = v2_host(tmp_path, "/ci.slice/jobs/job.scope").create(NAME)

    assert folders == {".": tmp_path / "ci.slice" / NAME}
    assert delegated == [folders["."]]
    assert not list(tmp_path.rglob("gpupool-borrowed-*"))


def test_v2_controllers_are_switched_off_again_by_the_last_sandbox(tmp_path, delegated):
    v2_group(tmp_path, "cpu memory pids", processes="1", is_root=True)
    control, host = tmp_path / "cgroup.subtree_control", v2_host(tmp_path, "/")
    host.create(NAME)
    assert control.read_text() == "+cpuset"
    (tmp_path / "gpupool-sandbox-other").mkdir()

    for name, expected in ((NAME, "+cpuset"), ("gpupool-sandbox-other", "-cpuset")):
        (tmp_path / name).rmdir()
        cgroups._return_controllers(tmp_path)
        assert control.read_text() == expected
    assert not list(tmp_path.glob("gpupool-*"))


def test_v2_in_a_container_whose_top_cgroup_holds_processes_says_how_to_move_them(tmp_path):
    v2_group(tmp_path, processes="1 7")
    with pytest.raises(GpupoolError, match="mkdir init"):
        v2_host(tmp_path, "/").require_usable()
