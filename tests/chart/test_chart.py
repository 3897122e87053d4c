"""What Helm renders, against what the code expects."""

import subprocess

import msgspec
import pytest
import yaml

from gpupool import __version__, assets
from gpupool.agent.settings import AgentSettings
from gpupool.controller.main import EXTENDER_PORT
from gpupool.controller.settings import ControllerSettings
from gpupool.dialects import TRIGGER_ANNOTATIONS, DialectSettings, gpu_resource_names
from gpupool.model.names import GUARDED_ANNOTATIONS
from gpupool.sandbox.supply.binaries import helm_binary


def helm_template(*settings, version="1.34.3"):
    command = [helm_binary(), "template", "gpupool", assets.chart_dir(), "--namespace=gpupool-system"]
    command += [f"--kube-version={version}", *(f"--set={each}" for each in settings)]
    return subprocess.run(command, capture_output=True, text=True)


def render(*settings, **options):
    result = helm_template(*settings, **options)
    assert result.returncode == 0, result.stderr
    return {
        (each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(result.stdout) if each
    }


def settings_of(rendered, name, kind):
    return msgspec.json.decode(rendered["ConfigMap", name]["data"]["settings.json"], type=kind)


def test_the_charts_defaults_and_version_are_the_codes():
    rendered = render()
    assert settings_of(rendered, "gpupool-controller", ControllerSettings) == ControllerSettings()
    assert settings_of(rendered, "gpupool-agent", AgentSettings) == AgentSettings(driver_root="")
    chart = yaml.safe_load((assets.chart_dir() / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_values_reach_the_code():
    rendered = render("runtimeClassName=nvidia", "limits.computeMode=lend", "limits.watchdog.toleranceMiB=7")
    assert (
        settings_of(rendered, "gpupool-controller", ControllerSettings).admission.runtime_class_name
        == "nvidia"
    )
    agent = settings_of(rendered, "gpupool-agent", AgentSettings)
    assert (agent.compute_mode, agent.watchdog.tolerance_mib) == ("lend", 7)


def test_the_scheduler_and_the_webhook_know_every_name_that_the_code_does():
    rendered = render("dialects.orionResource=example.com/vgpu")
    resources = set(gpu_resource_names(DialectSettings(orion_resource="example.com/vgpu")))
    extender, _ = yaml.safe_load(rendered["ConfigMap", "gpupool-controller"]["data"]["scheduler.yaml"])[
        "extenders"
    ]
    ignored = {each["name"] for each in extender["managedResources"] if each["ignoredByScheduler"]}
    assert {name for name in ignored if "mig-" not in name} == {*resources, "gpupool.io/mig"}
    assert extender["urlPrefix"] == f"http://127.0.0.1:{EXTENDER_PORT}"
    matching = rendered["MutatingWebhookConfiguration", "zz-gpupool"]["webhooks"][0]["matchConditions"][0]
    assert all(name in matching["expression"] for name in (*resources, *TRIGGER_ANNOTATIONS))
    guard = rendered["ValidatingAdmissionPolicy", "gpupool-annotations"]["spec"]["variables"][0]
    assert all(name in guard["expression"] for name in GUARDED_ANNOTATIONS)


@pytest.mark.parametrize(
    "version", ["v1.31.4", "v1.31.4-eks-2d5f260", "v1.31.4-gke.1256000", "v1.31.4+rke2r1"]
)
def test_the_scheduler_follows_the_clusters_version(version):
    pod = render(version=version)["Deployment", "gpupool-controller"]["spec"]["template"]["spec"]
    assert pod["containers"][1]["image"].endswith("/kube-scheduler:v1.31.4")


@pytest.mark.parametrize(
    ("role", "resource", "needing"),
    [
        ("gpupool-agent", "nodes/proxy", lambda: render(version="1.32.3")),
        ("gpupool-agent", "nodes/proxy", lambda: render("agent.oldKubelets=true")),
        ("gpupool-controller", "podgroups/status", lambda: render("scheduler.aliases={volcano}")),
    ],
)
def test_a_wide_right_is_given_only_where_it_is_needed(role, resource, needing):
    assert resource not in str(render()["ClusterRole", role])
    assert resource in str(needing()["ClusterRole", role])


@pytest.mark.parametrize(
    "setting", ["placement.nodePolicy=tight", "dialects.sharesPerCard=0", "agent.kubletDir=/x"]
)
def test_a_bad_value_is_refused_by_name(setting):
    result = helm_template(setting)
    assert result.returncode == 1
    assert setting.split("=")[0].split(".")[1] in result.stderr
