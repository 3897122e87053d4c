"""SECURITY.md names every privilege that the chart can grant, and no other."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from tests.chart.rendering import render
from tests.chart.test_platforms import OPENSHIFT, pod_specs

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "SECURITY.md").read_text()
# Everything that adds a privilege is on.
WIDEST = (
    OPENSHIFT,
    "--set=remote.enabled=true,agent.oldKubelets=true,scheduler.aliases={volcano}",
    "--set=portal.existingSecret=yours,portal.tlsSecret=yours,admission.refuseUnmeteredAccess=true",
)
AGGREGATE = "rbac.authorization.k8s.io/aggregate-to-"


@pytest.fixture(scope="module", params=[WIDEST, ()], ids=["widest", "default"])
def rendered(request):
    return render(*request.param), request.param == WIDEST


def rows(section):
    """The cells of each row of the section's tables, after the code in the heading above it."""
    holders = []
    for line in PAGE.partition(f"\n## {section}\n")[2].partition("\n## ")[0].splitlines():
        if line.startswith("### "):
            holders = code_in(line)
        elif line.startswith("| `"):
            cells = [cell.strip() for cell in line.strip("|").split("|")]
            assert cells[-1], f"no reason: {line}"
            yield holders, cells


def code_in(text):
    return re.findall(r"`([^`]+)`", text)


def rights_in(role):
    for rule in role["rules"]:
        assert "*" not in rule["apiGroups"]
        for resource in rule["resources"]:
            for name in rule.get("resourceNames", [None]):
                yield from ((f"{resource}={name}" if name else resource, verb) for verb in rule["verbs"])


def granted_rights(objects):
    for (kind, _), each in objects.items():
        if kind in ("RoleBinding", "ClusterRoleBinding"):
            scope, reference = "namespace" if kind == "RoleBinding" else "cluster", each["roleRef"]
            role = objects.get((reference["kind"], reference["name"]))
            rights = list(rights_in(role)) if role else [(reference["name"], "all")]
            yield from ((who["name"], scope, *right) for who in each["subjects"] for right in rights)
        elif kind == "ClusterRole":
            for label in filter(lambda key: key.startswith(AGGREGATE), each["metadata"]["labels"]):
                yield from ((label.removeprefix(AGGREGATE), "as bound", *right) for right in rights_in(each))


def powers_of(spec):
    yield from (key for key in ("hostPID", "hostIPC", "hostNetwork") if spec.get(key))
    paths = {each["name"]: each["hostPath"]["path"] for each in spec.get("volumes", ()) if "hostPath" in each}
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        context = spec.get("securityContext", {}) | container.get("securityContext", {})
        if context.get("privileged"):
            yield "privileged"
        elif context.get("allowPrivilegeEscalation", True):
            yield "allowPrivilegeEscalation"
        # OpenShift chooses the user itself.
        if context.get("runAsUser") == 0 or not context.get("runAsNonRoot"):
            yield "root"
        yield from context.get("capabilities", {}).get("add", ())
        yield from ("hostPort" for port in container.get("ports", ()) if "hostPort" in port)
        for mount in (each for each in container.get("volumeMounts", ()) if each["name"] in paths):
            yield f"{paths[mount['name']]}:{'ro' if mount.get('readOnly') else 'rw'}"
            yield from {mount.get("mountPropagation")} & {"Bidirectional"}


def test_each_rbac_rule_has_its_reason(rendered):
    objects, is_widest = rendered
    named = {
        (holder, scope, resource, verb)
        for holders, (resources, verbs, scope, _) in rows("Rights in the API")
        for holder in holders
        for resource in code_in(resources)
        for verb in verbs.split(", ")
    }
    granted = set(granted_rights(objects))
    assert not granted - named, "give the reason in SECURITY.md"
    assert not (is_widest and named - granted), "SECURITY.md names rights that the chart no longer grants"


def test_each_power_over_a_node_has_its_reason(rendered):
    named = defaultdict(set)
    for holders, (powers, _) in rows("Powers on the nodes"):
        for holder in holders:
            named[holder].update(code_in(powers))
    for name, spec in pod_specs(rendered[0]):
        assert set(powers_of(spec)) == named[name], name
    for (kind, name), each in rendered[0].items():
        if kind == "SecurityContextConstraints":
            wanted = {"allowPrivilegedContainer", "allowPrivilegeEscalation", "allowHostDirVolumePlugin"}
            wanted |= {f"allowH{power[1:]}" for power in named[name] if power.startswith("host")}
            assert {key for key, value in each.items() if key.startswith("allow") and value} == wanted


def test_each_fixed_host_path_of_the_drivers_and_toolkits_pods_is_named():
    """The controller makes these pods, so they are not in the rendered chart."""
    source = "".join(path.read_text() for path in (ROOT / "src/gpupool/bringup").rglob("*.py"))
    paths = set(re.findall(r'\.host\(\s*"([^"]+)"', source))
    assert len(paths) > 10
    assert not paths - {each.removesuffix(":ro") for each in code_in(PAGE)}
