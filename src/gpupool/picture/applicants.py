"""Turns waiting pods into Applicants, with the rules that the pods of one gang have about each other."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpupool.kube.constraints import NO_AFFINITY, PodTerm
from gpupool.kube.pods import Pod
from gpupool.picture.node_rules import HOSTNAME, NodeRules
from gpupool.scheduling.claim import Claim
from gpupool.scheduling.lineups import Applicant, Domains, Spread


class Unbound(NamedTuple):
    """A GPU pod with no node, as the watch last showed it."""

    pod: Pod
    claim: Claim
    seen_at: float

    @property
    def gated(self) -> bool:
        return bool(self.pod.spec.scheduling_gates)


def applicants(rules: NodeRules, members: Sequence[Unbound]) -> list[Applicant]:
    """The odd one out first, since a job cannot do without its master, and then the largest."""
    alike = Counter((each.claim.request, each.claim.host) for each in members)

    def order(member: Unbound) -> tuple[bool, float, str]:
        claim = member.claim
        size = sum(each.gpus for each in claim.request.staying if each.whole)
        return alike[claim.request, claim.host] > 1, -size, claim.name

    pods = [each.pod for each in members]
    wary = [pod for pod in pods if pod.host_ports or _terms(pod, against=True)]
    spreads: dict[object, Spread] = {}
    return [
        Applicant(
            each.claim,
            rules.allowed(each.pod),
            _apart(rules, each.pod, pods, wary),
            _together(rules, each.pod),
            list(_spreads(rules, each.pod, pods, spreads)) if len(pods) > 1 else (),
        )
        for each in sorted(members, key=order)
    ]


def _spreads(
    rules: NodeRules, pod: Pod, gang: Sequence[Pod], known: dict[object, Spread]
) -> Iterator[Spread]:
    for constraint in pod.spec.topology_spread_constraints:
        term = PodTerm(constraint.topology_key, constraint.label_selector)
        if constraint.when_unsatisfiable == "DoNotSchedule" and _selects(term, pod, pod):
            if (key := (repr(constraint), rules.allowed(pod))) not in known:
                counted = frozenset(each.metadata.uid for each in gang if _selects(term, pod, each))
                known[key] = Spread(
                    rules.spread_domains(pod, term.topology_key), constraint.max_skew, counted
                )
            yield known[key]


def _apart(
    rules: NodeRules, pod: Pod, others: Sequence[Pod], wary: Sequence[Pod]
) -> dict[str, list[Domains]]:
    apart, ports = {}, pod.host_ports
    for other in others if ports or _terms(pod, against=True) else wary:
        keys = _keys_against(pod, other) + _keys_against(other, pod)
        if ports and ports & other.host_ports:
            keys.append(HOSTNAME)
        if keys:
            apart[other.metadata.uid] = [rules.domains(key) for key in dict.fromkeys(keys)]
    return apart


def _keys_against(pod: Pod, other: Pod) -> list[str]:
    return [term.topology_key for term in _terms(pod, against=True) if _selects(term, pod, other)]


def _together(rules: NodeRules, pod: Pod) -> Domains | None:
    own = (term for term in _terms(pod, against=False) if _selects(term, pod, pod))
    return next((rules.domains(term.topology_key) for term in own), None)


def _terms(pod: Pod, *, against: bool) -> tuple[PodTerm, ...]:
    affinity = pod.spec.affinity or NO_AFFINITY
    return (affinity.pod_anti_affinity if against else affinity.pod_affinity).required


def _selects(term: PodTerm, pod: Pod, other: Pod) -> bool:
    return term.selects(pod.metadata.namespace, other.metadata.namespace, other.metadata.labels)
