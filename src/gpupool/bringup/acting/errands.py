"""Drains and validations, which run beside the reconciler. A new controller simply starts them again."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from gpupool.bringup.planning.verdict import Errand, Task, Verdict
from gpupool.bringup.state.objects import VALIDATOR
from gpupool.bringup.state.snapshot import Clearing
from gpupool.bringup.validation.outcome import Outcome, State
from gpupool.bringup.validation.validator import Validator
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.draining import Drain, DrainOptions
from gpupool.kube.pod_calls import tenant_of
from gpupool.kube.pods import PODS, UNFINISHED, Pod
from gpupool.kube.watch import list_all
from gpupool.model.pool import PoolSpec
from gpupool.model.sizes import some_of
from gpupool.service import background

log = logging.getLogger(__name__)
LOOK_S = 1
SLOW_LOOK_S, SLOWEST_LOOK_S = 5, 120
# Each validation is a pod and a stream of requests.
MAX_VALIDATIONS = 50

Tell = Callable[[Clearing | Outcome], None]


class NodeDrain(Drain):
    """Every pod that holds a card of the node, with a Grant or from before gpupool, and no other pod."""

    def __init__(self, api: ApiClient, node: str, force: bool) -> None:
        super().__init__(api, (), DrainOptions(force=force), lambda line: log.info("%s: %s", node, line))
        self._node = node

    async def _tenants(self) -> list[Pod]:
        pods, _ = await list_all(self._api, PODS, Pod, _on_node(self._node))
        tenants = [await tenant_of(self._api, pod) for pod in pods if _holds_cards_here(pod)]
        return list({pod.metadata.uid: pod for pod in tenants}.values())

    def _is_staying(self, pod: Pod) -> bool:
        return pod.asks_for_cards and super()._is_staying(pod)

    def _require_controllers(self, pods: Iterable[Pod]) -> None:
        bare = [pod.full_name for pod in pods if pod.metadata.controller is None]
        if bare and not self._options.force:
            raise GpupoolError(
                f"{some_of(sorted(bare))}, which nothing would create again. "
                "Delete it, or set spec.upgrade.drain.force."
            )


class Errands:
    def __init__(self, api: ApiClient, namespace: str, stir: Callable[[], None]) -> None:
        self._api, self._stir = api, stir
        self._validator = Validator(api, namespace)
        self._validations = asyncio.Semaphore(MAX_VALIDATIONS)
        self._running: dict[str, tuple[Errand, asyncio.Task[None]]] = {}
        # Nodes known to have no validator of the reconciler's. Those of `gpupool validate` look the same.
        self._cleared: set[str] = set()
        self._spec = PoolSpec()
        self.findings: dict[str, dict[str, Clearing | Outcome]] = {}

    async def follow(self, verdicts: Sequence[Verdict], spec: PoolSpec, tasks: asyncio.TaskGroup) -> None:
        self._spec = spec
        # What a verdict asks for may start only once the verdict is on the Node: no drain before its cordon.
        wanted = {
            each.view.name: each.errand
            for each in verdicts
            if each.errand and (each.errand.task is Task.VALIDATE or not each.view.is_open)
        }
        for node, (errand, task) in list(self._running.items()):
            if wanted.get(node) != errand:
                task.cancel()
                del self._running[node]
                self.findings.pop(node, None)
        for node, errand in wanted.items():
            if node not in self._running:
                self._running[node] = errand, tasks.create_task(self._run(node, errand))
        for verdict in verdicts:
            node = verdict.view.name
            if verdict.errand and verdict.errand.task is Task.VALIDATE:
                self._cleared.discard(node)
            elif verdict.view.pods.get(VALIDATOR) and node not in self._cleared:
                with suppress(ApiError):
                    await self._validator.clear(node)
                    self._cleared.add(node)

    async def _run(self, node: str, errand: Errand) -> None:
        def tell(finding: Clearing | Outcome) -> None:
            if self.findings.get(node) != {errand.key: finding}:
                self.findings[node] = {errand.key: finding}
                self._stir()

        while True:
            try:
                match errand.task:
                    case Task.VALIDATE:
                        return await self._validate(node, errand.key, tell)
                    case Task.DRAIN:
                        return await self._drain(node, tell)
                    case Task.WAIT_FOR_JOBS:
                        return await self._wait_for_jobs(node, tell)
            except GpupoolError as error:
                if errand.task is not Task.VALIDATE:
                    tell(Clearing(False, str(error)))
                elif isinstance(error, ApiError) and error.changed_nothing:
                    tell(Outcome(State.FAILED, "CannotValidate", str(error)))
            except Exception:
                log.exception("%s: %s", node, errand.task.name)
            await asyncio.sleep(2 * LOOK_S)

    async def _validate(self, node: str, setup: str, tell: Tell) -> None:
        began = time.monotonic()
        while True:
            async with self._validations:
                outcome = await self._one_validation(node, setup, tell)
            tell(outcome)
            if outcome.state is State.PASSED:
                return
            # A full node can stay so for weeks, and each look lists its pods.
            await asyncio.sleep(min(max((time.monotonic() - began) / 10, SLOW_LOOK_S), SLOWEST_LOOK_S))

    async def _one_validation(self, node: str, setup: str, tell: Tell) -> Outcome:
        began, last = time.monotonic(), self.findings.get(node, {}).get(setup)
        while (outcome := await self._validator.advance(node, setup)).state is State.RUNNING:
            # A failure stands while the node is tried again.
            if isinstance(last, Outcome) and last.state is State.FAILED:
                return last
            if time.monotonic() - began > (timeout_s := self._spec.validation.timeout_seconds):
                return Outcome(State.FAILED, "TimedOut", f"no result in {timeout_s} s: {outcome.message}")
            tell(outcome)
            await asyncio.sleep(LOOK_S)
        return outcome

    async def _drain(self, node: str, tell: Tell) -> None:
        drain = NodeDrain(self._api, node, self._spec.upgrade.drain.force)

        async def report() -> None:
            while True:
                await asyncio.sleep(LOOK_S)
                tell(Clearing(False, some_of(sorted(drain.remaining))))

        async with background(report()):
            await drain.run()
        tell(Clearing(True))

    async def _wait_for_jobs(self, node: str, tell: Tell) -> None:
        query = _on_node(node) | {"labelSelector": self._spec.upgrade.wait_for_completion.pod_selector}
        while pods := (await list_all(self._api, PODS, Pod, query))[0]:
            tell(Clearing(False, some_of(sorted(pod.full_name for pod in pods))))
            await asyncio.sleep(2 * LOOK_S)
        tell(Clearing(True))


def _on_node(node: str) -> dict[str, str]:
    return {"fieldSelector": f"spec.nodeName={node},{UNFINISHED}"}


def _holds_cards_here(pod: Pod) -> bool:
    grant = pod.readable_grant()
    return pod.asks_for_cards and not (grant and grant.legs)
