"""What keeps a case's pods out, in the scheduler's own words where it has them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace as with_fields

from msgspec.structs import replace

from gpupool.advice.results import Cause
from gpupool.advice.supposing.resource_quotas import unstated
from gpupool.advice.supposing.trial import CORDON_TAINT, Fit, Lineup, Trial
from gpupool.kube.constraints import NO_AFFINITY, Taint
from gpupool.kube.pods import Pod
from gpupool.model.sizes import count_of, format_mib, some_of
from gpupool.picture.gang_verdict import incomplete
from gpupool.scheduling.allotting import has_host_room
from gpupool.scheduling.books import Books
from gpupool.scheduling.claim import Tenancy
from gpupool.scheduling.lineups import Applicant
from gpupool.scheduling.node_search import fit_on_node

REASONS_SHOWN = 4
CLOSED_NODES_TRIED = 50


def causes_of(trial: Trial, lineup: Lineup) -> list[Cause]:
    """For a lineup that has no fit."""
    case, causes = trial.case, [each.cause for each in lineup.overdrafts]
    for batch in (each for each in case.batches if not each.exists):
        causes += unstated(case.surroundings.resource_quotas, batch.draft.stored)
    if case.gang and (refusal := incomplete(case.gang.key, case.gang.state)):
        causes.append(Cause(refusal.code, refusal.detail))
        lineup = with_fields(lineup, needed=len(lineup.members))
    if trial.fit(lineup) is None:
        with trial.supposing(lineup):
            causes += _lack_of_room(trial, lineup)
            causes += _hindrances(trial, lineup)
    elif not causes:
        causes += [
            Cause("NodeObjects", f"on {node}, {why}.") for node, why in trial.objections(lineup).items()
        ]
    return list(dict.fromkeys(causes))[: 2 * REASONS_SHOWN]


def _lack_of_room(trial: Trial, lineup: Lineup) -> list[Cause]:
    picture, gang = trial.picture, trial.case.gang
    rooms = picture.allotter.place_gang(lineup.members, lineup.needed)
    placed, causes = {room.claim.uid for room in rooms}, []
    if lineup.needed > 1:
        there = f"and there is room for {len(rooms) or 'none'}.{' For the next:' if rooms else ''}"
        pods = count_of(lineup.needed, "pod")
        causes.append(
            Cause("GangDoesNotFit", f"its gang {gang.key[1]} needs {pods} at once, {there}")
            if gang
            else Cause("TooManyReplicas", f"it has {pods} to place, {there}")
        )
    if left_out := next((each for each in lineup.members if each.claim.uid not in placed), None):
        with picture.books.supposing(rooms):
            causes += _obstacles(trial, lineup, left_out, rooms)
    return causes


def _obstacles(trial: Trial, lineup: Lineup, member: Applicant, rooms: Sequence[Tenancy]) -> Iterator[Cause]:
    picture, claim = trial.picture, member.claim
    reach = lineup.reaches.get(claim.uid)
    if reach and reach.doubt and reach.doubt.endswith("missing"):
        yield Cause("VolumeMissing", f"{reach.doubt}. Create it, or correct its name.")
        return
    with_cards = picture.ledger.nodes() & picture.rules.names
    beside = member.nodes_beside(rooms) & with_cards
    offered = {node for node in beside if has_host_room(picture.books, node, claim.host)}
    if offered and picture.allotter.place(claim, offered):
        yield Cause(
            "PodAffinity", "fits only outside the domain that its pods must share. Relax its pod affinity."
        )
        return
    with_room = picture.alternatives(claim, with_cards - offered) if with_cards else {}
    if offered or not with_room:
        refusal = picture.explain(claim, offered or with_cards)
        yield Cause(refusal.code, refusal.detail)
    yield from _ruled_out(
        trial, lineup, member, with_room or (() if offered else with_cards), bool(with_room)
    )
    closed = picture.closed_nodes()
    for node in sorted(offered.intersection(closed))[:CLOSED_NODES_TRIED]:
        if fit_on_node(picture.ledger, claim.request, node, picture.settings):
            step = "Run `gpupool doctor --cluster`"
            yield Cause("NodesNotServing", f"{node} has the room, but {closed[node]}. {step}.")
            break


def _ruled_out(
    trial: Trial, lineup: Lineup, member: Applicant, nodes: Collection[str], have_room: bool
) -> Iterator[Cause]:
    """Nodes that are out for the same reason are told together, by the numbers of one."""
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node in sorted(nodes):
        for reason in _reasons(trial, lineup, member, node):
            alike[reason].append(node)
    for (code, words), names in sorted(alike.items(), key=lambda pair: -len(pair[1]))[:REASONS_SHOWN]:
        if code in ("InsufficientCpu", "InsufficientRam"):
            words = _host_shortfall(trial.picture.books, member, names, cpu=code == "InsufficientCpu")
        room = " has room on its cards, but" if len(names) == 1 else " have room on their cards, but"
        yield Cause(code, f"{some_of(names)}{room if have_room else ':'} {words}.")


def _reasons(trial: Trial, lineup: Lineup, member: Applicant, node: str) -> Iterator[tuple[str, str]]:
    pod, rules, claim = lineup.pods[member.claim.uid], trial.picture.rules, member.claim
    labels, required = rules.labels(node), (pod.spec.affinity or NO_AFFINITY).node_affinity.required
    for key, value in (pod.spec.node_selector or {}).items():
        if labels.get(key) != value:
            yield "NodeSelector", f"the pod's nodeSelector wants the label {key}={value}"
    if required and not required.match(node, labels):
        yield "NodeAffinity", "the pod's node affinity wants other nodes"
    for taint in rules.untolerated(pod, node):
        if taint.key == CORDON_TAINT:
            yield "NodeCordoned", "a cordon keeps new pods off"
        else:
            yield (
                "Taint",
                f"the pod does not tolerate the taint {_spelt(taint)}",
            )
    if free := trial.picture.books.free_host(node):
        if claim.host.cpu_milli > max(free.cpu_milli, 0):
            yield "InsufficientCpu", ""
        if claim.host.memory_mib > max(free.memory_mib, 0):
            yield "InsufficientRam", ""
    reach = lineup.reaches.get(claim.uid)
    if objection := trial.objections(lineup).get(node):
        yield "NodeObjects", objection
    elif reach and node in rules.allowed(pod) and node not in reach.nodes:
        yield _out_of_reach(pod)
    elif member.apart and node in member.nodes and has_host_room(trial.picture.books, node, claim.host):
        yield "PodAffinity", "anti-affinity or host ports keep its pods apart"


def _spelt(taint: Taint) -> str:
    return f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}"


def _out_of_reach(pod: Pod) -> tuple[str, str]:
    affinity = pod.spec.affinity or NO_AFFINITY
    if (
        affinity.pod_affinity.required
        or affinity.pod_anti_affinity.required
        or pod.spec.topology_spread_constraints
    ):
        return (
            "PodAffinity",
            "the pod's affinity to other pods, its topology spread or a volume wants other nodes",
        )
    return "VolumeAffinity", "a volume of the pod is on other nodes"


def _host_shortfall(books: Books, member: Applicant, nodes: list[str], *, cpu: bool) -> str:
    frees, asked = list(filter(None, map(books.free_host, nodes))), member.claim.host
    if cpu:
        most = max(0, *(each.cpu_milli for each in frees))
        return f"the pod asks {asked.cpu_milli / 1000:g} CPU, and the most free is {most / 1000:g}"
    most = max(0, *(each.memory_mib for each in frees))
    return f"the pod asks {format_mib(asked.memory_mib)} of RAM, and the most free is {format_mib(most)}"


def _hindrances(trial: Trial, lineup: Lineup) -> Iterator[Cause]:
    """What stops a pod that outranks others from evicting them."""
    books = trial.picture.books
    willing = [with_fields(each, claim=replace(each.claim, may_preempt=True)) for each in lineup.members]
    lineup_willing = with_fields(lineup, members=willing)
    fit: Fit | None = trial.plan(lineup_willing)
    if fit is None and books.budgets:
        fit = trial.plan(lineup_willing, heed_budgets=False)
        keys = sorted(
            {key for each in (fit.displaced if fit else ()) for key in books.budgets_of(each.claim)}
        )
        if keys:
            budgets = some_of(
                f"{space}/{name} (allows {books.budgets[space][name].disruptions_allowed})"
                for space, name in keys
            )
            step = "Wait until it allows more, or have it relaxed"
            yield Cause(
                "DisruptionBudget", f"it could evict others, but for the disruption budget {budgets}. {step}."
            )
    if not (fit and fit.displaced):
        return
    pods = count_of(len(fit.displaced), "pod")
    if not trial.settings.preemption.enabled:
        yield Cause("PreemptionOff", f"it could evict {pods}, but the chart's preemption.enabled is false.")
    elif not all(each.claim.may_preempt for each in lineup.members):
        yield Cause("PreemptionNever", f"it could evict {pods}, but its preemptionPolicy is Never.")
