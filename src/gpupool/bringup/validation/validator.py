"""Takes a node's validation one step further. Its pods are all the state that a restart needs."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Sequence

from gpupool.bringup.validation.outcome import Outcome, State, Step, conclude, failure
from gpupool.bringup.validation.pods import Template, ValidatorPod, pod_for
from gpupool.bringup.validation.trials import Trial, plan_trials
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.gpu_nodes import GPU_NODES, StagedGpuNode
from gpupool.kube.nodes import NODES, Node
from gpupool.kube.objects import ObjectList
from gpupool.kube.pods import PODS, UNFINISHED, Pod
from gpupool.model.card import Card
from gpupool.model.names import GROUP
from gpupool.model.pool_names import Stage
from gpupool.picture.readiness import is_validator

TEMPLATE = "gpupool-validator"
RUN_LABEL, ATTEMPT_LABEL = f"{GROUP}/validation-run", f"{GROUP}/validation-attempt"
PLACING_S, RETRY_S = 30, 600
# The webhook and the device plugin each take a moment to be noticed after they have started.
PASSING_FAILURES, QUICK_RETRIES = ("NotAdmitted", "Rejected"), 3
OBSERVED = "another GPU stack has this node, and gpupool only observes it"
_CREATED = Step("admission", State.RUNNING, "the pod is being created", "Starting")


class Validator:
    """Validators with different `owner`s leave each other's pods alone."""

    def __init__(
        self, api: ApiClient, namespace: str, owner: str = "pool", clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._api, self._namespace, self._owner, self._clock = api, namespace, owner, clock
        self._pods = f"/api/v1/namespaces/{namespace}/pods"
        # By node and pod UID. The API server's own times are on another clock.
        self._first_seen: dict[str, dict[str, float]] = {}
        self._quick_retries: Counter[str] = Counter()

    async def advance(self, node: str, attempt: str = "") -> Outcome:
        """Call it until the outcome is no longer RUNNING. A new `attempt` starts afresh."""
        try:
            status = (await self._api.get(f"{GPU_NODES}/{node}", StagedGpuNode)).status
        except ApiError as error:
            if not error.not_found:
                raise
            return failure("agent", "AgentNotReady", "no agent has reported a card on this node")
        if status.observed:
            return conclude([Step("agent", State.UNTESTED, OBSERVED, "Observed")])
        if not status.ready:
            cause = f"the node's agent is not ready: {status.message or 'it has not reported'}"
            if status.stage in (Stage.DRIVER, Stage.TOOLKIT, Stage.UPGRADE):
                cause = f"the node is at the stage {status.stage}: {status.stage_message}"
            return failure("agent", "AgentNotReady", cause)
        if not any(card.healthy for card in status.cards):
            causes = ", ".join(sorted({str(card.unhealthy_reason) for card in status.cards}))
            return failure(
                "agent", "NoHealthyCard", f"the node has no healthy card ({causes or 'none at all'})"
            )
        steps, covered = [], set[str]()
        for pod in await self._own_pods(node):
            steps += await self._follow(node, pod, attempt)
            covered.update(pod.uuids)
        if rest := [card for card in status.cards if card.uuid not in covered]:
            steps += await self._start(node, rest, attempt)
        return conclude(steps)

    async def clear(self, node: str) -> None:
        for pod in await self._own_pods(node):
            await self._delete(pod)
        self._first_seen.pop(node, None)
        self._quick_retries.pop(node, None)

    async def _own_pods(self, node: str) -> list[ValidatorPod]:
        query = {"labelSelector": f"{RUN_LABEL}={_digest(self._owner, node)}"}
        pods = (await self._api.get(self._pods, ObjectList[ValidatorPod], query)).items or []
        seen, now = self._first_seen.get(node, {}), self._clock()
        self._first_seen[node] = {pod.metadata.uid: seen.get(pod.metadata.uid, now) for pod in pods}
        return pods

    async def _follow(self, node: str, pod: ValidatorPod, attempt: str) -> list[Step]:
        age_s = self._clock() - self._first_seen[node][pod.metadata.uid]
        steps = pod.steps(patient=age_s < PLACING_S)
        if pod.metadata.deletion_timestamp:
            return [_CREATED]
        if pod.metadata.labels.get(ATTEMPT_LABEL) != _digest(attempt):
            self._quick_retries.pop(node, None)
        elif steps[-1].reason in PASSING_FAILURES and self._quick_retries[node] < QUICK_RETRIES:
            self._quick_retries[node] += 1
        elif age_s < RETRY_S or conclude(steps).state is State.PASSED:
            return steps
        await self._delete(pod)
        return [_CREATED]

    async def _start(self, node: str, cards: Sequence[Card], attempt: str) -> list[Step]:
        query = {"fieldSelector": f"spec.nodeName={node},{UNFINISHED}"}
        there = (await self._api.get(PODS, ObjectList[Pod], query)).items or []
        tenants = [pod for pod in there if not is_validator(pod.metadata, self._namespace)]
        trials, left_out = plan_trials(await self._api.get(f"{NODES}/{node}", Node), cards, tenants)
        if not trials:
            return left_out
        template = await self._template()
        return [await self._create(template, trial, node, attempt) for trial in trials] + left_out

    async def _template(self) -> Template:
        try:
            return await self._api.get(
                f"/api/v1/namespaces/{self._namespace}/podtemplates/{TEMPLATE}", Template
            )
        except ApiError as error:
            if error.not_found:
                missing = f"there is no PodTemplate {TEMPLATE} in {self._namespace}"
                raise ApiError(error.status, f"{missing}. Install or upgrade gpupool's chart.") from error
            raise

    async def _create(self, template: Template, trial: Trial, node: str, attempt: str) -> Step:
        labels = {RUN_LABEL: _digest(self._owner, node), ATTEMPT_LABEL: _digest(attempt)}
        # The name is a function of the trial, so a creation that is repeated makes no second pod.
        name = f"{TEMPLATE}-{node.partition('.')[0][:32]}-{_digest(self._owner, node, attempt, *trial.uuids)}"
        try:
            await self._api.create(self._pods, pod_for(template, trial, node, name, labels))
        except ApiError as error:
            if not error.changed_nothing:
                raise
            if not error.conflict:
                return Step(
                    "admission", State.FAILED, f"the pod was refused: {error}", "Refused", trial.uuids
                )
        return _CREATED

    async def _delete(self, pod: ValidatorPod) -> None:
        if pod.metadata.deletion_timestamp:
            return
        try:
            await self._api.delete(f"{self._pods}/{pod.metadata.name}")
        except ApiError as error:
            if not error.not_found:
                raise


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:10]
