"""`gpupool import`, through the command line."""

import json
import re
from pathlib import Path

import msgspec
import pytest
import yaml
from click.testing import CliRunner

from gpupool.cli.main import main
from gpupool.model.pool import PoolSpec
from tests.chart.rendering import template

SAMPLES = Path(__file__).with_name("samples")
POLICY, SLICING, ORIONX = (SAMPLES / f"{name}.yaml" for name in ("cluster-policy", "time-slicing", "orionx"))


def run(*arguments, text=None, status=0):
    result = CliRunner().invoke(main, ["import", *map(str, arguments)], input=text, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def imported(*arguments, text=None):
    return yaml.safe_load(run(*arguments, text=text).stdout)


def policy(spec):
    return f"kind: ClusterPolicy\napiVersion: nvidia.com/v1\nspec: {spec}\n"


def to_look_at(result):
    return result.stderr.partition("yours to look at")[2].partition("with nothing to do")[0]


def test_a_cluster_policy_becomes_a_gpu_pool():
    pool = imported(POLICY)
    assert (pool["kind"], pool["metadata"]) == ("GpuPool", {"name": "default"})
    assert pool["spec"] == {
        "driver": {"enabled": True, "useDriverToolkit": True, "repoConfig": "mirror-repos"},
        "toolkit": {
            "enabled": True,
            "env": [{"name": "ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS", "value": "true"}],
        },
        "daemonsets": {
            "tolerations": [{"key": "dedicated", "operator": "Equal", "value": "gpu", "effect": "NoSchedule"}]
        },
        "mig": {"strategy": "mixed"},
        "upgrade": {"automatic": True, "maxUnavailable": 2, "drain": {"force": True, "timeoutSeconds": 600}},
    }
    assert msgspec.convert(pool["spec"], PoolSpec).upgrade.drain.timeout_seconds == 600


def test_each_field_that_is_left_behind_is_listed_with_its_line_on_both_streams():
    result = run(POLICY)
    assert set(re.findall(r"yaml:(\d+: \S+)", result.stderr)) == {
        "4: metadata",
        "8: spec.operator.initContainer",
        "9: spec.operator.deployGFD",
        "10: spec.operator.defaultRuntime",
        "14: spec.driver.licensingConfig.configMapName",
        "14: spec.driver.licensingConfig.nlsEnabled",
        "16: spec.driver.certConfig.name",
        "17: spec.driver.rdma.enabled",
        "27: spec.gfd",
        "31: spec.dcgm.enabled",
        "33: spec.dcgmExporter.config.name",
        "38: spec.validator.plugin.env[name=WITH_WORKLOAD]",
    }
    assert re.findall(r"yaml:\d+: (\S+)", to_look_at(result)) == ["spec.driver.rdma.enabled"]
    assert "interval: 30s" in result.stderr
    comments = [line[2:] for line in result.stdout.splitlines() if line.startswith("#")]
    assert comments == result.stderr.splitlines()


def mappings_in(node):
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from mappings_in(child)


@pytest.mark.parametrize("sample", [POLICY, ORIONX])
def test_a_field_added_anywhere_is_listed_itself_or_by_a_parent(sample):
    document = yaml.safe_load(sample.read_text())
    listed_whole = [document.get("metadata"), document.get("license"), *mappings_in(validator_env(document))]
    for mapping in [each for each in mappings_in(document) if not any(each is m for m in listed_whole)]:
        mapping["novelty"] = 1
        assert "novelty" in run("-", text=json.dumps(document)).stderr, mapping
        del mapping["novelty"]


def validator_env(document):
    return document["spec"]["validator"]["plugin"]["env"] if "spec" in document else []


def test_a_list_from_kubectl_reads_as_its_item():
    item = yaml.safe_load(POLICY.read_text()) | {"status": {"state": "ready"}}
    listed = {"apiVersion": "v1", "kind": "List", "items": [item], "metadata": {"resourceVersion": ""}}
    assert imported("-", text=yaml.dump(listed)) == imported(POLICY)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("{driver: {version: 580, usePrecompiled: 'true'}}", {"version": "580", "usePrecompiled": True}),
        ("{driver: {useOpenKernelModules: true}}", {"kernelModuleType": "open"}),
        (
            "{driver: {image: 'hub:5000/nv/driver:550.90.07-rhcos4.16'}}",
            {"repository": "hub:5000/nv", "image": "driver", "version": "550.90.07"},
        ),
        (
            "{driver: {startupProbe: {initialDelaySeconds: 60, periodSeconds: 5, failureThreshold: 12}}}",
            {"startupTimeoutSeconds": 120},
        ),
        (
            "{driver: {licensingConfig: {secretName: a, configMapName: b, nlsEnabled: true}}}",
            {"licensing": {"secretName": "a", "nlsEnabled": True}},
        ),
    ],
)
def test_driver_settings_of_other_shapes(spec, expected):
    assert imported("-", text=policy(spec))["spec"]["driver"] == expected


