"""Levers for what a pod demands of its cards, its node and its neighbours, and for its priority."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from gpupool.advice.remedies.instances import instance_levers
from gpupool.advice.remedies.levers import Lever, for_all
from gpupool.advice.supposing import fields
from gpupool.advice.supposing.cases import Case
from gpupool.advice.supposing.changes import Change
from gpupool.advice.supposing.drafts import Draft, PriorityClass
from gpupool.advice.supposing.fields import APPEND, Write
from gpupool.dialects import hami, native, orionx
from gpupool.dialects.pod_view import dig
from gpupool.kube.constraints import REQUIRED, Taint
from gpupool.model.request import CardFilter
from gpupool.picture.picture import Picture
from gpupool.scheduling.card_filter import accepts_model

# Of models, of selectors and of taints, no more are tried.
MOST_OF_A_KIND = 8
# These say that a node is broken or going, so tolerating one would not make a pod run.
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.", "karpenter.sh/", "ToBeDeletedBy")
_AFFINITIES = (
    ("nodeAffinity", 0.35, "Drop its node affinity"),
    ("podAffinity", 0.5, "Drop its pod affinity"),
    ("podAntiAffinity", 0.5, "Drop its pod anti-affinity"),
)


def condition_levers(picture: Picture, case: Case) -> Iterator[Lever]:
    pods = [batch.draft.pod for batch in case.batches]
    for model in list(dict.fromkeys(kind.model for kind, _ in picture.books.kinds.most_common()))[
        :MOST_OF_A_KIND
    ]:
        yield from for_all(case, "model", 0.3, f"Allow the {model}", partial(_allow_model, model))
    yield from instance_levers(picture, case)
    yield from for_all(
        case, "uuid", 0.3, "Let it use any card", partial(_drop, (hami.USE_UUIDS, hami.AVOID_UUIDS))
    )
    yield from for_all(case, "numa", 0.3, "Let its cards span NUMA nodes", partial(_drop, (hami.NUMA_BIND,)))
    yield from for_all(case, "elastic", 0.45, "Make it elastic, to take turns with others", _make_elastic)
    for key in list(dict.fromkeys(key for pod in pods for key in pod.spec.node_selector or ()))[
        :MOST_OF_A_KIND
    ]:
        yield from for_all(case, "selector", 0.35, f"Stop selecting nodes by {key}", partial(_unselect, key))
    for name, cost, summary in _AFFINITIES:
        yield from for_all(case, "affinity", cost, summary, partial(_drop_affinity, name))
    yield from for_all(case, "spread", 0.5, "Make its topology spread a preference", _relax_spread)
    nodes = picture.ledger.nodes() & picture.rules.names
    taints = Counter(taint for node in sorted(nodes) for taint in picture.rules.untolerated(pods[0], node))
    lasting = [taint for taint, _ in taints.most_common() if not taint.key.startswith(_PASSING_TAINTS)]
    for taint in lasting[:MOST_OF_A_KIND]:
        yield from for_all(
            case, "toleration", 0.4, f"Tolerate the taint {taint.key}", partial(_tolerate, taint)
        )
    yield from for_all(case, "host-port", 0.7, "Do without its host ports", _drop_host_ports)
    yield from _priority(case)


def _allow_model(model: str, draft: Draft) -> Iterator[Write]:
    wanted, pod = draft.request.cards, draft.written
    if not accepts_model(CardFilter(models=wanted.models), model):
        yield fields.annotation(pod, native.MODELS, ",".join((*wanted.models, model)))
    if not accepts_model(CardFilter(model_substrings=wanted.model_substrings), model):
        yield fields.annotation(pod, hami.USE_MODELS, ",".join((*wanted.model_substrings, model)))
    kept = [each for each in wanted.excluded_model_substrings if each.lower() not in model.lower()]
    if len(kept) < len(wanted.excluded_model_substrings):
        yield fields.annotation(pod, hami.AVOID_MODELS, ",".join(kept) or None)


def _drop(keys: tuple[str, ...], draft: Draft) -> Iterator[Write]:
    present = (key for key in keys if key in draft.pod.metadata.annotations)
    return (fields.annotation(draft.written, key, None) for key in present)


def _make_elastic(draft: Draft) -> Iterator[Write]:
    shares = [each for each in draft.request.containers if not each.whole]
    if draft.request.elastic or not shares:
        return
    if {each.dialect for each in shares} == {
        orionx.NAME
    } and native.ELASTIC not in draft.pod.metadata.annotations:
        containers = fields.containers_of(draft.written)
        yield from (fields.variable(containers[each.container], orionx.RESERVED, "0") for each in shares)
    else:
        yield fields.annotation(draft.written, native.ELASTIC, "true")


def _unselect(key: str, draft: Draft) -> Iterator[Write]:
    if key in (draft.pod.spec.node_selector or ()):
        yield fields.pod_field(draft.written, ("spec", "nodeSelector", key), None, f"nodeSelector {key}")


def _drop_affinity(name: str, draft: Draft) -> Iterator[Write]:
    if dig(draft.written, *(path := ("spec", "affinity", name, REQUIRED))):
        yield fields.pod_field(draft.written, path, None)
    if name == "nodeAffinity" and dig(draft.written, "spec", "nodeName"):
        yield fields.pod_field(draft.written, ("spec", "nodeName"), None)


def _relax_spread(draft: Draft) -> Iterator[Write]:
    for index, constraint in enumerate(draft.pod.spec.topology_spread_constraints):
        if constraint.when_unsatisfiable == "DoNotSchedule":
            path = ("spec", "topologySpreadConstraints", index, "whenUnsatisfiable")
            field = f"topologySpreadConstraints[{index}].whenUnsatisfiable"
            yield fields.pod_field(draft.written, path, "ScheduleAnyway", field)


def _tolerate(taint: Taint, draft: Draft) -> Iterator[Write]:
    if not any(each.tolerates(taint) for each in draft.pod.spec.tolerations):
        match = {"value": taint.value} if taint.value else {"operator": "Exists"}
        entry = {"key": taint.key, **match, "effect": taint.effect}
        yield Write(("spec", "tolerations", APPEND), entry, "tolerations")


def _drop_host_ports(draft: Draft) -> Iterator[Write]:
    """On the node's network, every port is a host port."""
    if not draft.pod.host_ports or dig(draft.written, "spec", "hostNetwork"):
        return
    for name, container in fields.containers_of(draft.written).items():
        for index, port in enumerate(container.raw.get("ports") or ()):
            if number := port.get("hostPort"):
                yield Write((*container.path, "ports", index, "hostPort"), None, "hostPort", name, number)


