"""kube-scheduler's other filters, applied before anyone is evicted for a pod.

A node that is short of CPU never reaches the extender, so nothing tells whether the pod could run there
once it has the CPU. These checks read what they need when asked, and say no where they cannot tell.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import msgspec

from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.constraints import NO_AFFINITY, PodTerm, SpreadConstraint
from gpupool.kube.demands import NodeCapacity, PodDemands, RawList, Storage
from gpupool.kube.nodes import NODES
from gpupool.kube.pods import PODS, UNFINISHED, Pod
from gpupool.kube.watch import list_all
from gpupool.picture.node_rules import NodeRules

_COUNTED_BY_GPUPOOL = ("cpu", "memory")


@dataclass
class Reach:
    """Where a pod's volumes and its rules about other pods let it go."""

    nodes: frozenset[str]
    # Pods that it must be near, which are therefore no victims.
    peers: set[str] = field(default_factory=set)
    # Set if it depends on something that only kube-scheduler can judge.
    doubt: str | None = None
    # Whether it asks for something besides cards, CPU and RAM that a victim could give back.
    has_other_needs: bool = False


class Vetting:
    """For one decision: each list is read once."""

    def __init__(self, api: ApiClient, rules: NodeRules, gpu_resources: Collection[str]) -> None:
        self._api, self._rules, self._gpu_resources = api, rules, gpu_resources
        self._bound: dict[str | None, list[Pod]] = {}
        self._demands: dict[str, PodDemands] = {}

    async def reach(self, pod: Pod) -> Reach:
        reach = Reach(self._rules.allowed(pod))
        await self._follow_volumes(pod, reach)
        others = self._other_resources((await self._demands_of(pod)).requests) - {"pods"}
        reach.has_other_needs = bool(others or pod.host_ports)
        affinity = pod.spec.affinity or NO_AFFINITY
        for term in affinity.pod_anti_affinity.required:
            reach.nodes -= self._sharing_a_domain(term, await self._selected(pod, term))
        for term in affinity.pod_affinity.required:
            peers, own = await self._selected(pod, term), pod.metadata
            # The first pod of a group that attracts itself may go anywhere.
            if peers or not term.selects(own.namespace, own.namespace, own.labels):
                reach.nodes &= self._sharing_a_domain(term, peers)
            reach.peers |= {peer.metadata.uid for peer in peers}
        for constraint in pod.spec.topology_spread_constraints:
            if constraint.when_unsatisfiable == "DoNotSchedule":
                reach.nodes &= await self._within_skew(pod, constraint)
        return reach

    async def objection(self, node: str, pods: Sequence[Pod], leaving: Collection[str]) -> str | None:
        """Why `pods` could not run on the node once those `leaving` have gone, cards, CPU and RAM apart."""
        query = {"fieldSelector": f"spec.nodeName={node},{UNFINISHED}"}
        listed = await self._api.get(PODS, RawList, query)
        everyone = [
            (msgspec.json.decode(raw, type=Pod), msgspec.json.decode(raw, type=PodDemands))
            for raw in listed.items or ()
        ]
        staying = [each for each in everyone if each[0].metadata.uid not in leaving]
        for neighbour, _ in staying:
            if clash := next(filter(None, (_clash(pod, neighbour) for pod in pods)), None):
                return clash
        asked = sum([(await self._demands_of(pod)).requests for pod in pods], Counter[str]())
        used = sum((demands.requests for _, demands in staying), asked)
        allocatable = (await self._api.get(f"{NODES}/{node}", NodeCapacity)).allocatable
        short = sorted(name for name in self._other_resources(asked) if used[name] > allocatable.get(name, 0))
        return next((f"there is too little {name}" for name in short), None)

    def _other_resources(self, names: Collection[str]) -> set[str]:
        return {name for name in names if name not in _COUNTED_BY_GPUPOOL and name not in self._gpu_resources}

    async def _demands_of(self, pod: Pod) -> PodDemands:
        if pod.metadata.uid not in self._demands:
            self._demands[pod.metadata.uid] = await self._api.get(pod.path, PodDemands)
        return self._demands[pod.metadata.uid]

    async def _follow_volumes(self, pod: Pod, reach: Reach) -> None:
        spec, own = (await self._demands_of(pod)).spec, pod.metadata
        if spec.resource_claims:
            reach.doubt = "it has a ResourceClaim"
        for volume in spec.volumes:
            source = volume.persistent_volume_claim
            if source is None and volume.ephemeral is None:
                continue
            name = source.claim_name if source else f"{own.name}-{volume.name}"
            try:
                claim = await self._api.get(
                    f"/api/v1/namespaces/{own.namespace}/persistentvolumeclaims/{name}", Storage
                )
                if not claim.spec.volume_name:
                    reach.doubt = f"its PersistentVolumeClaim {name} is not bound"
                    continue
                if claim.metadata.deletion_timestamp or "ReadWriteOncePod" in claim.spec.access_modes:
                    reach.doubt = f"its PersistentVolumeClaim {name} may not be free for it"
                bound = await self._api.get(f"/api/v1/persistentvolumes/{claim.spec.volume_name}", Storage)
            except ApiError as error:
                if not error.not_found:
                    raise
                reach.nodes, reach.doubt = frozenset(), f"its PersistentVolumeClaim {name} is missing"
                return
            if terms := bound.spec.node_affinity.required:
                reach.nodes = frozenset(
                    each for each in reach.nodes if terms.match(each, self._rules.labels(each))
                )

    async def _selected(self, pod: Pod, term: PodTerm) -> list[Pod]:
        own = pod.metadata.namespace
        scope = None if term.namespace_selector is not None or term.namespaces not in ((), (own,)) else own
        if scope not in self._bound:
            path = PODS if scope is None else f"/api/v1/namespaces/{scope}/pods"
            query = {"fieldSelector": f"spec.nodeName!=,{UNFINISHED}"}
            self._bound[scope], _ = await list_all(self._api, path, Pod, query)
        return [
            each
            for each in self._bound[scope]
            if term.selects(own, each.metadata.namespace, each.metadata.labels)
        ]

    def _sharing_a_domain(self, term: PodTerm, pods: Sequence[Pod]) -> set[str]:
        domains = self._rules.domains(term.topology_key)
        values = {domains.get(pod.spec.node_name) for pod in pods}
        return {node for node, value in domains.items() if value in values}

    async def _within_skew(self, pod: Pod, constraint: SpreadConstraint) -> set[str]:
        term = PodTerm(constraint.topology_key, constraint.label_selector)
        domains = self._rules.spread_domains(pod, term.topology_key)
        peers = [each for each in await self._selected(pod, term) if not each.metadata.deletion_timestamp]
        counts, values = Counter(domains.get(each.spec.node_name) for each in peers), set(domains.values())
        fewest = (
            min(counts[value] for value in values) if len(values) >= max(constraint.min_domains, 1) else 0
        )
        itself = term.selects(pod.metadata.namespace, pod.metadata.namespace, pod.metadata.labels)
        return {
            node for node, value in domains.items() if counts[value] + itself - fewest <= constraint.max_skew
        }


def _clash(pod: Pod, neighbour: Pod) -> str | None:
    if ports := pod.host_ports & neighbour.host_ports:
        return f"{neighbour.full_name} has the host port {min(ports)[1]}"
    for term in (neighbour.spec.affinity or NO_AFFINITY).pod_anti_affinity.required:
        if term.selects(neighbour.metadata.namespace, pod.metadata.namespace, pod.metadata.labels):
            return f"the anti-affinity of {neighbour.full_name} keeps it away"
    return None
