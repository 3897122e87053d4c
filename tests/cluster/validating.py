"""Runs validations, and spoils them."""

import json
import sys
from contextlib import contextmanager

from tests.cluster.driving import SYSTEM

VALIDATE = (sys.executable, "-m", "gpupool", "validate")
TEMPLATE = "podtemplate/gpupool-validator"


def validators(cluster):
    return cluster.api.items("pods", SYSTEM, labelSelector="app.kubernetes.io/component=validator")


def validate(cluster, *arguments):
    result = cluster.run(*VALIDATE, *arguments, "-o", "json", check=False)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["ok"] else 1)
    return {each["node"]: each for each in report["nodes"]}


@contextmanager
def validators_with(cluster, **fields):
    """Changes the container in the chart's template."""

    def put(container):
        change = [{"op": "replace", "path": "/template/spec/containers/0", "value": container}]
        patch = ("patch", TEMPLATE, "--field-manager=helm", "--type=json", "-p", json.dumps(change))
        cluster.kubectl(*patch, namespace=SYSTEM)

    (original,) = cluster.get(TEMPLATE, namespace=SYSTEM)["template"]["spec"]["containers"]
    put(original | fields)
    try:
        yield
    finally:
        put(original)
