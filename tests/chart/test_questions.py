"""Rancher's form, against the chart that it fills in."""

import json
from functools import reduce

import pytest
import yaml

from gpupool import assets
from tests.chart.rendering import template

CHART = assets.chart_dir()
VALUES = yaml.safe_load((CHART / "values.yaml").read_text())
TOP = yaml.safe_load((CHART / "questions.yaml").read_text())["questions"]
QUESTIONS = [each for question in TOP for each in (question, *question.get("subquestions", ()))]
TYPES = {"string": str, "secret": str, "enum": str, "int": int, "boolean": bool}
KEYS = {"variable", "label", "description", "type", "default"}
OPTIONAL_KEYS = {"group", "required", "min", "max", "options", "subquestions", "show_subquestion_if"}
TYPED_IN = {
    "image.repository": "hub.example.com/ml/gpupool",
    "image.tag": "1.2",
    "global.registry": "mirror.example.com:5000/gpu",
    "pool.driver.version": "580",
    "runtimeClassName": "nvidia",
    "agent.kubeletDir": "/data/kubelet",
    "dialects.orionResource": "example.com/vgpu",
    "portal.tlsSecret": "portal-tls",
    "monitoring.prometheusUrl": "http://prometheus.monitoring:9090",
    "monitoring.dashboards.namespace": "cattle-dashboards",
}


def other_answers(question):
    if question["type"] == "int":
        answers = [question["min"], question["max"]]
    elif question["type"] in ("enum", "boolean"):
        answers = question.get("options", [True, False])
    else:
        answers = [TYPED_IN[question["variable"]]]
    return [answer for answer in answers if answer != question["default"]]


@pytest.mark.parametrize("question", QUESTIONS, ids=lambda question: question["variable"])
def test_a_question_names_a_real_value_and_each_answer_changes_the_rendering(question, untouched):
    assert KEYS <= question.keys() <= KEYS | OPTIONAL_KEYS
    value = reduce(dict.__getitem__, question["variable"].split("."), VALUES)
    assert type(value) is type(question["default"]) is TYPES[question["type"]]
    assert question["default"] == value
    assert value in question.get("options", [value])
    for answer in other_answers(question):
        rendered = template(f"--set-json={question['variable']}={json.dumps(answer)}")
        assert (rendered == untouched) == (answer == "kubernetes"), answer  # which is what auto finds here


@pytest.fixture(scope="module")
def untouched():
    return template()


def test_the_whole_form_renders_with_what_rancher_adds():
    answers = [f"--set-json={each['variable']}={json.dumps(other_answers(each)[-1])}" for each in QUESTIONS]
    added = "--set=global.cattle.clusterId=c-1,global.cattle.systemDefaultRegistry=rancher.example.com"
    assert "rancher.example.com" not in template(*answers, added)


def test_the_form_has_the_shape_that_rancher_reads():
    assert all("group" in question for question in TOP)
    assert not any("subquestions" in each for question in TOP for each in question.get("subquestions", ()))
    assert len({each["variable"] for each in QUESTIONS}) == len(QUESTIONS)
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["annotations"]["catalog.cattle.io/kube-version"] == chart["kubeVersion"]
