"""`helm template`, as objects by kind and name."""

import subprocess

import yaml

from gpupool import assets
from gpupool.sandbox.supply.binaries import helm_binary


def template(*flags):
    command = [helm_binary(), "template", "gpupool", assets.chart_dir(), "--namespace=gpupool-system"]
    result = subprocess.run([*command, "--kube-version=1.34.3", *flags], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def render(*flags):
    objects = filter(None, yaml.load_all(template(*flags), yaml.CSafeLoader))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}