def _priority(case: Case) -> Iterator[Lever]:
    """The highest class gives up the most of what others have, so it is the lowest position."""
    specs = [batch.draft.pod.spec for batch in case.batches]
    lowest = min(spec.priority + (spec.preemption_policy != "Never") for spec in specs)
    classes = [
        each
        for name, each in (case.surroundings.priority_classes or {}).items()
        if each.value >= lowest and each.preemption_policy != "Never" and not name.startswith("system-")
    ]
    classes.sort(key=lambda each: (-each.value, each.metadata.name))

    def at(position: int) -> Change:
        edits = dict.fromkeys(case.batches, partial(_give_class, classes[position]))
        return Change("priority", 1.2, f"Give it the PriorityClass {classes[position].metadata.name}", edits)

    yield Lever(1.2, at, 0, len(classes))


def _give_class(chosen: PriorityClass, draft: Draft) -> Iterator[Write]:
    """The API server fills in the other two from the class, and refuses a pod that contradicts it."""
    pod = draft.written
    yield fields.pod_field(pod, ("spec", "priorityClassName"), chosen.metadata.name)
    for key in ("priority", "preemptionPolicy"):
        if dig(pod, "spec", key) is not None:
            write = fields.pod_field(pod, ("spec", key), None)
            yield write._replace(field="") if fields.is_admitted(pod) else write
