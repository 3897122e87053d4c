"""What holds for every pod."""

import copy

from hypothesis import given, settings
from hypothesis import strategies as st

from gpupool.admission import AdmissionSettings, admit_pod, admit_workload
from gpupool.model.names import DEVICE_RESOURCES, SHARE_RESOURCE, WHOLE_CARD_RESOURCE
from tests.admission.strategies import PODS, damaged, in_deployment

SETTINGS = AdmissionSettings(runtime_class_name="nvidia")
seeded = settings(derandomize=True, deadline=None, max_examples=500)


@seeded
@given(PODS)
def test_admission_is_idempotent_and_leaves_its_input_alone(pod):
    before = copy.deepcopy(pod)
    first = admit_pod(pod, SETTINGS)
    second = admit_pod(first.mutated, SETTINGS)
    assert (second.ok, second.mutated, second.request) == (first.ok, first.mutated, first.request)
    assert pod == before


@seeded
@given(PODS)
def test_each_gpu_container_has_one_device_resource(pod):
    decision = admit_pod(pod, SETTINGS)
    for asked in decision.request.containers if decision.request else ():
        spec = decision.mutated["spec"]
        (main,) = [
            each for each in spec["initContainers"] + spec["containers"] if each["name"] == asked.container
        ]
        for section in ("limits", "requests"):
            devices = {
                key: value for key, value in main["resources"][section].items() if key in DEVICE_RESOURCES
            }
            assert devices == {WHOLE_CARD_RESOURCE if asked.whole else SHARE_RESOURCE: str(asked.gpus)}


@seeded
@given(PODS)
def test_a_rewritten_template_is_stable_and_asks_for_the_same(pod):
    first = admit_workload(in_deployment(pod), SETTINGS)
    second = admit_workload(first.mutated, SETTINGS)
    assert (second.mutated, second.request) == (first.mutated, admit_pod(pod, SETTINGS).request)


@seeded
@given(damaged(PODS), st.booleans())
def test_any_input_gets_a_decision(pod, as_update):
    decision = admit_pod(pod, SETTINGS)
    assert decision.ok or (decision.mutated is pod and all(error.field for error in decision.errors))
    workload = in_deployment(pod)
    assert admit_workload(workload, SETTINGS, workload if as_update else None).mutated["kind"] == "Deployment"
