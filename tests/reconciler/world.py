"""A cluster in memory, which acts on the reconciler's plans as kubelets and DaemonSets would."""

from dataclasses import dataclass, field

import msgspec

from gpupool.bringup.acting.chart_spec import changes
from gpupool.bringup.acting.node_writes import gpu_node_status, node_patch
from gpupool.bringup.acting.status import pool_status
from gpupool.bringup.planning.discovery import probe_name
from gpupool.bringup.planning.plan import make_plan
from gpupool.bringup.planning.verdict import Task
from gpupool.bringup.state import objects
from gpupool.bringup.state.record import HostFacts
from gpupool.bringup.state.snapshot import Clearing, NodeView, Snapshot
from gpupool.bringup.validation.outcome import Outcome, State
from gpupool.model import stored
from gpupool.model.pool import PoolSpec

BAD = "590.00"
FAILED_BUILD = """make: Error 2
Stopping NVIDIA persistence daemon...
Unloading NVIDIA driver kernel modules...
Unmounting NVIDIA driver rootfs...
"""
UBUNTU = HostFacts(cards=1, os_id="ubuntu", os_version="24.04")
WITH_DRIVER = msgspec.structs.replace(UBUNTU, driver_installed=True, driver_loaded=True)
NO_CARD = msgspec.structs.replace(UBUNTU, cards=0)
READY = [{"type": "Ready", "status": "True"}]
DOWN = [{"type": "Ready", "status": "Unknown", "lastTransitionTime": "1970-01-01T01:00:00Z"}]


def own_pod(name, status, labels=None, image="", created="1970-01-01T01:00:00Z"):
    metadata = {"name": name, "labels": labels or {}, "creationTimestamp": created}
    pod = {"metadata": metadata, "spec": {"containers": [{"image": image}]}, "status": status}
    return msgspec.convert(pod, objects.Pod)


def ended(code, message, when="state"):
    return {"containerStatuses": [{when: {"terminated": {"exitCode": code, "message": message}}}]}


@dataclass
class Machine:
    name: str
    host: HostFacts = UBUNTU
    labels: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    boot: str = "first"
    up: bool = True
    cordoned: bool = False
    tenants: int = 0
    # Whether a disruption budget keeps its tenants.
    guarded: bool = False
    # Images whose pods fail here.
    crashing: set = field(default_factory=set)
    validates: State = State.PASSED
    report: dict | None = None
    reported_at: str = "1970-01-01T01:00:00Z"
    pods: dict = field(default_factory=dict)
    findings: dict = field(default_factory=dict)
    driver: str = ""
    probes: int = 0

    @property
    def stage(self):
        return self.labels.get("gpupool.io/stage")

    @property
    def is_open(self):
        return self.labels.get("gpupool.io/validated") != "false"

    def view(self):
        metadata = {
            "name": self.name,
            "uid": self.name,
            "labels": self.labels,
            "annotations": self.annotations,
        }
        info = {"bootID": self.boot, "containerRuntimeVersion": "containerd://2.1.0"}
        status = {"nodeInfo": info, "conditions": READY if self.up else DOWN}
        node = {"metadata": metadata, "spec": {"unschedulable": self.cordoned}, "status": status}
        gpu_node = self.report and {
            "metadata": {"creationTimestamp": self.reported_at},
            "status": self.report,
        }
        return NodeView(
            msgspec.convert(node, objects.Node),
            msgspec.convert(gpu_node, objects.GpuNode | None),
            {component: [pod] for component, pod in self.pods.items()},
            dict(self.findings),
        )

    def run_pods(self, images):
        for part in ("driver", "toolkit"):
            revision = self.labels.get(f"gpupool.io/{part}")
            if not revision and self.pods.pop(part, None) and part == "driver":
                assert not self.tenants, "the driver left under a tenant"
                assert "agent" not in self.pods, "the driver left under the agent"
            if image := images.get(f"gpupool-{part}-{revision}"):
                fails = BAD in image or image in self.crashing
                status = ended(1, FAILED_BUILD, "lastState") if fails else {"conditions": READY}
                self.pods[part] = own_pod(
                    part, status | {"phase": "Running"}, {"gpupool.io/revision": revision}, image
                )
        own = self.pods.get("driver")
        self.driver = own.image.partition(":")[2].partition("-")[0] if own and own.ready else ""
        self.driver = self.driver or ("550.1" if self.host.driver_loaded else "")
        self.pods.pop("agent", None)
        if self.stage != "NoGpu" and "gpupool.io/agent" not in self.labels:
            self.pods["agent"] = own_pod("agent", {"conditions": READY})
            if self.host.cards and (self.driver or self.report):
                found = {
                    "ready": bool(self.driver),
                    "driverVersion": self.driver,
                    "cardCount": int(bool(self.driver)),
                }
                self.report = (self.report or {}) | found

    def run_errand(self, errand):
        self.findings = {}
        if errand and errand.task is Task.VALIDATE:
            self.findings[errand.key] = Outcome(self.validates, "Said", "the sum is wrong")
        elif errand:
            assert not self.is_open, "drained before its cordon"
            self.tenants *= self.guarded or errand.task is Task.WAIT_FOR_JOBS
            self.findings[errand.key] = Clearing(not self.tenants, "pod team/train")


