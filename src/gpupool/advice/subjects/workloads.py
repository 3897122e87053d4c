"""Advice on a workload: its pods that wait, or those that it could not create."""

from typing import Any

import msgspec

from gpupool.advice.results import Advice, Cause, Verdict
from gpupool.advice.subjects.live import Adviser, hold_back
from gpupool.advice.supposing.cases import Case, Source, imagined, wanted_pods
from gpupool.advice.supposing.owners import object_path
from gpupool.advice.verdicts import hearsay
from gpupool.advice.verdicts.standing import settled
from gpupool.dialects.pod_view import Json, dig
from gpupool.kube.objects import selector_of
from gpupool.manifests.pod_assembly import Template
from gpupool.model.selector import Selector
from gpupool.model.sizes import count_of

_TEMPLATE = ("spec", "template")
_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_KINDS = {
    ("apps/v1", "deployments"): ("deploy",),
    ("apps/v1", "statefulsets"): ("sts",),
    ("apps/v1", "daemonsets"): ("ds",),
    ("apps/v1", "replicasets"): ("rs",),
    ("batch/v1", "jobs"): (),
}
# The API version and the plural, by each name that kubectl knows the kind by.
WORKLOAD_KINDS = {word: kind for kind, short in _KINDS.items() for word in (kind[1], kind[1][:-1], *short)}


async def advise_workload(adviser: Adviser, word: str, namespace: str, name: str) -> Advice:
    manifest = await adviser.api.get(object_path(*WORKLOAD_KINDS[word], namespace, name), dict[str, Any])
    source, selector = Source.of(manifest), msgspec.convert(manifest["spec"]["selector"], Selector)
    labels = selector_of(selector.match_labels)
    pods = [
        each
        for each in await adviser.pods_in(namespace, labels=labels)
        if selector.matches(each["metadata"].get("labels", {}))
        and not each["metadata"].get("deletionTimestamp")
    ]
    if waiting := _of_the_newest_owner([each for each in pods if not each["spec"].get("nodeName")]):
        advice = await adviser.pods(source.title, waiting, len(pods) - len(waiting))
        if source.kind == "Deployment" and len(pods) > len(waiting) and any(_alters_pods(advice)):
            advice.notes.append(
                "Its running pods are replaced too, each once a new one has room. "
                "On a full pool, let the rollout end one first: set maxUnavailable to 1."
            )
        return advice
    if missing := _missing_pods(source, len(pods)):
        return await _not_created(adviser, source, missing, len(pods))
    return await _all_placed(adviser, source, pods)


def _alters_pods(advice: Advice) -> list[bool]:
    return [not each.needs_administrator and each.kinds != ["replicas"] for each in advice.suggestions]


def _of_the_newest_owner(pods: list[Json]) -> list[Json]:
    """In a rollout, those of an older ReplicaSet go once the new ones run."""

    def owner(pod: Json) -> object:
        return dig(pod, "metadata", "ownerReferences", 0, "uid")

    newest = max(pods, key=lambda each: str(each["metadata"].get("creationTimestamp")), default=None)
    return [each for each in pods if newest and owner(each) == owner(newest)]


def _condition(source: Source, *kinds: str) -> Json | None:
    conditions = dig(source.manifest, "status", "conditions") or ()
    return next((each for each in conditions if each["type"] in kinds and each["status"] == "True"), None)


def _missing_pods(source: Source, present: int) -> int:
    if _condition(source, "Complete", "Failed"):
        return 0
    status, spec = dig(source.manifest, "status") or {}, dig(source.manifest, "spec")
    wanted = status.get("desiredNumberScheduled", wanted_pods(source, Template(spec["template"], _TEMPLATE)))
    if "completions" in spec:
        wanted = min(wanted, spec["completions"] - status.get("succeeded", 0))
    return max(int(wanted) - present, int(bool(_condition(source, "ReplicaFailure"))))


async def _not_created(adviser: Adviser, source: Source, missing: int, present: int) -> Advice:
    assert source.manifest
    namespace, template = (
        source.manifest["metadata"]["namespace"],
        Template(dig(source.manifest, *_TEMPLATE), _TEMPLATE),
    )
    surroundings = await adviser.surroundings(namespace)
    draft, summary = surroundings.draft(template.pod), f"cannot create {count_of(missing, 'pod')}"
    advice = Advice(
        subject=source.title,
        namespace=namespace,
        verdict=Verdict.UNKNOWN,
        summary=f"has yet to create {count_of(missing, 'pod')}",
    )
    if isinstance(draft, Cause):
        hold_back(advice, draft, summary)
        return advice
    if draft.request.containers:
        batch = imagined(source, template, draft, missing)
        batch.siblings = present
        advice = await adviser.judged(Case(source.title, surroundings, [batch]))
    if dig(source.manifest, "spec", "suspend"):
        hold_back(advice, _suspension(source.manifest), "is suspended")
    elif any(each.code.startswith("ResourceQuota") for each in advice.causes):
        advice.summary = summary
    elif refusal := await _refusal(adviser, source):
        hold_back(advice, refusal, summary)
    return await adviser.completed(advice)


def _suspension(job: Json) -> Cause:
    if queue := dig(job, "metadata", "labels", _QUEUE_LABEL):
        look = f"kubectl -n {job['metadata']['namespace']} describe workloads"
        return Cause("Suspended", f"Kueue has not admitted it from the queue {queue}: `{look}` says why.")
    return Cause("Suspended", "it makes no pods while spec.suspend is true. Set that to false.")


async def _refusal(adviser: Adviser, source: Source) -> Cause | None:
    if condition := _condition(source, "ReplicaFailure"):
        return Cause(condition.get("reason", "FailedCreate"), condition.get("message", ""))
    warning = (await hearsay.warnings_of(adviser.api, source.manifest or {})).other
    return warning if warning and warning.code == "FailedCreate" else None


async def _all_placed(adviser: Adviser, source: Source, pods: list[Json]) -> Advice:
    nodes, namespace = (
        sorted({each["spec"]["nodeName"] for each in pods}),
        dig(source.manifest, "metadata", "namespace"),
    )
    for pod in pods:
        statuses = dig(pod, "status", "containerStatuses") or [{}]
        if all(dig(each, "state", "running") is not None for each in statuses):
            continue
        own = await settled(adviser.api, pod, (await hearsay.warnings_of(adviser.api, pod)).other)
        if own and own.verdict is not Verdict.RUNS:
            own.subject, own.summary = (
                source.title,
                f"has a pod, {pod['metadata']['name']}, that {own.summary}",
            )
            return own
    advice = Advice(
        subject=source.title,
        namespace=namespace,
        verdict=Verdict.RUNS,
        summary=f"runs {count_of(len(pods), 'pod')}, and none waits",
        nodes=nodes,
    )
    if failure := _condition(source, "Failed"):
        advice.verdict, advice.summary = Verdict.BLOCKED, "has failed"
        advice.causes.append(Cause(failure.get("reason", "Failed"), failure.get("message", "")))
    elif not pods:
        advice.verdict, advice.summary = Verdict.ENDED, "has no pods, and wants none"
    return advice
