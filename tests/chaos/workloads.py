"""Deployments and Jobs with every kind of share."""

from dataclasses import dataclass, field, replace

from tests.chaos import programs
from tests.chaos.api import NAMESPACE
from tests.chaos.checks.ending import GANG_SIZE
from tests.chaos.checks.facts import Ask

COLLECTIONS = {
    "Deployment": f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments",
    "Job": f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs",
}
PRIORITIES = {"chaos-low": 0, "chaos-high": 1000, "chaos-resident": 2000}
NODE_WITH_NO_CARD = "node3"
MIG_PROFILE = "1g.10gb"
# How often each kind is drawn. A remote pod starts Python five times.
WEIGHTS = {
    **dict.fromkeys(("alibaba", "orionx", "hami", "kai", "volcano", "fraction", "unsized"), 5),
    "native": 12,
    "whole": 6,
    "mig": 8,
    "multi-card": 6,
    "multi-container": 5,
    "elastic": 8,
    "gang": 6,
    "remote": 2,
}
ELASTIC_REST_S = 4  # longer than the idle time in values.yaml


@dataclass(frozen=True)
class Share:
    ask: Ask
    limits: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str
    gib: int = 1
    compute: int = 0
    pods: int = 1
    priority: str = "chaos-low"
    job_s: int = 0  # how long each pod of a Job works; 0 for a Deployment
    stubborn: bool = False  # it ignores SIGTERM
    revision: int = 0

    @property
    def collection(self):
        return COLLECTIONS["Job" if self.job_s else "Deployment"]

    @property
    def completions(self):
        return self.pods * (1 if self.kind == "gang" else 2)

    def manifest(self):
        template, metadata = self._template(), {"name": self.name}
        if not self.job_s:
            selector = {"matchLabels": {"workload": self.name}}
            spec = {"replicas": self.pods, "selector": selector, "template": template}
            return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
        template["spec"]["restartPolicy"] = "Never"
        spec = {
            "parallelism": self.pods,
            "completions": self.completions,
            "backoffLimit": 50,
            "template": template,
        }
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}

    def _template(self):
        share, labels = (
            share_of(self.kind, self.gib, self.compute),
            {"workload": self.name, "kind": self.kind},
        )
        volumes = {"programs": programs.ON_NODE, "journal": programs.JOURNAL_FOLDER}
        spec = {
            "containers": [self._container("main", share, self.job_s)],
            "volumes": [{"name": name, "hostPath": {"path": path}} for name, path in volumes.items()],
            "priorityClassName": self.priority,
            "terminationGracePeriodSeconds": 3,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
        }
        if self.kind == "multi-container":
            spec["initContainers"] = [self._container("first", share, 1)]
            spec["containers"].append(self._container("second", share_of("hami", 1, 5), self.job_s))
        elif self.kind == "gang":
            labels |= {"pod-group.scheduling.sigs.k8s.io/name": self.name, GANG_SIZE: str(self.pods)}
        elif self.kind == "remote":
            spec["nodeSelector"] = {"kubernetes.io/hostname": NODE_WITH_NO_CARD}
        annotations = share.annotations | {"revision": str(self.revision)}
        return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}

    def _container(self, name, share, seconds):
        variables = share.ask.variables() | share.variables | {"CONTAINER": name}
        variables |= {"IGNORE_SIGTERM": "1"} if self.stubborn else {}
        rest_s = ELASTIC_REST_S if share.ask.kind == "elastic" else 1
        return {
            "name": name,
            "image": "gpupool.local/workload",
            "imagePullPolicy": "IfNotPresent",
            "command": ["/programs/tenant", str(seconds), str(rest_s)],
            "env": [
                {"name": "POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}},
                *({"name": key, "value": value} for key, value in variables.items()),
            ],
            "resources": {"limits": share.limits},
            "volumeMounts": [{"name": each, "mountPath": f"/{each}"} for each in ("programs", "journal")],
        }


def share_of(kind, gib, compute):
    mib, percent = gib * 1024, gib * 5
    stated, ask = compute or 5, Ask(mib=mib, compute=compute)
    with_compute = replace(ask, compute=stated)
    native = {"gpupool.io/memory": f"{gib}Gi"} | ({"gpupool.io/compute": compute} if compute else {})
    orionx = {"ORION_VGPU": "1", "ORION_GMEM": str(mib), "ORION_RATIO": str(stated), "ORION_RESERVED": "1"}
    return {
        "alibaba": Share(with_compute, {"aliyun.com/gpu-mem": gib, "aliyun.com/gpu-core.percentage": stated}),
        "orionx": Share(with_compute, {"virtaitech.com/gpu": 1}, variables=orionx),
        "hami": Share(
            with_compute, {"nvidia.com/gpu": 1, "nvidia.com/gpumem": mib, "nvidia.com/gpucores": stated}
        ),
        "kai": Share(Ask(mib=mib), annotations={"gpu-memory": str(mib)}),
        "volcano": Share(Ask(mib=mib), {"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": mib}),
        "fraction": Share(Ask(percent=percent, compute=percent), {"nvidia.com/gpu": f"{percent * 10}m"}),
        "unsized": Share(Ask(percent=25), {"nvidia.com/gpu.shared": 1}),
        "whole": Share(Ask("whole"), {"nvidia.com/gpu": 1}),
        "mig": Share(Ask("mig"), {f"nvidia.com/mig-{MIG_PROFILE}": 1}),
        "multi-card": Share(replace(ask, cards=2), native | {"gpupool.io/vgpu": 2}),
        "elastic": Share(replace(ask, kind="elastic"), native, {"gpupool.io/elastic": "true"}),
        "remote": Share(with_compute, native | {"gpupool.io/compute": stated}, {"gpupool.io/remote": "true"}),
    }.get(kind) or Share(ask, native)


def residents():
    """One of each kind, which stays through the whole run and outranks the rest."""
    return [
        Workload(f"resident-{kind}", kind, pods=2 if kind == "gang" else 1, priority="chaos-resident")
        for kind in WEIGHTS
    ]


def draw(random, number):
    (kind,) = random.choices(list(WEIGHTS), list(WEIGHTS.values()))
    return Workload(
        f"{kind}-{number}",
        kind,
        gib=random.randint(2, 5) if kind == "elastic" else random.randint(1, 9),
        compute=random.choice((0, 0, 10, 20, 30, 45)),
        pods=1 if kind == "remote" else random.randint(2 if kind == "gang" else 1, 3),
        priority="chaos-high" if random.random() < (0.5 if kind == "whole" else 0.15) else "chaos-low",
        job_s=random.choice((0, 0, 2, 3, 5)),
        stubborn=random.random() < 0.25,
    )