class World:
    def __init__(self, *machines, **snapshot):
        self.machines, self.snapshot = {each.name: each for each in machines}, snapshot
        self.spec, self.now, self.writes, self.most_closed = {}, 3600, 0, 0
        self.images, self.pool = {}, objects.Pool()

    def __getitem__(self, name):
        return self.machines[name]

    def set(self, section, **fields):
        self.spec[section] = self.spec.get(section, {}) | fields
        return self

    def step(self):
        views = [each.view() for each in self.machines.values()]
        spec, present = msgspec.convert(self.spec, PoolSpec), frozenset(self.images)
        plan = self.plan = make_plan(Snapshot(self.now, spec, views, daemon_sets=present, **self.snapshot))
        self.images = {
            name: revision.image if revision else self.images[name]
            for name, revision in plan.revisions.items()
            if name not in self.snapshot.get("refusals", ())
        }
        for verdict in plan.verdicts:
            self._write(self[verdict.view.name], verdict)
        for view in plan.to_probe:
            machine = self[view.name]
            status = ended(0, stored.encode(machine.host)) | {"phase": "Succeeded"}
            machine.pods["probe"], machine.probes = own_pod(probe_name(view), status), machine.probes + 1
        for machine in self.machines.values():
            if machine.pods.get("probe") in plan.spent_probes:
                del machine.pods["probe"]
            if machine.up:
                machine.run_pods(self.images)
        status = pool_status(plan, self.pool, self.now)
        self.writes += len(plan.to_probe) + len(plan.spent_probes) + (status != self.pool.status)
        self.pool = objects.Pool(status=status)
        self.most_closed = max(self.most_closed, sum(not each.is_open for each in self.machines.values()))
        self.now += 1

    def settle(self, later_s=0):
        """Fails unless the reconciler comes to rest. Returns the GpuPool's status."""
        self.now += later_s
        self.most_closed, quiet = 0, 0
        for _ in range(400):
            before = self.writes
            self.step()
            if (quiet := quiet + 1 if before == self.writes else 0) == 4:
                return self.pool.status
        raise AssertionError(f"still writing: {self.pool.status}")

    def _write(self, machine, verdict):
        if patch := node_patch(verdict):
            assert patch["metadata"]["labels"] == changes(machine.labels, verdict.labels)
            machine.labels = {key: str(value) for key, value in verdict.labels.items()}
            machine.annotations |= patch["metadata"]["annotations"]
        if status := gpu_node_status(verdict, self.now):
            gone = verdict.stage == "NoGpu"
            machine.report = None if gone else (machine.report or {}) | msgspec.to_builtins(status)
        self.writes += bool(patch) + bool(status)
        machine.run_errand(verdict.errand)