@pytest.mark.parametrize(
    ("toolkit", "version"),
    [
        ("version: v1.17.4-ubuntu20.04", None),
        ("image: 'nvcr.io/nvidia/k8s/container-toolkit:1.7.1-ubi8'", None),
        ("version: v1.18.0", "v1.18.0"),
        ("image: 'hub:5000/toolkit:v1.20.1'", "v1.20.1"),
    ],
)
def test_a_toolkit_too_old_for_gpupools_pod_is_left_behind(toolkit, version):
    result = run("-", text=policy(f"{{toolkit: {{enabled: true, {toolkit}}}}}"))
    assert yaml.safe_load(result.stdout)["spec"]["toolkit"].get("version") == version
    assert ("1.18" in to_look_at(result)) == (version is None)


def test_a_toolkit_beside_the_hosts_driver_is_still_installed():
    spec = imported("-", text=policy("{driver: {enabled: false}}"))["spec"]
    assert spec == {"driver": {"enabled": False}, "toolkit": {"withHostDriver": True}}


def test_text_stays_text_for_kubectl_and_in_comments():
    result = run("-", text=policy('{driver: {args: ["y", "1e3"], "a\\nkind: x\\e[2J": 1}}'))
    assert "- 'y'" in result.stdout
    assert "- '1e3'" in result.stdout
    assert yaml.safe_load(result.stdout)["kind"] == "GpuPool"
    assert "\x1b" not in result.output


def test_the_operators_values_become_values_with_their_sharing_config():
    config = "sharing: {mps: {renameByDefault: true, resources: [{name: nvidia.com/gpu, replicas: 5}]}}"
    values = {
        "platform": {"openshift": True},
        "driver": {"version": "570.1"},
        "devicePlugin": {"config": {"default": "b", "data": {"a": config.replace("5", "2"), "b": config}}},
    }
    result = run("-", text=f"USER-SUPPLIED VALUES:\n{yaml.dump(values)}")
    assert yaml.safe_load(result.stdout) == {
        "pool": {"driver": {"version": "570.1"}},
        "platform": "openshift",
        "dialects": {"sharesPerCard": 5},
    }
    assert "gpupool.io/compute: 20" in result.stderr
    assert "now a whole card" not in result.stderr


def test_of_several_configs_the_largest_shares_win_and_the_rest_are_listed():
    result = run(SLICING)
    assert result.stdout.startswith("# Helm values")
    assert yaml.safe_load(result.stdout) == {
        "pool": {"mig": {"strategy": "none"}},
        "dialects": {"sharesPerCard": 3},
    }
    assert re.findall(r"yaml:(\d+: .+)", to_look_at(result)) == [
        "11: data.a100: sharing.timeSlicing.resources[0]",
        "18: data.t4: sharing.timeSlicing.failRequestsGreaterThanOne",
        "21: data.t4: sharing.timeSlicing.resources[1]",
    ]
    assert "now a whole card" in result.stderr


def test_a_flag_or_the_cluster_policy_picks_the_config():
    assert imported(SLICING, "--key=a100") == {"dialects": {"sharesPerCard": 8}}
    naming = policy("{devicePlugin: {config: {name: slicing, default: a100}}}")
    assert imported(SLICING, "-", "--as=values", text=naming) == {"dialects": {"sharesPerCard": 8}}
    assert "a100, t4" in run(SLICING, "--key=h100", status=1).stderr


