"""An API server that only answers reads, filled with the objects of a small pool."""

import copy
import json
from datetime import UTC, datetime, timedelta
from functools import partial

import jsonpatch
import msgspec

from gpupool.admission import AdmissionSettings, admit_pod
from gpupool.advice.reading.sight import read_sight
from gpupool.advice.subjects.files import advise_files
from gpupool.advice.subjects.live import Adviser
from gpupool.advice.subjects.workloads import advise_workload
from gpupool.kube.client import ApiError
from gpupool.manifests.documents import parse_documents
from gpupool.model import names, stored
from gpupool.model.grant import CardShare, ContainerGrant, Grant
from tests.support.builders import cards

T4_MIB, A100_MIB = 15360, 40960
SYSTEM = "gpupool-system"
API_VERSIONS = {
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "Job": "batch/v1",
    "PyTorchJob": "kubeflow.org/v1",
    "PodGroup": "scheduling.x-k8s.io/v1alpha1",
}


def plural_of(kind):
    return kind.lower() + ("es" if kind.endswith("s") else "s")


def ago(seconds):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def pod(limits, name="asker", *, annotations=None, labels=None, env=None, requests=None, **spec):
    container = {"name": "main", "image": "image", "resources": {"limits": limits}}
    if requests:
        container["resources"]["requests"] = requests
    if env:
        container["env"] = [{"name": key, "value": value} for key, value in env.items()]
    metadata = {"name": name, "annotations": annotations, "labels": labels}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": {"containers": [container], **spec},
    }


