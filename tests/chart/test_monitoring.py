"""The chart's ServiceMonitors, alerts and dashboards."""

import itertools
import json
import subprocess
from pathlib import Path

import yaml

from dashboards.pages import files
from gpupool import assets
from gpupool.sandbox.supply.binaries import helm_binary
from tests.support.prometheus import promtool

OPERATOR = [
    f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("ServiceMonitor", "PrometheusRule")
]


def render(*options):
    text = subprocess.check_output([helm_binary(), "template", "gpupool", assets.chart_dir(), *options])
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def operators_kinds(*options):
    return {kind for kind, _ in render(*options)} & {"ServiceMonitor", "PrometheusRule"}


def test_the_alerts_pass_their_unit_tests():
    result = promtool("test", "rules", Path(__file__).with_name("alerts_test.yaml"))
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_operators_objects_are_made_where_it_is_installed_or_when_asked_for():
    assert operators_kinds() == set()
    assert operators_kinds(*OPERATOR, "--set=monitoring.alerts.enabled=false") == {"ServiceMonitor"}
    assert operators_kinds("--set=monitoring.alerts.enabled=true") == {"PrometheusRule"}


def test_each_monitor_leads_to_its_pods_port():
    rendered = render(*OPERATOR, "--set=monitoring.serviceMonitors.labels.release=stack")
    for kind, name in (("DaemonSet", "gpupool-agent"), ("Deployment", "gpupool-controller")):
        monitor, pod = rendered["ServiceMonitor", name], rendered[kind, name]["spec"]["template"]
        (service,) = [
            each
            for (kind, _), each in rendered.items()
            if kind == "Service"
            and monitor["spec"]["selector"]["matchLabels"].items() <= each["metadata"]["labels"].items()
        ]
        (endpoint,), (port,) = monitor["spec"]["endpoints"], service["spec"]["ports"]
        assert monitor["metadata"]["labels"]["release"] == "stack"
        assert service["metadata"]["labels"][monitor["spec"]["jobLabel"]] == name
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        assert (endpoint["port"], endpoint["honorLabels"]) == (port["name"], True)
        assert {"name": port["targetPort"], "containerPort": port["port"]} in pod["spec"]["containers"][0][
            "ports"
        ]


def test_thresholds_reach_the_rules_with_the_operator_and_without(tmp_path):
    values = ("idleHours=9", "pendingMinutes=7", "turnMinutes=2", "guaranteeMinutes=11")
    rendered = render(*OPERATOR, *(f"--set=monitoring.alerts.{each}" for each in values))
    plain = rendered["ConfigMap", "gpupool-monitoring"]["data"]["alerts.yaml"]
    assert yaml.safe_load(plain) == rendered["PrometheusRule", "gpupool"]["spec"]
    rules = {rule["alert"]: rule for rule in yaml.safe_load(plain)["groups"][0]["rules"]}
    assert rules["GpupoolShareIdle"]["for"] == "9h"
    assert (rules["GpupoolTenantWaiting"]["for"], rules["GpupoolGuaranteeUnmet"]["for"]) == ("2m", "11m")
    assert rules["GpupoolPodPending"]["expr"].endswith("> 60 * 7\n")
    (tmp_path / "rules.yaml").write_text(plain)
    assert promtool("check", "rules", "--lint-fatal", tmp_path / "rules.yaml").returncode == 0


def test_the_charts_dashboards_are_what_the_generator_writes():
    found = render("--set=monitoring.dashboards.namespace=grafana")["ConfigMap", "gpupool-dashboards"]
    assert found["metadata"]["namespace"] == "grafana"
    assert found["metadata"]["labels"]["grafana_dashboard"] == "1"
    shipped = {name: json.loads(text) for name, text in found["data"].items()}
    assert shipped == {name: json.loads(text) for name, text in files().items()}, "run `python -m dashboards`"


def test_panels_fill_the_grid_with_no_hole_or_overlap():
    for text in files().values():
        cells = sorted(
            cell
            for at in (panel["gridPos"] for panel in json.loads(text)["panels"])
            for cell in itertools.product(
                range(at["y"], at["y"] + at["h"]), range(at["x"], at["x"] + at["w"])
            )
        )
        assert cells == list(itertools.product(range(cells[-1][0] + 1), range(24)))
