"""The clean-up, in order: no writer is left, then the objects go, then the marks on Nodes."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from gpupool.errors import GpupoolError
from gpupool.kube.client import STRATEGIC_PATCH, ApiClient, ApiError
from gpupool.kube.gpu_nodes import GPU_NODES
from gpupool.kube.leases import leases_path
from gpupool.kube.nodes import NODES
from gpupool.kube.objects import Object
from gpupool.kube.watch import list_all
from gpupool.model.names import API_VERSION
from gpupool.uninstalling.marks import Marked, has_spec_by_others, marks_on

# The hook's own Job is Helm's to remove.
OURS = "app.kubernetes.io/name=gpupool,app.kubernetes.io/component!=clean-up"
WRITERS = "app.kubernetes.io/name=gpupool,app.kubernetes.io/component in (agent,controller)"
BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
POOLS = f"/apis/{API_VERSION}/gpupools"
# A pod on a node that is down never goes, but it has lost its rights by now.
WRITERS_EXIT_S = 20
POLL_S = 0.25
NODES_AT_ONCE = 16
ATTEMPTS = 5


async def clean_up(
    api: ApiClient, namespace: str, say: Callable[[str], None], *, dry_run: bool = False
) -> None:
    """Goes on past a failure, and raises GpupoolError at the end. It is safe to repeat."""
    sweep = _Sweep(api, namespace, say, dry_run)
    if not dry_run:
        await _refuse_while_installed(api)
    # First, since the controller may have put the agent's back while Helm was deleting it.
    await sweep.delete_each("DaemonSet", f"/apis/apps/v1/namespaces/{namespace}/daemonsets", OURS)
    if not dry_run:
        await sweep.wait_for_writers()
    await sweep.delete_objects()
    await sweep.retire_pool()
    await sweep.unmark_nodes()
    await sweep.unmark_namespace()
    if sweep.failures:
        lines = "\n".join(f"  {each}" for each in sweep.failures)
        raise GpupoolError(
            f"some things were not removed. Run `gpupool clean-up` as an administrator.\n{lines}"
        )


async def _refuse_while_installed(api: ApiClient) -> None:
    for name in ("gpupool-controller", "gpupool-agent"):
        try:
            await api.get(f"{BINDINGS}/{name}", Object)
        except ApiError as error:
            if not error.not_found:
                raise
        else:
            raise GpupoolError(
                f"gpupool is still installed (the ClusterRoleBinding {name} exists), and would write "
                "everything again. Run `helm uninstall` first, or see what would go with --dry-run."
            )


class _Sweep:
    def __init__(self, api: ApiClient, namespace: str, say: Callable[[str], None], dry_run: bool) -> None:
        self._api, self._namespace, self._say, self._dry_run = api, namespace, say, dry_run
        self._core = f"/api/v1/namespaces/{namespace}"
        self.failures: list[str] = []

    async def wait_for_writers(self) -> None:
        """So that no write which is already on its way lands after the sweep."""
        with self._noting_failure("waiting for gpupool's pods"), suppress(TimeoutError):
            async with asyncio.timeout(WRITERS_EXIT_S):
                while await self._list(f"{self._core}/pods", WRITERS):  # noqa: ASYNC110
                    await asyncio.sleep(POLL_S)

    async def delete_each(self, kind: str, path: str, selector: str) -> None:
        with self._noting_failure(f"listing each {kind}"):
            for item in filter(_is_ours_to_delete, await self._list(path, selector)):
                await self._delete(kind, path, item.metadata.name)

    async def delete_objects(self) -> None:
        leases = leases_path(self._namespace)
        await self.delete_each("Pod", f"{self._core}/pods", OURS)
        await self.delete_each("GpuNode", GPU_NODES, "")
        await self.delete_each("Lease", leases, OURS)
        # kube-scheduler makes this one, with no labels.
        with self._noting_failure("Lease gpupool-scheduler"):
            await self._api.get(f"{leases}/gpupool-scheduler", Object)
            await self._delete("Lease", leases, "gpupool-scheduler")

    async def retire_pool(self) -> None:
        """One that someone has applied or edited holds their settings. It loses only its status."""
        with self._noting_failure("the GpuPool"):
            for pool in (await list_all(self._api, POOLS, Marked))[0]:
                name = pool.metadata.name
                if not has_spec_by_others(pool):
                    await self._delete("GpuPool", POOLS, name)
                elif not self._dry_run:
                    await self._api.patch(f"{POOLS}/{name}/status", {"status": None})
                    self._say(f"Kept GpuPool {name}, which holds settings of yours")

    async def unmark_nodes(self) -> None:
        turns = asyncio.Semaphore(NODES_AT_ONCE)

        async def unmark(node: Marked) -> None:
            async with turns:
                with self._noting_failure(f"Node {node.metadata.name}"):
                    await self._unmark("Node", f"{NODES}/{node.metadata.name}", node)

        with self._noting_failure("listing each Node"):
            nodes, _ = await list_all(self._api, NODES, Marked)
            await asyncio.gather(*map(unmark, nodes))

    async def unmark_namespace(self) -> None:
        with self._noting_failure(f"Namespace {self._namespace}"):
            await self._unmark("Namespace", self._core, await self._api.get(self._core, Marked))

    async def _unmark(self, kind: str, path: str, item: Marked) -> None:
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                if not self._dry_run:
                    await self._undo(kind, path, item)
                break
            except ApiError as error:
                if not error.conflict or not attempts_left:
                    raise
            item = await self._api.get(path, Marked)
        if described := str(marks_on(item)):
            self._report(f"{described} from {kind} {item.metadata.name}")

    async def _undo(self, kind: str, path: str, item: Marked) -> None:
        metadata, marks = item.metadata, marks_on(item)
        if patch := marks.undoing_patch(metadata.resource_version):
            await self._api.patch(path, patch)
        if marks.conditions:
            deletions = [{"type": each, "$patch": "delete"} for each in marks.conditions]
            await self._api.patch(f"{path}/status", {"status": {"conditions": deletions}}, STRATEGIC_PATCH)
        if marks.applied:
            nothing = {"name": metadata.name, "uid": metadata.uid}
            await self._api.apply(path, {"apiVersion": "v1", "kind": kind, "metadata": nothing})

    async def _list(self, path: str, selector: str) -> list[Object]:
        return (await list_all(self._api, path, Object, {"labelSelector": selector}))[0]

    async def _delete(self, kind: str, path: str, name: str) -> None:
        with self._noting_failure(f"{kind} {name}"):
            if not self._dry_run:
                await self._api.delete(f"{path}/{name}")
            self._report(f"{kind} {name}")

    def _report(self, what: str) -> None:
        self._say(f"{'Would remove' if self._dry_run else 'Removed'} {what}")

    @contextmanager
    def _noting_failure(self, subject: str) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if error.status is None:
                raise
            if not error.not_found:
                self.failures.append(f"{subject}: {error}")


def _is_ours_to_delete(item: Object) -> bool:
    """A pod that another pod owns serves a remote tenant's card, and ends with that tenant."""
    serves_a_tenant = any(owner.kind == "Pod" for owner in item.metadata.owner_references)
    return not (serves_a_tenant or item.metadata.deletion_timestamp)