def workload(kind, template, name="serve", **spec):
    metadata = {key: value for key, value in template["metadata"].items() if key != "name"}
    metadata["labels"] = metadata.get("labels", {}) | {"app": name}
    spec |= {
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": metadata, "spec": template["spec"]},
    }
    return {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": {"name": name}, "spec": spec}


def memory(size):
    return {"gpupool.io/memory": size}


def edits_of(suggestion):
    return {each.field: (each.was, each.value) for each in suggestion.edits}


def by_kind(advice):
    return {"+".join(each.kinds): each for each in advice.suggestions}


def codes(advice):
    return [each.code for each in advice.causes]


class Pool:
    def __init__(self, settings=None):
        self.objects, self.forbidden, self.requests = {}, set(), []
        self.settings = settings or {}
        self.add("ConfigMap", "gpupool-controller", SYSTEM, data={"settings.json": json.dumps(self.settings)})
        self.lease("gpupool-scheduler")

    def add(self, kind, name, namespace=None, metadata=None, **fields):
        own = {"name": name, "uid": f"uid-{namespace}-{name}", **(metadata or {})}
        made = {"apiVersion": API_VERSIONS.get(kind, "v1"), "kind": kind, **fields, "metadata": own}
        if namespace:
            own["namespace"] = namespace
        self.objects.setdefault(plural_of(kind), {})[namespace, name] = made
        return made

    def put(self, manifest, namespace="team", **metadata):
        fields = copy.deepcopy(manifest)
        own = fields.pop("metadata") | metadata
        return self.add(fields.pop("kind"), own["name"], namespace, own, **fields)

    def find(self, kind, name, namespace=None):
        return self.objects[plural_of(kind)][namespace, name]

    def lease(self, name, age_s=0):
        spec = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": ago(age_s)}
        self.add("Lease", name, SYSTEM, spec=spec)

    def node(
        self, name, count=1, *, model="Tesla T4", mib=T4_MIB, cpu="16", labels=None, cordoned=(), **spec
    ):
        annotations = {names.CORDON_ANNOTATION: ",".join(cordoned)} if cordoned else {}
        metadata = {"labels": {"kubernetes.io/hostname": name, **(labels or {})}, "annotations": annotations}
        status = {"allocatable": {"cpu": cpu, "memory": "64Gi", "pods": "110"}}
        self.add("Node", name, None, metadata, spec=spec, status=status)
        own = json.loads(msgspec.json.encode(cards(name, *[mib] * count, model=model)))
        self.add("GpuNode", name, status={"ready": True, "cards": own})
        self.lease(name)
        return self

    def pending(self, manifest, namespace="team", *, owner=None, status=None, **metadata):
        """As the API server would store it."""
        settings = msgspec.convert(self.settings.get("admission", {}), AdmissionSettings)
        decision = admit_pod(copy.deepcopy(manifest), settings)
        assert decision.ok, decision.errors
        if owner:
            reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
            metadata["ownerReferences"] = [
                reference | {key: owner["metadata"][key] for key in ("name", "uid")}
            ]
        made = self.put(
            decision.mutated | {"status": {"phase": "Pending", **(status or {})}}, namespace, **metadata
        )
        for resources in (each["resources"] for each in made["spec"]["containers"]):
            resources["limits"] = {key: str(value) for key, value in resources["limits"].items()}
            resources["requests"] = resources["limits"] | {
                k: str(v) for k, v in resources.get("requests", {}).items()
            }
        return made

    def pods_of(self, owner, count, template=None):
        template = template or owner["spec"]["template"]
        manifest = {"apiVersion": "v1", "kind": "Pod", **template}
        return [
            self.pending(
                manifest
                | {"metadata": template.get("metadata", {}) | {"name": f"{owner['metadata']['name']}-{n}"}},
                owner=owner,
            )
            for n in range(count)
        ]

    def tenant(self, uuid, mib, compute=None, *, name=None, namespace="other", elastic=False, **fields):
        name = name or f"tenant-{len(self.objects.get('pods', ()))}"
        made = self.pending(pod(memory(f"{mib}Mi"), name, **fields), namespace, status={"phase": "Running"})
        share = CardShare(uuid=uuid, memory_mib=mib, compute_percent=compute)
        made["spec"]["nodeName"] = node = uuid.rpartition("-")[0]
        grant = Grant(
            node=node, containers=(ContainerGrant(container="main", elastic=elastic, cards=(share,)),)
        )
        made["metadata"]["annotations"][names.GRANT_ANNOTATION] = stored.encode(grant)
        return made

    async def get(self, path, kind, query=None):
        self.requests.append(path)
        return msgspec.json.decode(json.dumps(self._read(path, query or {})), type=kind)

    def _read(self, path, query):
        words = path.split("/")[3 if path.startswith("/api/") else 4 :]
        if not words:
            return {"resources": [{"name": plural_of(each), "kind": each} for each in API_VERSIONS]}
        namespace = words[1] if words[0] == "namespaces" else None
        plural, *name = words[2:] if namespace else words
        if plural in self.forbidden:
            raise ApiError(403, f"{plural} is forbidden")
        known = self.objects.get(plural, {})
        if (name and (namespace, name[0]) not in known) or (plural == "podgroups" and "x-k8s" not in path):
            raise ApiError(404, f"{plural} {name} not found")
        if name:
            return known[namespace, name[0]]
        items = [each for (space, _), each in known.items() if namespace in (None, space)]
        for term in filter(None, query.get("fieldSelector", "").split(",")):
            items = [each for each in items if _has(each, term)]
        start = int(query.get("continue", 0))
        end = start + int(query.get("limit", len(items)))
        return {"items": items[start:end], "metadata": {"continue": str(end) if end < len(items) else ""}}

    def adviser(self):
        return Adviser(self, partial(read_sight, self, None), budget_s=120)

    async def why(self, name="asker", namespace="team"):
        return await self.adviser().pod(namespace, name)

    async def why_workload(self, word, name="serve"):
        return await advise_workload(self.adviser(), word, "team", name)

    async def why_file(self, *manifests):
        text = "\n".join(json.dumps(each, indent=1) for each in manifests)
        return await advise_files(self.adviser(), [("file.json", parse_documents(text))], "team")

    def follow(self, suggestion, manifests):
        """Makes the changes to the cluster, and returns those to `manifests`."""
        manifests = {(each["kind"], each["metadata"]["name"]): each for each in manifests}
        for step in suggestion.steps:
            if (step.kind, step.name) in manifests:
                manifests[step.kind, step.name] = jsonpatch.apply_patch(
                    manifests[step.kind, step.name], step.patch
                )
            elif step.action == "create":
                self.put(step.manifest, step.namespace)
            else:
                jsonpatch.apply_patch(
                    self.find(step.kind, step.name, step.namespace or None), step.patch, in_place=True
                )
        return list(manifests.values())


def _has(item, term):
    field, negated, wanted = term.partition("!=") if "!=" in term else term.partition("=")
    for key in field.split("."):
        item = item.get(key, {})
    return ((item or "") == wanted) != (negated == "!=")
