"""Server pods in the books. A leg is booked once: under its tenant, and under its server after that."""

from msgspec.structs import replace

from gpupool.model.grant import Grant
from gpupool.scheduling.books import Books
from gpupool.scheduling.claim import Stage, Tenancy


class Servers:
    def __init__(self, books: Books) -> None:
        self._books = books
        # Each with the whole of its Grant: by its tenant's UID, and then by its own.
        self._by_tenant: dict[str, dict[str, Tenancy]] = {}
        self._tenant_of: dict[str, str] = {}

    def hold(self, server: Tenancy, tenant_uid: str) -> None:
        # It goes only with its tenant.
        server = replace(server, claim=replace(server.claim, evictable=False, gang=None))
        self._by_tenant.setdefault(tenant_uid, {})[server.claim.uid] = server
        self._tenant_of[server.claim.uid] = tenant_uid
        self._book(server, tenant_uid)

    def tenant_changed(self, uid: str) -> None:
        for server in self._by_tenant.get(uid, {}).values():
            self._book(server, uid)

    def pod_removed(self, uid: str) -> None:
        """After the books have released it."""
        if tenant_uid := self._tenant_of.pop(uid, None):
            del self._by_tenant[tenant_uid][uid]
            if not self._by_tenant[tenant_uid]:
                del self._by_tenant[tenant_uid]
        self.tenant_changed(uid)

    def tenant_of(self, uid: str) -> str:
        """Any other pod is its own."""
        return self._tenant_of.get(uid, uid)

    def _book(self, server: Tenancy, tenant_uid: str) -> None:
        if tenant_uid in self._books.tenancies:
            self._books.hold(replace(server, grant=Grant(node=server.node, containers=())))
        else:
            # The controller is about to delete it, so others may wait for its room.
            self._books.hold(replace(server, stage=Stage.LEAVING) if server.stage is Stage.BOUND else server)
