"""The node's part in a resize: it tries a proposed size out, answers, and follows the pod's Grant.

A smaller limit is put in force first and the use is measured afterwards, so nothing can be allocated
between the measurement and the commit. Any answer comes from a look that began after the proposal was
seen, so the cards published with it count what ended neighbours still hold.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from gpupool.agent.accounting.census import Holders, memory_mib_of
from gpupool.agent.containers.tenants import Key, Tenant, TenantStore
from gpupool.agent.hardware.machine import Machine
from gpupool.kube.pods import Pod
from gpupool.model import stored
from gpupool.model.enforcement import ResizeAnswer, TenantState
from gpupool.model.grant import ContainerGrant
from gpupool.model.names import RESIZING_ANNOTATION
from gpupool.model.proposal import Proposal

log = logging.getLogger(__name__)
# The shim reads its limits every 0.1 s, and an allocation that it had let through must reach NVML.
SETTLE_S = 0.3


@dataclass
class _Trial:
    proposal: str
    smaller_mib: dict[str, int]  # the cards on which it shrinks, by UUID
    ripe_at: float = math.inf  # a look that begins from then on can agree to it
    answer: ResizeAnswer | None = None


class Resizes:
    def __init__(
        self,
        machine: Machine,
        tenants: TenantStore,
        pods: Mapping[str, Pod],
        clock: Callable[[], float] = time.monotonic,
        parked_mib: Callable[[Key], int] = lambda _: 0,
    ) -> None:
        """`pods` is a live view of the node's unfinished pods, by UID."""
        self._machine, self._tenants, self._pods, self._clock = machine, tenants, pods, clock
        self._parked_mib = parked_mib
        self._trials: dict[Key, _Trial] = {}
        # The pod and the record that each proposal was read from, so that a calm look decodes nothing.
        self._read: dict[Key, tuple[Pod, Tenant, Proposal | None]] = {}

    def review(self, holders: Holders, look_began_at: float) -> dict[Key, dict[str, int]]:
        """Returns the memory limits, below their Grants, to which containers are held for now."""
        trials, self._trials = self._trials, {}
        for tenant, proposal in self._follow_grants():
            proposed = proposal.of(tenant.grant.container) if proposal else None
            if proposal is None or proposed is None or proposed.cards == tenant.grant.cards:
                continue
            trial = trials.get(tenant.key)
            if trial is None or trial.proposal != proposal.id:
                trial = _Trial(proposal.id, _smaller_mib(tenant.grant, proposed))
            # What is too large already is refused before its limit is touched, or it would run out of memory.
            trial.answer = trial.answer or self._refusal(tenant.key, trial, holders)
            if trial.answer is None and look_began_at >= trial.ripe_at:
                trial.answer = ResizeAnswer(proposal=trial.proposal, agreed=True)
            self._trials[tenant.key] = trial
        return {
            key: trial.smaller_mib
            for key, trial in self._trials.items()
            if trial.answer is None or trial.answer.agreed
        }

    def note_limits_in_force(self, is_in_force: Callable[[Key], bool]) -> None:
        for key, trial in self._trials.items():
            if trial.ripe_at == math.inf and is_in_force(key):
                trial.ripe_at = self._clock() + (SETTLE_S if trial.smaller_mib else 0)

    def next_answer_in_s(self) -> float:
        waiting = [trial.ripe_at for trial in self._trials.values() if trial.answer is None]
        return max(0, min(waiting, default=math.inf) - self._clock())

    def with_answers(self, states: Iterable[TenantState]) -> tuple[TenantState, ...]:
        return tuple(
            msgspec.structs.replace(state, resize=trial.answer)
            if (trial := self._trials.get((state.pod_uid, state.container)))
            else state
            for state in states
        )

    def _follow_grants(self) -> list[tuple[Tenant, Proposal | None]]:
        before, self._read = self._read, {}
        for tenant in self._tenants:
            if tenant.grant.whole or (pod := self._pods.get(tenant.uid)) is None:
                continue
            last = before.get(tenant.key)
            try:
                unchanged = last and last[0] is pod and last[1] is tenant
                self._read[tenant.key] = last if last and unchanged else self._follow(tenant, pod)
            except OSError as error:
                log.error("%s/%s keeps its old size for now: %s", tenant.namespace, tenant.pod, error)
        return [(tenant, proposal) for _, tenant, proposal in self._read.values()]

    def _follow(self, tenant: Tenant, pod: Pod) -> tuple[Pod, Tenant, Proposal | None]:
        with suppress(stored.UnreadableError, KeyError):
            granted = (grant := pod.grant()) and grant.of(tenant.grant.container)
            # A container that an earlier agent served has a shim that takes no turns.
            granted = granted and msgspec.structs.replace(granted, elastic=tenant.grant.elastic)
            if granted and granted != tenant.grant:
                tenant = msgspec.structs.replace(tenant, grant=granted)
                self._tenants.add(tenant)
            return pod, tenant, stored.decode(pod.metadata.annotations[RESIZING_ANNOTATION], Proposal)
        return pod, tenant, None

    def _refusal(self, key: Key, trial: _Trial, holders: Holders) -> ResizeAnswer | None:
        for uuid, limit_mib in trial.smaller_mib.items():
            used_mib = self._used_mib(key, uuid, holders)
            if used_mib is None or used_mib > limit_mib:
                return ResizeAnswer(proposal=trial.proposal, agreed=False, uuid=uuid, used_mib=used_mib)
        return None

    def _used_mib(self, key: Key, uuid: str, holders: Holders) -> int | None:
        """A process of the pod whose container is not yet known counts as this one's."""
        reading = self._machine.readings.get(uuid)
        if reading is None or not reading.lists_processes:
            return None
        used_mib = memory_mib_of(
            [each for each in holders[uuid] if each.pod_uid == key[0] and each.tenant in (key, None)]
        )
        return None if used_mib is None else used_mib + self._parked_mib(key)


def _smaller_mib(granted: ContainerGrant, proposed: ContainerGrant) -> dict[str, int]:
    return {
        share.uuid: share.memory_mib
        for share in proposed.cards
        if share.memory_mib < granted.memory_mib_on(share.uuid)
    }
