"""A validator's pod: made from the chart's template, and read for how far it has come."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from gpupool.admission.node_affinity import pin_by_affinity
from gpupool.bringup.validation.outcome import ROOM_STEP, ProbeReport, State, Step
from gpupool.bringup.validation.trials import FULL, Trial
from gpupool.dialects.hami import USE_UUIDS
from gpupool.dialects.problems import Problems
from gpupool.kube.objects import Object, Part
from gpupool.kube.pods import Condition
from gpupool.model import names, stored
from gpupool.scheduling.booking import Obstacle

PULL_FAILURES = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
START_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
LONGEST_DETAIL = 600


class Template(Object, frozen=True):
    template: dict[str, Any] = {}  # noqa: RUF012


class _Moment(Part, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class _ContainerState(Part, frozen=True):
    waiting: _Moment | None = None
    terminated: _Moment | None = None


class _ContainerStatus(Part, frozen=True):
    state: _ContainerState = _ContainerState()


class _Status(Part, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class _Spec(Part, frozen=True):
    node_name: str = ""


class ValidatorPod(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def uuids(self) -> tuple[str, ...]:
        return tuple(self.metadata.annotations.get(USE_UUIDS, "").split(","))

    def steps(self, *, patient: bool) -> list[Step]:
        """Up to the first that has not passed. While `patient`, a pod with no node may yet get one."""
        return [step if step.cards else replace(step, cards=self.uuids) for step in self._steps(patient)]

    def _steps(self, patient: bool) -> Iterator[Step]:
        if names.REQUEST_ANNOTATION not in self.metadata.annotations:
            yield _failed(
                "admission", "NotAdmitted", "the API server did not send the pod to gpupool's webhook"
            )
            return
        yield Step("admission", State.PASSED, "the webhook read the request")
        if not self.spec.node_name:
            yield self._unplaced(patient)
            return
        yield Step("placement", State.PASSED, "the scheduler granted the cards")
        state = next((each.state for each in self.status.container_statuses), _ContainerState())
        if (end := state.terminated) and (report := _report_in(end.message)):
            yield Step("start", State.PASSED, "the device plugin served the container")
            yield from report.steps
        else:
            yield self._unreported(state)

    def _unplaced(self, patient: bool) -> Step:
        refusal = next((each.message for each in self.status.conditions if each.type == "PodScheduled"), "")
        detail = f"the pod has not been placed: {refusal or 'no scheduler has looked at it'}"
        if patient:
            return Step("placement", State.RUNNING, detail[:LONGEST_DETAIL], "Placing")
        if any(f"{code}:" in refusal for code in Obstacle):  # a tenant came first
            return Step(ROOM_STEP, State.UNTESTED, FULL, "NoRoom")
        return _failed("placement", "NotPlaced", detail)

    def _unreported(self, state: _ContainerState) -> Step:
        status, waiting, end = self.status, state.waiting or _Moment(), state.terminated
        if status.reason == "DeadlineExceeded":
            return _failed("start", "TimedOut", "the pod did not end in time")
        if status.phase == "Failed" and status.reason:
            return _failed("start", "Rejected", f"the kubelet rejected the pod: {status.message}")
        if waiting.reason in PULL_FAILURES:
            return _failed("start", "ImageNotPulled", f"the image cannot be pulled: {waiting.message}")
        if waiting.reason in START_FAILURES:
            return _failed("start", "NotStarted", f"the container does not start: {waiting.message}")
        if end:
            last_line = (end.message.strip().splitlines() or ["it printed nothing"])[-1]
            how = f"status {end.exit_code} ({end.reason})"
            return _failed("start", "Crashed", f"the container ended with {how}: {last_line}")
        doing = waiting.message or waiting.reason or status.phase
        return Step("start", State.RUNNING, f"the pod has not ended: {doing}"[:LONGEST_DETAIL], "Starting")


def pod_for(template: Template, trial: Trial, node: str, name: str, labels: Mapping[str, str]) -> Any:
    pod = {"apiVersion": "v1", "kind": "Pod", **deepcopy(template.template)}
    metadata, container = pod["metadata"], pod["spec"]["containers"][0]
    owner = {"kind": "PodTemplate", "name": template.metadata.name, "uid": template.metadata.uid}
    metadata |= {"name": name, "ownerReferences": [{"apiVersion": "v1", **owner}]}
    metadata["labels"] |= labels
    metadata.setdefault("annotations", {})[USE_UUIDS] = ",".join(trial.uuids)
    limits = container["resources"].setdefault("limits", {})
    limits[trial.resource] = str(len(trial.uuids))
    container["args"] = list(trial.uuids)
    if trial.share_mib:
        limits[f"{names.GROUP}/memory"] = f"{trial.share_mib}Mi"
        container["args"].insert(0, f"--share-mib={trial.share_mib}")
    return pin_by_affinity(pod, node, Problems())


def _report_in(message: str) -> ProbeReport | None:
    try:
        return stored.decode(message, ProbeReport)
    except stored.UnreadableError:
        return None


def _failed(name: str, reason: str, detail: str) -> Step:
    return Step(name, State.FAILED, detail[:LONGEST_DETAIL], reason)
