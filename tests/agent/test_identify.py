import pytest

from gpupool.agent.containers.kubelet import KubeletView
from gpupool.agent.device_plugin.identify import candidates
from gpupool.kube.objects import Metadata
from gpupool.kube.pods import Pod
from gpupool.model.names import SHARE_RESOURCE
from tests.support.builders import pod

STARTED = {"startTime": "2026-01-01T00:00:00Z", "phase": "Running"}


def identified(pods, holding=(), *, inactive=(), ever=(), lately=(), count=1):
    """`holding`, `ever` and `lately` are "pod/container"."""

    def keys(texts):
        return {(f"uid-{text.split('/')[0]}", text.split("/")[1]) for text in texts}

    holdings = {("team", p.metadata.name): {} for p in pods if p.metadata.name not in inactive}
    for text in holding:
        name, container = text.split("/")
        holdings["team", name][container, SHARE_RESOURCE] = ["slot-0"]
    view = KubeletView(pods, holdings)
    found = candidates(view, SHARE_RESOURCE, count, served_ever=keys(ever), served_lately=keys(lately))
    return [f"{each.pod.metadata.name}/{each.container}" for each in found]


def test_the_pod_that_holds_nothing_is_the_one():
    assert identified([pod("old"), pod("new")], ["old/main"]) == ["new/main"]


@pytest.mark.parametrize(
    ("ever", "holding", "expected"),
    [([], [], "p/warm"), (["p/warm"], [], "p/one"), (["p/warm", "p/one"], ["p/one"], "p/two")],
)
def test_containers_come_in_start_order(ever, holding, expected):
    assert identified([pod("p", init=["warm"], containers=["one", "two"])], holding, ever=ever) == [expected]


def test_an_init_only_pod_is_not_mistaken_for_a_new_one():
    pods = [pod("done", init=["warm"], containers=[], status=STARTED), pod("new")]
    assert identified(pods) == ["new/main"]
    assert identified(pods[:1]) == []


def test_rejected_and_finished_pods_are_passed_over():
    pods = [pod("rejected"), pod("failed", status={"phase": "Failed"}), pod("new")]
    assert identified(pods, inactive=["rejected"]) == ["new/main"]


def test_a_namesake_is_a_new_pod():
    assert identified([pod("p", uid="another")], ever=["p/main"]) == ["p/main"]


def test_the_count_must_agree():
    assert identified([pod("p")], count=2) == []


def test_two_candidates_are_both_reported_so_that_none_is_guessed():
    assert identified([pod("one"), pod("two")]) == ["one/main", "two/main"]


def test_a_kubelet_that_lost_its_checkpoint_is_served_again():
    pods = [pod("p", init=["warm"], status=STARTED)]
    assert identified(pods, ever=["p/warm", "p/main"]) == ["p/warm"]
    assert identified(pods, ever=["p/warm", "p/main"], lately=["p/warm"]) == ["p/main"]


def test_a_kubelet_that_died_before_it_noted_our_answer_is_served_again():
    assert identified([pod("p")], ever=["p/main"]) == ["p/main"]
    assert identified([pod("p", init=["warm"])], ever=["p/warm", "p/main"]) == ["p/main"]
    assert identified([pod("p")], ever=["p/main"], lately=["p/main"]) == []


@pytest.mark.parametrize(("sources", "listed"), [((), False), (("file",), False), (("file", "api"), True)])
def test_a_kubelet_with_only_static_pods_has_yet_to_hear_from_the_api_server(sources, listed):
    pods = [Pod(Metadata(annotations={"kubernetes.io/config.source": each})) for each in sources]
    assert KubeletView(pods, {}).has_api_pods == listed
