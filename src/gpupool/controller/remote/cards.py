"""Keeps a server pod on each node of a remote Grant for as long as its tenant lasts, and introduces the two.

It keeps nothing that a successor would miss: each look starts from the pods as they are.
"""

import asyncio
import logging
from dataclasses import dataclass, field

from gpupool.admission import AdmissionSettings
from gpupool.controller.placing.pool import Pool
from gpupool.controller.remote.tenant import RemoteTenant
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.events import EventRecorder
from gpupool.kube.pod_calls import delete
from gpupool.kube.pods import Pod
from gpupool.service import wait_at_most

log = logging.getLogger(__name__)
RETRY_S = 2
AT_ONCE = 16


@dataclass
class _Family:
    tenant: RemoteTenant | None = None
    ended: RemoteTenant | None = None
    # By UID.
    servers: dict[str, Pod] = field(default_factory=dict)


class RemoteCards:
    def __init__(
        self, api: ApiClient, pool: Pool, events: EventRecorder, settings: AdmissionSettings
    ) -> None:
        self._api, self._pool, self._events, self._settings = api, pool, events, settings
        # By the tenant's UID.
        self._families: dict[str, _Family] = {}
        self._tenant_of: dict[str, str] = {}
        self._due: set[str] = set()
        self._again_at: dict[str, float] = {}
        self._looking: set[str] = set()
        self._changed = asyncio.Event()

    def pod_changed(self, pod: Pod) -> None:
        uid, grant = pod.metadata.uid, pod.readable_grant()
        if grant and grant.serves:
            self._tenant_of[uid] = grant.serves.uid
            self._family(grant.serves.uid).servers[uid] = pod
        elif grant and grant.legs:
            family = self._family(uid)
            family.tenant = family.tenant or RemoteTenant(
                self._api, self._pool, self._events, self._settings, pod, grant
            )
            family.tenant.pod_changed(pod)

    def pod_removed(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if tenant_uid := self._tenant_of.pop(uid, None):
            del self._family(tenant_uid).servers[uid]
        elif uid in self._families:
            family = self._family(uid)
            family.tenant, family.ended = None, family.tenant

    def tenants(self) -> list[Pod]:
        return [each.tenant.pod for each in self._families.values() if each.tenant]

    async def run(self) -> None:
        """Each tenant apart, so that one slow webhook or namespace holds up no other."""
        async with asyncio.TaskGroup() as looks:
            while True:
                await wait_at_most(self._changed, RETRY_S / 4)
                self._changed.clear()
                for uid in self._take_due(AT_ONCE - len(self._looking)):
                    looks.create_task(self._look(uid))

    async def look(self) -> None:
        await asyncio.gather(*map(self._look, self._take_due(len(self._families))))

    def _family(self, tenant_uid: str) -> _Family:
        self._due.add(tenant_uid)
        self._changed.set()
        return self._families.setdefault(tenant_uid, _Family())

    def _take_due(self, most: int) -> list[str]:
        now = self._pool.clock()
        self._due |= {uid for uid, moment in self._again_at.items() if moment <= now}
        taken = list(self._due - self._looking)[:most]
        for uid in taken:
            self._due.remove(uid)
            self._again_at.pop(uid, None)
        self._looking.update(taken)
        return taken

    async def _look(self, uid: str) -> None:
        family, settled = self._families[uid], False
        try:
            settled = await (family.tenant.look() if family.tenant else self._dismiss(family))
        except ApiError as error:
            log.warning("looking after the remote cards of the pod %s: %s", uid, error)
        except Exception:
            # What one tenant writes must not stop the placing of everyone's pods.
            log.exception("looking after the remote cards of the pod %s", uid)
        self._looking.remove(uid)
        self._changed.set()
        if not (family.tenant or family.ended or family.servers):
            del self._families[uid]
            self._due.discard(uid)
        elif not settled:
            self._again_at[uid] = self._pool.clock() + RETRY_S

    async def _dismiss(self, family: _Family) -> bool:
        """The garbage collector would leave those of a pod that has finished, or was deleted as an orphan."""
        for server in list(family.servers.values()):
            if not server.metadata.deletion_timestamp:
                await delete(self._api, server)
        ended, family.ended = family.ended, None
        if ended:
            await ended.look_back()
        return True
