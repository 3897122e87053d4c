"""The leading controller's loop: take a snapshot, make a plan, and write what differs from it."""

import asyncio
import logging
import time
from functools import partial

import msgspec

from gpupool.bringup.acting.attempts import Attempts
from gpupool.bringup.acting.chart_spec import new_pool, pool_patch
from gpupool.bringup.acting.daemon_sets import DaemonSets
from gpupool.bringup.acting.errands import Errands
from gpupool.bringup.acting.node_writes import NodeWriter, gpu_node_status, node_patch
from gpupool.bringup.acting.status import pool_status
from gpupool.bringup.metrics import STAGES
from gpupool.bringup.planning.discovery import probe_pod
from gpupool.bringup.planning.plan import Plan, make_plan
from gpupool.bringup.state.objects import Manifest, Pool, created_at, owned_by
from gpupool.bringup.state.snapshot import Site, Snapshot
from gpupool.bringup.state.watches import Paths, Watches
from gpupool.kube.client import ApiClient
from gpupool.kube.events import EventRecorder
from gpupool.kube.gpu_pools import GPU_POOLS
from gpupool.kube.objects import ConfigMap
from gpupool.model.pool import POOL_NAME, PoolSpec
from gpupool.service import background, wait_at_most

log = logging.getLogger(__name__)
CHART_CONFIG_MAP = "gpupool-pool"
POOL = f"{GPU_POOLS}/{POOL_NAME}"
# For timeouts and retries, which no watch announces.
TICK_S = 5
MIN_PAUSE_S = 0.1
# Planning holds up placement, so it gets this part of the time at most.
DUTY = 0.1
# Time for `kubectl replace --force` to put a new pool in the old one's place.
RECREATE_S = 3


class Reconciler:
    def __init__(self, api: ApiClient, events: EventRecorder, namespace: str) -> None:
        self._api, self._paths = api, Paths(namespace)
        watches = self._watches = Watches(api, self._paths)
        attempts = self._attempts = Attempts(watches.stirred.set)
        self._daemon_sets = DaemonSets(api, self._paths, watches, attempts)
        self._nodes = NodeWriter(api, events, watches, attempts)
        self._errands = Errands(api, namespace, watches.stirred.set)
        self._pause_s = MIN_PAUSE_S
        self._had_pool = False
        # Set once every node that is not validated has been closed.
        self.has_passed = asyncio.Event()

    async def run(self) -> None:
        watches = self._watches
        try:
            async with background(*(each.run() for each in watches.all)), asyncio.TaskGroup() as errands:
                for each in watches.all:
                    await each.synced.wait()
                while True:
                    watches.stirred.clear()
                    try:
                        await self._pass(errands)
                    except Exception:  # placement runs in the same process, and must go on
                        log.exception("reconciling the GpuPool")
                        await asyncio.sleep(TICK_S)
                    await asyncio.sleep(self._pause_s)
                    await wait_at_most(watches.stirred, TICK_S)
        finally:
            STAGES.plan = None

    async def _pass(self, errands: asyncio.TaskGroup) -> None:
        if (chart := self._watches.config_maps.named.get(CHART_CONFIG_MAP)) is None:
            return  # being uninstalled
        await self._daemon_sets.keep_agent(msgspec.json.decode(chart.data["agent.json"]))
        if (pool := await self._keep_pool(msgspec.json.decode(chart.data["spec.json"]))) is None:
            return
        began = time.process_time()
        snapshot = self._snapshot(pool, chart)
        plan = STAGES.plan = make_plan(snapshot)
        writes = [(each, node_patch(each), gpu_node_status(each, snapshot.now)) for each in plan.verdicts]
        self._pause_s = max((time.process_time() - began) / DUTY, MIN_PAUSE_S)

        await self._daemon_sets.keep(plan.revisions, chart.metadata)
        await asyncio.gather(*(self._nodes.write(*each) for each in writes if each[1] or each[2]))
        self.has_passed.set()
        self._nodes.announce_failed_probes(plan.verdicts)
        await self._probe(plan, snapshot.site, chart)
        await self._errands.follow(plan.verdicts, snapshot.spec, errands)
        if (status := pool_status(plan, pool, snapshot.now)) != pool.status:
            await self._attempts.make(
                "GpuPool status", partial(self._patch_pool, "/status", {"status": status})
            )

    async def _keep_pool(self, values: Manifest) -> Pool | None:
        """The GpuPool, once it has the chart's values in it."""
        pools, make = self._watches.pools.named, self._attempts.make
        pool, had_pool, self._had_pool = pools.get(POOL_NAME), self._had_pool, POOL_NAME in pools
        if pool is None:
            if had_pool:
                self._attempts.put_off("GpuPool", RECREATE_S)
            await make("GpuPool", partial(self._api.create, GPU_POOLS, new_pool(values)))
        elif patch := pool_patch(pool, values):
            await make("GpuPool values", partial(self._patch_pool, "", patch))
        return pools.get(POOL_NAME)

    async def _patch_pool(self, subresource: str, patch: Manifest) -> None:
        self._watches.pools.note(
            msgspec.json.decode(await self._api.patch(POOL + subresource, patch), type=Pool)
        )

    def _snapshot(self, pool: Pool, chart: ConfigMap) -> Snapshot:
        watches = self._watches
        policy = next(iter(watches.policies.named.values()), None)
        stream = next(iter(watches.image_streams.named.values()), None)
        return Snapshot(
            now=int(time.time()),
            spec=msgspec.convert(pool.spec, PoolSpec),
            nodes=watches.views(self._errands.findings),
            site=msgspec.json.decode(chart.data["site.json"], type=Site),
            installed_at=created_at(chart),
            config_maps={name: each.data for name, each in watches.config_maps.named.items()},
            daemon_sets=frozenset(watches.daemon_sets.named),
            refusals=dict(self._attempts.refusals),
            gpu_operator=policy.spec if policy else None,
            driver_toolkits=stream.images if stream else {},
        )

    async def _probe(self, plan: Plan, site: Site, chart: ConfigMap) -> None:
        api, pods, writes = self._api, self._paths.pods, []
        for view in plan.to_probe:
            pod = probe_pod(view, site)
            pod["metadata"]["ownerReferences"] = owned_by("ConfigMap", chart.metadata)
            writes.append((pod["metadata"]["name"], partial(api.create, pods, pod)))
        for name in (each.metadata.name for each in plan.spent_probes):
            writes.append((name, partial(api.delete, f"{pods}/{name}")))
        await asyncio.gather(*(self._attempts.make(*each) for each in writes))
