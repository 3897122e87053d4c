"""Whose each GPU process is, and how it reached the card."""

import os
import subprocess
from types import SimpleNamespace

import pynvml
import pytest

from gpupool.agent.accounting.causes import DOCKER_CONTAINERS
from gpupool.agent.accounting.census import TRACE_AGAIN_S, Census, Holder
from gpupool.agent.containers.pods import MIRROR_ANNOTATION, NodePods
from gpupool.agent.containers.processes import Origin, origin_of
from gpupool.agent.hardware import nvml
from gpupool.agent.hardware.nvml import Reading
from tests.agent.nodes import IDS, UID, add_process, in_container, local_pod, tenant
from tests.support.builders import Clock, container_grant, grant

ID = "c" * 64
ASKS = {"resources": {"limits": {"nvidia.com/gpu": "1"}}}


def holder_of(root, cgroup, pod=None, tenants=(), draws=False, **process):
    add_process(root, 7, cgroup, **process)
    pods = NodePods(None, "a")
    if pod:
        pods.add(pod)
    reading = Reading(None, {7: 300}, drawing_pids=frozenset([7] if draws else []))
    return Census(root, root).take({"a-0": reading}, pods.all, tenants)["a-0"][0]


@pytest.mark.parametrize(
    ("cgroup", "process", "cause", "owner"),
    [
        ("/user.slice/session-3.scope", {}, "host-process", "python"),
        ("/", {"name": "\x1b[2Jx"}, "host-process", "?[2Jx"),
        ("/system.slice/gdm.service", {"name": "Xorg", "draws": True}, "host-graphics", "Xorg"),
        (f"/docker/{ID}", {}, "docker-container", ID[:12]),
        (f"/system.slice/docker-{ID}.scope", {}, "docker-container", ID[:12]),
        (f"/custom-parent/{IDS['main']}", {}, "docker-container", "notebook"),
        (f"/machine.slice/libpod-{ID}.scope/container", {}, "other-container", ID[:12]),
        ("/default/trial", {"pids": 2}, "other-container", "trial"),
        (in_container("main"), {}, "deleted-pod", UID),
    ],
)
def test_a_process_in_no_known_pod_is_named(tmp_path, cgroup, process, cause, owner):
    record = tmp_path / DOCKER_CONTAINERS / IDS["main"] / "config.v2.json"
    record.parent.mkdir(parents=True)
    record.write_text('{"Name": "/notebook"}')
    stranger = holder_of(tmp_path, cgroup, **process).stranger
    assert (stranger.cause, stranger.owner) == (cause, owner)


