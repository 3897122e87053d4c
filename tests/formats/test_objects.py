"""Kubernetes objects that a release left behind, against today's chart and code."""

import hashlib
import inspect
import json
import re
import shutil
import subprocess
from functools import cache

import jsonschema
import msgspec
import yaml

from gpupool import assets
from gpupool.agent.settings import AgentSettings
from gpupool.bringup.state.objects import StoredRevision
from gpupool.bringup.state.snapshot import Site
from gpupool.controller.admission import certificates
from gpupool.controller.definitions import REVISION_ANNOTATION
from gpupool.controller.peers import LABELS, pod_of_holder
from gpupool.controller.settings import ControllerSettings
from gpupool.history import locate
from gpupool.kube.cordons import cordoned_cards
from gpupool.kube.gpu_nodes import GpuNode
from gpupool.kube.gpu_pools import GpuPool
from gpupool.kube.leases import AGENT_LEASE_LABELS, Lease
from gpupool.kube.pods import Pod
from gpupool.kube.quotas import GpuQuota
from gpupool.kube.resizes import GpuResize
from gpupool.model.pool import PoolSpec
from gpupool.portal.access.keys import RANDOM_BYTES
from gpupool.sandbox.supply.binaries import helm_binary
from tests.chart.rendering import render
from tests.formats.kept import NEWEST, each_release, lost, objects, of_kind

READERS = {"GpuNode": GpuNode, "GpuQuota": GpuQuota, "GpuResize": GpuResize, "GpuPool": GpuPool}
SETTINGS = {
    ("gpupool-controller", "settings.json"): ControllerSettings,
    ("gpupool-agent", "settings.json"): AgentSettings,
    ("gpupool-pool", "spec.json"): PoolSpec,
    ("gpupool-pool", "site.json"): Site,
}
FOR_OTHERS = ("gpupool-dashboard", "gpupool-images")
# Of the spec in crds/gpunodes.yaml, by its revision.
GPU_NODE_DIGESTS = {"2": "d2b17b5a1a20"}


@cache
def chart():
    return render("--include-crds")


def definitions():
    found = (each for (kind, _), each in chart().items() if kind == "CustomResourceDefinition")
    return {each["spec"]["names"]["kind"]: each for each in found}


def strict(schema):
    """The API server drops a field that the schema lacks, and takes null where it is nullable."""
    made = {key: value for key, value in schema.items() if key in ("type", "enum", "required")}
    if "properties" in schema:
        made["properties"] = {name: strict(each) for name, each in schema["properties"].items()}
        made["additionalProperties"] = schema.get("x-kubernetes-preserve-unknown-fields", False)
    if "items" in schema:
        made["items"] = strict(schema["items"])
    return {"anyOf": [made, {"type": "null"}]} if schema.get("nullable") else made


def test_every_kind_and_every_config_map_that_the_code_reads_has_a_sample():
    assert definitions().keys() == READERS.keys() <= {each["kind"] for each in objects(NEWEST)}
    for kind in ("ConfigMap", "Secret"):
        # Those that only Grafana and people read are left out.
        ours = {name for other, name in chart() if other == kind and not name.startswith(FOR_OTHERS)}
        assert ours == of_kind(NEWEST, kind).keys(), f"add a sample to {NEWEST}"


def test_a_change_to_the_gpu_node_definition_raises_its_revision():
    """Otherwise no upgrade would install it."""
    definition = definitions()["GpuNode"]
    digest = hashlib.sha256(json.dumps(definition["spec"], sort_keys=True).encode()).hexdigest()[:12]
    revision = definition["metadata"]["annotations"][REVISION_ANNOTATION]
    assert GPU_NODE_DIGESTS.get(revision) == digest, "raise the revision, and list it with this digest"


@each_release
def test_custom_resources_pass_todays_schemas_and_are_read(release):
    for sample in (each for each in objects(release) if each["kind"] in READERS):
        versions = {each["name"]: each for each in definitions()[sample["kind"]]["spec"]["versions"]}
        schema = versions[sample["apiVersion"].partition("/")[2]]["schema"]["openAPIV3Schema"]
        read = json.loads(msgspec.json.encode(msgspec.convert(sample, READERS[sample["kind"]])))
        for part in sample.keys() & {"spec", "status"}:
            jsonschema.validate(sample[part], strict(schema["properties"][part]))
        part = {"GpuNode": "status", "GpuQuota": "spec", "GpuResize": "spec"}.get(sample["kind"])
        assert not part or set(lost(sample[part], read[part])) <= {".stage", ".stageMessage", ".conditions"}


@each_release
def test_bound_pods_cordons_and_leases_mean_what_they_meant(release):
    pods = {name: msgspec.convert(each, Pod) for name, each in of_kind(release, "Pod").items()}
    (share,) = pods["share"].grant().containers[0].cards
    assert (share.memory_mib, share.compute_percent, pods["share"].asks_for_cards) == (2048, 40, True)
    assert pods["elastic"].grant().containers[0].elastic
    assert [each.role for each in pods["several"].grant().containers] == ["init", "sidecar", "app"]

    cards = {card["uuid"] for card in of_kind(release, "GpuNode")["node1"]["status"]["cards"]}
    assert set() < cordoned_cards(of_kind(release, "Node")["node1"]["metadata"]["annotations"]) < cards

    leases = {name: msgspec.convert(each, Lease) for name, each in of_kind(release, "Lease").items()}
    election, agent = leases.pop(ControllerSettings().scheduler_lease), leases.pop("node1")
    assert pod_of_holder(election.spec.holder_identity).startswith("gpupool-controller-")
    assert (agent.metadata.labels, agent.spec.holder_identity) == (AGENT_LEASE_LABELS, "node1")
    assert [each.metadata.labels for each in leases.values()] == [LABELS] * (release.name != "release-1")


@each_release
def test_settings_and_secrets_are_still_understood(release):
    """In a rollout, a pod of one release may start on the ConfigMap of the other."""
    maps = of_kind(release, "ConfigMap")
    for (name, key), kind in SETTINGS.items():
        if name in maps:
            msgspec.json.decode(maps[name]["data"][key], type=kind)
    assert maps[locate.SETTINGS]["data"].keys() <= chart()["ConfigMap", locate.SETTINGS]["data"].keys()
    # The samples keep only the names of the keys.
    secrets, source = of_kind(release, "Secret"), inspect.getsource(certificates)
    assert secrets["gpupool-portal"]["data"].keys() == RANDOM_BYTES.keys()
    assert secrets["gpupool-webhook"]["data"].keys() == set(re.findall(r'secret\.data\["(.*?)"', source))
    for each in objects(release):
        if each["kind"] == "ControllerRevision":
            assert msgspec.convert(each, StoredRevision).data["kind"] == "DaemonSet"


@each_release
def test_reuse_values_gives_todays_chart(release, tmp_path):
    """`helm upgrade --reuse-values` renders the new templates with the old values.yaml."""
    reused = shutil.copytree(assets.chart_dir(), tmp_path / "gpupool")
    shutil.copy(release / "values.yaml", reused)
    command = [
        helm_binary(),
        "template",
        "gpupool",
        reused,
        "--namespace=gpupool-system",
        "--kube-version=1.34.3",
    ]
    made = filter(None, yaml.load_all(subprocess.check_output(command), yaml.CSafeLoader))
    today = {key for key, each in chart().items() if each != definitions()["GpuNode"]}
    assert {(each["kind"], each["metadata"]["name"]) for each in made} == today
