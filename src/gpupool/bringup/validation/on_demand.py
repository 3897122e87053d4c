"""Validates nodes once, for `gpupool validate`. It opens and closes none, and leaves no pod."""

import asyncio
import secrets
from collections.abc import Callable, Sequence

import msgspec

from gpupool.bringup.validation.outcome import Outcome, State, Step, conclude, failure
from gpupool.bringup.validation.validator import Validator
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.gpu_nodes import GPU_NODES, NOT_INSTALLED, GpuNode
from gpupool.kube.objects import ObjectList

POLL_S = 0.5
NODES_AT_ONCE = 32


class NodeResult(msgspec.Struct, frozen=True):
    node: str
    state: State
    reason: str
    message: str
    steps: tuple[Step, ...]


class Report(msgspec.Struct, frozen=True):
    ok: bool  # no node failed, and at least one passed
    nodes: Sequence[NodeResult]


async def gpu_nodes(api: ApiClient) -> dict[str, GpuNode]:
    try:
        listed = await api.get(GPU_NODES, ObjectList[GpuNode])
    except ApiError as error:
        if error.not_found:
            raise GpupoolError(NOT_INSTALLED) from error
        raise
    return {each.metadata.name: each for each in listed.items or ()}


class OnDemand:
    def __init__(self, api: ApiClient, namespace: str, timeout_s: float, warn: Callable[[str], None]) -> None:
        self._validator = Validator(api, namespace, owner=secrets.token_hex(8))
        self._namespace, self._timeout_s, self._warn = namespace, timeout_s, warn
        self._turns = asyncio.Semaphore(NODES_AT_ONCE)

    async def run(self, nodes: Sequence[str]) -> Report:
        async with asyncio.TaskGroup() as group:  # once cancelled, it waits for each node's clean-up
            tasks = [group.create_task(self._validate(node)) for node in nodes]
        results = [task.result() for task in tasks]
        states = {each.state for each in results}
        return Report(State.PASSED in states and State.FAILED not in states, results)

    async def _validate(self, node: str) -> NodeResult:
        async with self._turns:
            try:
                outcome = await self._await_outcome(node)
            except GpupoolError as error:
                outcome = failure("admission", "ApiError", str(error))
            finally:
                await self._clean_up(node)
        return NodeResult(node, outcome.state, outcome.reason, outcome.message, outcome.steps)

    async def _await_outcome(self, node: str) -> Outcome:
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._timeout_s
        while (outcome := await self._advance(node)).state is State.RUNNING:
            if clock() >= deadline:
                return conclude([self._timed_out(step) for step in outcome.steps])
            await asyncio.sleep(POLL_S)
        return outcome

    async def _advance(self, node: str) -> Outcome:
        """Runs to its end even when cancelled, or a pod could be created after the clean-up."""
        step = asyncio.ensure_future(self._validator.advance(node))
        try:
            return await asyncio.shield(step)
        finally:
            await asyncio.wait([step])

    def _timed_out(self, step: Step) -> Step:
        if step.state is not State.RUNNING:
            return step
        return Step(
            step.name, State.FAILED, f"after {self._timeout_s:g} s, {step.detail}", "TimedOut", step.cards
        )

    async def _clean_up(self, node: str) -> None:
        try:
            await self._validator.clear(node)
        except GpupoolError as error:
            self._warn(f"could not remove the validators of {node} from {self._namespace}: {error}")