def test_mig_layouts_are_carried_over_as_they_are(tmp_path):
    split = {"devices": [0, 1], "device-filter": ["0x233010DE"], "mig-enabled": True}
    layouts = {"half": [split | {"mig-devices": {"3g.40gb": 2}}, {"devices": "all", "mig-enabled": False}]}
    config = yaml.dump({"version": "v1", "mig-configs": layouts})
    result = run("-", text=yaml.dump({"kind": "ConfigMap", "data": {"config.yaml": config}}))
    assert yaml.safe_load(result.stdout) == imported("-", text=config) == {"agent": {"migConfigs": layouts}}
    (tmp_path / "values.yaml").write_text(result.stdout)
    assert "3g.40gb" in template(f"--values={tmp_path}/values.yaml")
    assert "devices must be one of all" in run("-", text=config.replace("all", "most"), status=1).stderr


def test_orionx_values_and_ranchers_answers():
    assert imported(ORIONX) == {
        "dialects": {"sharesPerCard": 8, "orionResource": "example.com/vgpu"},
        "imagePullSecrets": [{"name": "harbor"}],
    }
    answers = '{"server.vgpus": "2", "license.key": "x", "defaultImage": "true"}'
    assert imported("-", text=answers) == {"dialects": {"sharesPerCard": 2}}


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (ORIONX.read_text(), 0),
        ("server: {vgpus: 2}\nlicense:\n  key: a\n  hush: b", 0),
        ("server: {vgpus: 2}\nlicense:\n  key: a\n  hush: b\n  hush: c", 0),
        ("server: {vgpus: 2}\ncontroller: {password: hush1, password: hush2}", 0),
        ("server: {vgpus: 2}\ncontroller:\n  password: *hush", 1),
        (policy("{driver: {env: [{name: HTTPS_PROXY, value: 'http://me:hush@proxy:80'}]}}"), 0),
        (policy("{driver: {env: [{name: A, value: b}, {name: PRO_TOKEN, value: hush}]}}"), 0),
    ],
)
def test_no_secret_is_echoed(text, status):
    assert "hush" not in run("-", text=text, status=status).output


@pytest.mark.parametrize("sample", [POLICY, SLICING, ORIONX])
def test_helm_takes_the_values(sample, tmp_path):
    (tmp_path / "values.yaml").write_text(run(sample, "--as=values").stdout)
    assert template(f"--values={tmp_path}/values.yaml") != template()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (policy("{driver: {enabled: flase}}"), ":3: spec.driver.enabled must be true or false"),
        (policy("{driver: {version: 535.10}}"), "spec.driver.version must be text. Put it in quotes"),
        (policy("{driver: {usePrecompiled: true}}"), "spec.driver.version must be a driver branch"),
        (policy("{driver: [enabled]}"), "spec.driver must be a mapping"),
        (policy("{mig: {strategy: both}}"), "spec.mig.strategy must be one of none, single, mixed"),
        (policy("{daemonsets: {tolerations: [{effect: NoSchedule}]}}"), "tolerations[0] must have a key"),
        (policy("{}") + "---\n" + policy("{}"), "is a second ClusterPolicy"),
        ("kind: ClusterPolicy\ndriver: {enabled: false}", "spec is missing"),
        ("kind: ClusterPolicy\napiVersion: kyverno.io/v1\nspec: {}", "found only ClusterPolicy"),
        ("sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 500}]}}", "must be at most 100"),
        ("sharing: {mps: {resources: [{name: nvidia.com/gpu}]}}", "must have a name and replicas"),
        ("kind: ConfigMap\ndata:\n  any: 'sharing: ['", "data.any is not YAML"),
        ("driver:\n\tenabled: true", "<stdin>:2: YAML forbids tabs"),
        ("", "found nothing to import"),
    ],
)
def test_bad_input_names_the_cause_and_prints_no_yaml(text, message):
    result = run("-", text=text, status=1)
    assert message in result.stderr
    assert not result.stdout


def test_any_value_in_any_place_gives_an_answer_and_no_traceback():
    for sample in (POLICY, ORIONX):
        document = yaml.safe_load(sample.read_text())
        for mapping in list(mappings_in(document)):
            for key, original in list(mapping.items()):
                for value in (None, 1.5, ["x", {"name": []}]):
                    mapping[key] = value
                    result = CliRunner().invoke(main, ["import", "-"], input=json.dumps(document))
                    assert isinstance(result.exception, SystemExit | None), (key, value, result.exception)
                mapping[key] = original


def test_asking_for_a_pool_where_there_is_none_is_wrong_use():
    assert "--as values" in run(ORIONX, "--as=pool", status=2).stderr
