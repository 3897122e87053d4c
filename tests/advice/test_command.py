"""Wrong use is told before any cluster is asked."""

import pytest
from click.testing import CliRunner

from gpupool.cli import why
from gpupool.cli.main import main
from gpupool.errors import GpupoolError
from tests.advice.pool import Pool


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (["why"], "Name a pod or a workload"),
        (["why", "pod", "-f", "-"], "Not both"),
        (["why", "a/b/c"], "Name one pod"),
        (["why", "one", "two"], "Name one pod"),
        (["why", "Train?watch=1"], "not a Kubernetes name"),
        (["why", "train", "-n", "../x"], "not a Kubernetes name"),
        (["why", "vision/train", "-n", "speech"], "neither the namespace"),
        (["why", "missing.yaml"], "does not exist"),
        (["why", "-f", "missing"], "does not exist"),
        (["quota", "-n", "a", "-A"], "not both"),
        (["quota", "-n", "A B"], "not the name of a namespace"),
    ],
)
def test_wrong_use(arguments, saying):
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, saying in result.output) == (2, True), result.output


@pytest.mark.parametrize(("text", "saying"), [("", "no object here"), ("a: [", "line 1: MalformedFile")])
def test_a_file_that_cannot_be_read(tmp_path, text, saying):
    result = CliRunner().invoke(main, ["why", "-", "--kubeconfig", str(tmp_path / "none")], input=text)
    assert (result.exit_code, saying in result.output) == (1, True), result.output


async def test_an_unknown_kind_is_not_only_called_a_namespace():
    question = why._about_object(("pytorchjob/train",), None)
    with pytest.raises(GpupoolError, match="If pytorchjob is a kind, name one of its pods"):
        await question(Pool().adviser(), "team")
