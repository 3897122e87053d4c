"""What an elastic pod is told about making way."""

import pytest

from gpupool.dialects import DialectSettings, read_pod
from tests.dialects.builders import container, pod, pod_of

ELASTIC = {"gpupool.io/elastic": "true"}
SHARE = {"gpupool.io/memory": "8Gi"}


def told(manifest):
    return [
        (each.severity, each.code, each.detail) for each in read_pod(manifest, DialectSettings()).problems
    ]


@pytest.mark.parametrize(
    "manifest",
    [
        pod(SHARE, annotations=ELASTIC),
        pod(SHARE | {"memory": "12Gi"}, annotations=ELASTIC),
        pod(SHARE | {"memory": "lots"}, annotations=ELASTIC),
        pod({"gpupool.io/compute": 50, "memory": "1Gi"}, annotations=ELASTIC),
        pod(SHARE | {"memory": "1Gi"}),
    ],
)
def test_nothing_is_said_unless_a_full_share_could_not_be_parked(manifest):
    assert told(manifest) == []


@pytest.mark.parametrize("limit", ["8320Mi", "512Mi", "8G", 2**30])
def test_a_memory_limit_that_cannot_hold_the_share(limit):
    ((severity, code, detail),) = told(pod(SHARE | {"memory": limit}, annotations=ELASTIC))
    assert (severity, code) == ("warning", "CannotPark")
    assert "raise the limit to 8 GiB and 128 MiB more" in detail


def test_a_share_of_several_cards_is_never_parked():
    ((severity, code, detail),) = told(pod(SHARE | {"gpupool.io/vgpu": 2}, annotations=ELASTIC))
    assert (severity, code) == ("notice", "CannotPark")
    assert "2 cards" in detail


def test_whole_cards_beside_an_elastic_share_stay_reserved():
    containers = container(SHARE), container({"nvidia.com/gpu": 1}, name="trainer")
    ((severity, code, detail),) = told(pod_of(*containers, annotations=ELASTIC))
    assert (severity, code) == ("warning", "NoEffect")
    assert "container trainer stay reserved" in detail
