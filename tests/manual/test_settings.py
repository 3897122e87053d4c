"""The pages' YAML and chart values are accepted by whatever would read them."""

import json
import re
from itertools import pairwise

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from gpupool import assets
from gpupool.cli.main import main
from tests.chart.rendering import render, template
from tests.manual.pages import PAGES, commands

SCHEMA = json.loads((assets.chart_dir() / "values.schema.json").read_text())
SPANS = [each for page in PAGES for each in page.spans]
BLOCKS = [yaml.safe_load(text) for page in PAGES for text in page.blocks("yaml")]
# The first keys of a part of a pod, and of what only Kubernetes or Prometheus reads.
POD_PARTS, FOREIGN = {"metadata", "resources"}, {"podFailurePolicy", "scrape_config_files"}
NOT_VALUES = {"agent.log", "scheduler.framework.gpushare.allocation"}


def as_pod(block):
    """The pod that a block shows, or shows a part of; None if it shows something else."""
    if any("/" in key for key in block.get("limits", {})):
        block = {"resources": block}
    if block.get("kind", "Pod") != "Pod" or not POD_PARTS & block.keys():
        return None
    containers = block["spec"]["containers"] if "spec" in block else [block]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "shown", **block.get("metadata", {})},
        "spec": {"containers": [{"name": "main", **each} for each in containers]},
    }


def problems(pod):
    result = CliRunner().invoke(main, ["check", "--remote", "-o", "json", "-"], input=json.dumps(pod))
    report = json.loads(result.stdout)
    found = [each["message"] for each in report["problems"] if each["severity"] != "notice"]
    return found if found or report["requests"] else ["it asks for no GPU"]


def is_a_value(name):
    schema = SCHEMA
    for key in name.removesuffix("*").strip(".").split("."):
        if "$ref" in schema:
            _, section, definition = schema["$ref"].split("/")
            schema = SCHEMA[section][definition]
        if "properties" not in schema:
            return True  # a free-form map, or the pool's spec, which the chart checks itself
        if key not in schema["properties"]:
            return False
        schema = schema["properties"][key]
    return True


def closed(schema):
    """The API server drops unknown fields, where JSON Schema would allow them."""
    if "properties" not in schema:
        return schema
    fields = {name: closed(each) for name, each in schema["properties"].items()}
    return schema | {"properties": fields, "additionalProperties": False}


def test_every_pod_passes_check():
    in_tables = [{"limits": yaml.safe_load(each)} for each in SPANS if re.match(r"\{[\w.]+/", each)]
    pods = list(filter(None, map(as_pod, BLOCKS + in_tables)))
    assert len(pods) > 10
    assert [(pod, found) for pod in pods if (found := problems(pod))] == []


def test_every_custom_resource_fits_its_definition():
    definitions = [each["spec"] for (kind, _), each in render().items() if kind == "CustomResourceDefinition"]
    schemas = {
        each["names"]["kind"]: each["versions"][0]["schema"]["openAPIV3Schema"] for each in definitions
    }
    shown = [each for each in BLOCKS if each.get("kind", "Pod") != "Pod"]
    assert {each["kind"] for each in shown} == {"GpuPool", "GpuQuota", "GpuResize"}
    for each in shown:
        schema = closed(schemas[each["kind"]]["properties"]["spec"])
        jsonschema.validate(each["spec"], schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(each["spec"] | {"absent": 1}, schema)


def test_every_block_of_values_renders(tmp_path):
    blocks = [each for each in BLOCKS if not (as_pod(each) or "kind" in each or FOREIGN & each.keys())]
    assert blocks
    for block in blocks:
        (tmp_path / "values.json").write_text(json.dumps(block))
        template("--values", tmp_path / "values.json")


def test_every_value_that_is_set_renders():
    helm = [words for page in PAGES for line in page.lines for words in commands(line) if words[0] == "helm"]
    settings = {value for words in helm for flag, value in pairwise(words) if flag == "--set"}
    in_prose = (re.fullmatch(r"(?:--set )?((\w+)\.[\w.]+=\S+)", each) for each in SPANS)
    settings |= {each[1] for each in in_prose if each and each[2] in SCHEMA["properties"]}
    assert len(settings) > 5
    for setting in settings:
        template("--set", setting)


def test_every_value_that_is_named_exists():
    dotted = (re.fullmatch(r"((\w+)\.[a-z][\w.*]*)(: .*)?", each) for each in SPANS)
    names = {each[1] for each in dotted if each and each[2] in SCHEMA["properties"]} - NOT_VALUES
    assert len(names) > 20
    assert [name for name in names if not is_a_value(name)] == []


def test_wrong_settings_are_noticed():
    assert problems(as_pod({"limits": {"gpupool.io/memroy": "4Gi"}}))
    assert not is_a_value("limits.watchdog.absent")
    with pytest.raises(AssertionError, match="computeMode"):
        template("--set", "limits.computeMode=absent")
