"""One resize, fenced in two writes: a proposal, then the Grant.

The ledger books the larger of the two while a proposal stands, and every write carries the pod's
resourceVersion. A commit follows a look at the Lease that came after its proposal was seen on the pod.
So a successor either lists the commit, or lists and books the proposal, whose removal fails that commit.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import msgspec

from gpupool.controller.placing.binder import StillLeading
from gpupool.controller.placing.pool import Pool
from gpupool.controller.resizing.checks import ResourceQuota, resource_quota_refusal, running_share
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.gpu_nodes import GpuNode
from gpupool.kube.pod_calls import read_again
from gpupool.kube.pods import Pod
from gpupool.kube.watch import list_all
from gpupool.model import stored
from gpupool.model.enforcement import ResizeAnswer, WantedSize
from gpupool.model.grant import ContainerGrant, Grant
from gpupool.model.names import GRANT_ANNOTATION, RESIZING_ANNOTATION
from gpupool.model.proposal import Proposal, larger_of
from gpupool.model.sizes import format_mib
from gpupool.scheduling.refusals.refusal import Refusal
from gpupool.scheduling.resizing import resize, room_refusal
from gpupool.scheduling.settings import PlacementSettings

log = logging.getLogger(__name__)
T = TypeVar("T")
ANSWER_S = 10
# The agent agrees to a reserved share's growth only once elastic tenants are off that memory.
MAKING_WAY_S = 90
# How long a success waits for the agent to show that it has followed the new Grant.
FOLLOW_S = 2
WATCH_LAG_S = 0.2
RETRY_S = 1
ATTEMPTS = 5
POD_GONE = Refusal("PodNotRunning", "the pod has ended or been replaced. Name one that is running.")


class NotLeadingError(GpupoolError):
    """The resize is left to the successor."""


@dataclass(frozen=True)
class Wish:
    container: str  # empty for the pod's only share
    size: WantedSize
    stands: Callable[[], bool] = lambda: True


class Change(NamedTuple):
    container: str
    old: Grant
    new: Grant

    @property
    def shares(self) -> tuple[ContainerGrant, ContainerGrant]:
        pairs = zip(self.old.containers, self.new.containers, strict=True)
        return next(pair for pair in pairs if pair[0].container == self.container)


class ResizeSteps:
    """The caller sees to it that each pod has one resize at a time."""

    def __init__(
        self, api: ApiClient, pool: Pool, settings: PlacementSettings, still_leading: StillLeading
    ) -> None:
        self._api, self._pool, self._settings, self._still_leading = api, pool, settings, still_leading
        # As the watch last showed them, by UID.
        self.watched: Mapping[str, Pod] = {}
        # What is booked for a pod until the watch has shown the end of its resize.
        self.pinned: dict[str, Grant] = {}
        self._answers: dict[str, dict[str, ResizeAnswer]] = {}  # by node, then by proposal
        self._news = asyncio.Event()

    def pod_changed(self, pod: Pod) -> None:
        if pinned := self.pinned.get(pod.metadata.uid):
            self._pool.books.rebook(pod.metadata.uid, pinned)
        self._tell_waiters()

    def cards_changed(self, node: GpuNode) -> None:
        answers = {each.resize.proposal: each.resize for each in node.status.tenants if each.resize}
        if self._answers.pop(node.metadata.name, None) or answers:
            self._answers[node.metadata.name] = answers
            self._tell_waiters()

    async def resize(self, pod: Pod, wish: Wish) -> Change | Refusal:
        """Raises NotLeadingError. Whatever became of its writes, the outcome is what the pod then says."""
        path = f"/api/v1/namespaces/{pod.metadata.namespace}/resourcequotas"
        quotas, _ = await patiently(lambda: list_all(self._api, path, ResourceQuota))
        current, failure = await self.settle(pod), ""
        for _ in range(ATTEMPTS):
            if current is None:
                return POD_GONE
            change = self._choose_and_book(current, wish, quotas)
            if isinstance(change, Refusal) or change.new == change.old:
                return change
            proposal, refusal = Proposal.of_grant(change.new, secrets.token_hex(8)), None
            try:
                refusal = await self._propose_and_commit(current, proposal, change, wish)
            except ApiError as error:
                failure = str(error)
            current = await self.settle(pod)
            if current and current.grant() == change.new:
                await self._until_followed(proposal)
                return change
            if refusal:
                return refusal if current else POD_GONE
        return Refusal(
            "PodNotWritable", f"{ATTEMPTS} attempts to annotate the pod failed. Try again. {failure}"
        )

    async def settle(self, pod: Pod) -> Pod | None:
        """Drops any proposal, which fences a commit still in flight. Returns the pod once the ledger is in
        step with it, so that no late event can lower its booking; or None if it has ended."""
        uid = pod.metadata.uid
        while (current := await patiently(lambda: read_again(self._api, pod))) and not current.finished:
            if has_proposal(current):
                await self._drop_proposal(current)
            elif await self._until_watched(current):
                if self.pinned.pop(uid, None) and (grant := current.grant()):
                    self._pool.books.rebook(uid, grant)
                return current
        self.pinned.pop(uid, None)
        return None

    async def require_lead(self) -> None:
        if not await patiently(self._still_leading):
            raise NotLeadingError("this controller no longer leads")

    def _choose_and_book(self, pod: Pod, wish: Wish, quotas: Sequence[ResourceQuota]) -> Change | Refusal:
        pool, uid = self._pool, pod.metadata.uid
        if isinstance(found := running_share(pod, wish.container), Refusal):
            return found
        old, container = found
        if isinstance(new := resize(pool.ledger, self._settings, uid, old, container, wish.size), Refusal):
            return new
        change, booked = Change(container, old, new), larger_of(old, new)
        if new == old:
            return change
        if reason := pool.closed_reason(old.node):
            return Refusal("NodeNotServing", f"{old.node} takes no changes: {reason}. Run gpupool doctor.")
        if booked != old and (
            refusal := resource_quota_refusal(quotas, pod, *change.shares, pool.ledger.cards(old.node))
            or pool.books.quota_refusal(uid, booked)
        ):
            return refusal
        self.pinned[uid] = booked
        pool.books.rebook(uid, booked)
        return change

    async def _propose_and_commit(
        self, pod: Pod, proposal: Proposal, change: Change, wish: Wish
    ) -> Refusal | None:
        text = stored.encode(proposal)
        current: Pod | None = await self._annotate(pod, {RESIZING_ANNOTATION: text})
        if refusal := await self._agents_refusal(pod.metadata.uid, proposal, change):
            return refusal
        for _ in range(ATTEMPTS):
            if current is None or current.metadata.annotations.get(RESIZING_ANNOTATION) != text:
                break
            await self.require_lead()
            if not wish.stands():
                return Refusal("Withdrawn", "the request was withdrawn before it took effect.")
            try:
                grant = stored.encode(change.new)
                await self._annotate(current, {GRANT_ANNOTATION: grant, RESIZING_ANNOTATION: None})
                break
            except ApiError as error:
                if not error.conflict:
                    raise
            current = await read_again(self._api, pod)
        return None

    async def _agents_refusal(self, uid: str, proposal: Proposal, change: Change) -> Refusal | None:
        wait_s = MAKING_WAY_S if self._displaces_elastic_shares(change) else ANSWER_S
        if not await self._until(lambda: self._answer_to(proposal) is not None, wait_s):
            return Refusal(
                "AgentSilent",
                f"the agent on {proposal.node} did not answer in {wait_s} s. It may be down, not yet "
                "upgraded, or waiting for an elastic tenant to make way. See gpupool status, and try again.",
            )
        if (answer := self._answer_to(proposal)) and not answer.agreed:
            return _in_use(answer, change)
        if self._pool.ledger.grant(uid) is None:
            return POD_GONE
        # The cards came with the answer, so they count what an ended neighbour's process still holds.
        return room_refusal(self._pool.ledger, self._settings, uid, change.old, change.new)

    def _displaces_elastic_shares(self, change: Change) -> bool:
        old, new = change.shares
        grown = [share.uuid for share in new.cards if share.memory_mib > old.memory_mib_on(share.uuid)]
        return not new.elastic and any(
            self._pool.ledger.booked(change.old.node, uuid).loans for uuid in grown
        )

    async def _drop_proposal(self, pod: Pod) -> None:
        await self.require_lead()
        try:
            await self._annotate(pod, {RESIZING_ANNOTATION: None})
        except ApiError as error:
            if not error.conflict and not error.not_found:
                log.warning("dropping the proposed size of %s: %s", pod.full_name, error)
                await asyncio.sleep(RETRY_S)

    async def _annotate(self, pod: Pod, annotations: Mapping[str, str | None]) -> Pod:
        metadata = {"resourceVersion": pod.metadata.resource_version, "annotations": annotations}
        return msgspec.json.decode(await self._api.patch(pod.path, {"metadata": metadata}), type=Pod)

    def _answer_to(self, proposal: Proposal) -> ResizeAnswer | None:
        """An agent speaks only for its own node."""
        return self._answers.get(proposal.node, {}).get(proposal.id)

    async def _until_followed(self, proposal: Proposal) -> None:
        await self._until(lambda: self._answer_to(proposal) is None, FOLLOW_S)

    async def _until_watched(self, pod: Pod) -> bool:
        def is_watched() -> bool:
            seen = self.watched.get(pod.metadata.uid)
            return seen is not None and seen.metadata.resource_version == pod.metadata.resource_version

        return await self._until(is_watched, WATCH_LAG_S)

    async def _until(self, holds: Callable[[], bool], timeout_s: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not holds():
                    await self._news.wait()
        return holds()

    def _tell_waiters(self) -> None:
        self._news.set()
        self._news.clear()


def has_proposal(pod: Pod) -> bool:
    """Pods that ask for no card skip the webhook, so they can bring any annotation, and are left alone."""
    return RESIZING_ANNOTATION in pod.metadata.annotations and pod.asks_for_cards


async def patiently(read: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await read()
        except ApiError as error:
            log.warning("a resize waits for the API server: %s", error)
            await asyncio.sleep(RETRY_S)


def _in_use(answer: ResizeAnswer, change: Change) -> Refusal:
    asks = format_mib(change.shares[1].memory_mib_on(answer.uuid or ""))
    if answer.used_mib is None:
        return Refusal(
            "UseUnknown",
            f"asks {asks}, and the driver does not say what {change.container} holds on {answer.uuid}. "
            "Create the pod again at the smaller size.",
        )
    return Refusal(
        "MemoryInUse",
        f"asks {asks}, and {change.container} holds {format_mib(answer.used_mib)} on {answer.uuid}. "
        f"Ask for {answer.used_mib}Mi or more, or have the program free memory first.",
    )