def variable(**source):
    return {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", **source}]}


@pytest.mark.parametrize(
    ("fields", "seen", "cause"),
    [
        ({"securityContext": {"privileged": True}} | variable(value="all"), "all", "privileged-pod"),
        (variable(value="all"), "all", "pod-variable"),
        (variable(valueFrom={"secretKeyRef": {}}), None, "pod-variable"),
        ({"envFrom": [{"configMapRef": {}}]}, "0,1", "pod-variable"),
        ({"envFrom": [{"configMapRef": {}}]}, "all", "image-variable"),
        ({}, "all", "image-variable"),
        (variable(value="void"), "void", "pod-device"),
        (ASKS, "GPU-1", "other-plugin"),
    ],
)
def test_a_pods_way_to_the_card_is_told_from_its_own_container(tmp_path, fields, seen, cause):
    pod = local_pod([{"name": "side", "securityContext": {"privileged": True}}, {"name": "main", **fields}])
    stranger = holder_of(tmp_path, in_container("main"), pod, variable=seen).stranger
    assert (stranger.cause, stranger.owner, stranger.container) == (cause, "team/p", "main")


def test_a_static_pod_is_found_by_its_mirror(tmp_path):
    pod = local_pod()
    pod.metadata.annotations[MIRROR_ANNOTATION] = "d" * 32
    assert holder_of(tmp_path, in_container("main", "d" * 32), pod).stranger.owner == "team/p"


def test_a_grant_covers_only_its_own_container_and_card(tmp_path):
    containers = [{"name": "main", **ASKS}, {"name": "side"}]
    pod, served = local_pod(containers, granted=grant("a-0", 500)), [tenant(container_grant("a-0", 500))]
    assert holder_of(tmp_path, in_container("main"), pod, served) == Holder(7, 300, UID, (UID, "main"))
    assert holder_of(tmp_path, in_container("side"), pod, served, variable="all").stranger.container == "side"
    elsewhere = holder_of(tmp_path, in_container("main"), pod, [tenant(container_grant("a-1", 500))])
    assert (elsewhere.tenant, elsewhere.stranger.container) == ((UID, "main"), "main")
    assert holder_of(tmp_path, in_container("main"), None, served).stranger.owner == "team/p"

    status_lags = local_pod(containers, granted=grant("a-0", 500), started=())
    assert holder_of(tmp_path, in_container("main"), status_lags, served) == Holder(7, 300, UID)


def test_a_process_is_traced_anew_after_a_while_and_an_invisible_one_is_nobodys(tmp_path):
    clock = Clock()
    census = Census(tmp_path, tmp_path, clock)

    def holder():
        return census.take({"a-0": Reading(None, {7: 300})}, {}, [])["a-0"][0]

    assert holder() == Holder(7, 300)
    add_process(tmp_path, 7, "/")
    assert holder().stranger.cause == "host-process"
    add_process(tmp_path, 7, f"/docker/{ID}")
    clock.now += TRACE_AGAIN_S
    assert holder().stranger.cause == "docker-container"


def test_a_tenant_that_is_ending_is_not_taken_for_a_host_process(tmp_path):
    """Under cgroup v1 it shows at the root, while NVML still lists it."""
    clock, pods = Clock(), {UID: local_pod([{"name": "main", **ASKS}], granted=grant("a-0", 500))}

    def holder(census):
        return census.take({"a-0": Reading(None, {7: 300})}, pods, [tenant(container_grant("a-0", 500))])[
            "a-0"
        ][0]

    census = Census(tmp_path, tmp_path, clock)
    add_process(tmp_path, 7, in_container("main"))
    running = holder(census)
    add_process(tmp_path, 7, "/", name=") R 0", ending=True)
    clock.now += TRACE_AGAIN_S
    assert holder(census) == running == Holder(7, 300, UID, (UID, "main"))
    assert holder(Census(tmp_path, tmp_path)) == Holder(7, 300)

    add_process(tmp_path, 8, in_container("main"))
    (tmp_path / "7/task/8").mkdir(parents=True)
    assert holder(Census(tmp_path, tmp_path)) == running, "a thread that lives on tells where it is"


def test_the_kernels_word_that_a_process_is_ending_is_understood():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as program:
        running = origin_of(program.pid)
        program.kill()
        os.waitid(os.P_PID, program.pid, os.WEXITED | os.WNOWAIT)
        assert running is not None
        # In a container under cgroup v2, it keeps its place.
        assert origin_of(program.pid) in {None, running} - {Origin()}


def test_a_host_program_that_computes_as_well_as_draws_is_no_display_server(tmp_path, monkeypatch):
    lists = {"Compute": [], "Graphics": [SimpleNamespace(pid=7, usedGpuMemory=2**30)]}
    for kind, processes in lists.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses", lambda _, found=processes: found)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", str)
    monkeypatch.setattr(nvml, "memory_info", lambda _: SimpleNamespace(used=2**30))
    monkeypatch.setattr(nvml, "_standing_fault", lambda _: None)
    monkeypatch.setattr(nvml, "_mig_mode", lambda _: None)
    add_process(tmp_path, 7, "/", name="blender")
    census = Census(tmp_path, tmp_path)

    def cause():
        return census.take({"a-0": nvml.Driver.read(None, "a-0")}, {}, [])["a-0"][0].stranger.cause

    assert cause() == "host-graphics"
    lists["Compute"] += lists["Graphics"]
    assert cause() == "host-process"
