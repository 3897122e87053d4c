"""Advice on pods that the cluster has."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec

from gpupool.advice.reading.lookups import controller_absence, listed
from gpupool.advice.reading.sight import Sight
from gpupool.advice.results import Advice, Cause, Verdict
from gpupool.advice.supposing.cases import Case
from gpupool.advice.supposing.drafts import Surroundings
from gpupool.advice.supposing.gangs import attach_gang
from gpupool.advice.supposing.owners import Owners
from gpupool.advice.supposing.trial import leaving_on
from gpupool.advice.verdicts import hearsay
from gpupool.advice.verdicts.judging import BUDGET_S, DOUBT, blank_advice, judge
from gpupool.advice.verdicts.standing import gate_cause, settled
from gpupool.dialects import read_pod
from gpupool.dialects.pod_view import Json, dig
from gpupool.kube.client import ApiClient
from gpupool.kube.objects import Metadata
from gpupool.kube.pods import UNFINISHED, Pod
from gpupool.model import stored
from gpupool.model.sizes import some_of
from gpupool.picture.claims import request_of

_OF_MANY_PODS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job")
_REFUSED = "was refused when the scheduler last tried it"


class Adviser:
    def __init__(
        self, api: ApiClient, see: Callable[[], Awaitable[Sight]], budget_s: float = BUDGET_S
    ) -> None:
        """A large pool is slow to read, so `see` is called only for a pod that needs it, and once."""
        self.api, self.budget_s, self._see = api, budget_s, see
        self._sight: Sight | None = None

    async def sight(self) -> Sight:
        self._sight = self._sight or await self._see()
        return self._sight

    async def surroundings(self, namespace: str) -> Surroundings:
        return await Surroundings.read(self.api, namespace, (await self.sight()).settings.admission)

    async def pods_in(self, namespace: str, *, unbound: bool = False, labels: str = "") -> list[Json]:
        query = {"fieldSelector": UNFINISHED + ",spec.nodeName=" * unbound, "labelSelector": labels}
        pods = await listed(self.api, f"/api/v1/namespaces/{namespace}/pods", dict[str, Any], query) or []
        # The items of a list have no kind.
        return [{"apiVersion": "v1", "kind": "Pod", **each} for each in pods]

    async def pod(self, namespace: str, name: str) -> Advice:
        return await self.stored_pod(await self.api.get(Pod(Metadata(name, namespace)).path, dict[str, Any]))

    async def stored_pod(self, raw: Json) -> Advice:
        namespace, name = raw["metadata"]["namespace"], raw["metadata"]["name"]
        advice = await self.pods(f"Pod/{name}", [raw])
        steps = (step for each in advice.suggestions for step in each.steps)
        if owner := next((each for each in steps if each.kind in _OF_MANY_PODS), None):
            whole = f"gpupool why -n {namespace} {owner.kind.lower()}/{owner.name}"
            advice.notes.append(f"A template is for all its pods. `{whole}` tries changes on all that wait.")
        return advice

    async def pods(self, subject: str, pods: Sequence[Json], siblings: int = 0) -> Advice:
        """One pod in any state, or several that wait, of a workload that has `siblings` more."""
        first = pods[0]
        warnings = await hearsay.warnings_of(self.api, first)
        if advice := await settled(self.api, first, warnings.other):
            return advice
        word = hearsay.last_word(first, warnings.ours)
        case = await self._case(subject, pods, word)
        if isinstance(case, Advice):
            return case
        for batch in case.batches:
            batch.siblings = siblings + len(pods) - len(batch.pods)
        nominated = {dig(each, "status", "nominatedNodeName") for each in pods}
        if all(nominated):
            advice = await self._being_made_room_for(case, sorted(nominated))
        else:
            advice = await self.judged(case)
            _weigh_last_word(advice, word)
        if gate := next(filter(None, (gate_cause(each.draft.written) for each in case.batches)), None):
            hold_back(advice, gate, "is held by a scheduling gate")
        return await self.completed(advice)

    async def judged(self, case: Case) -> Advice:
        sight = await self.sight()
        if sight.picture is None:
            return await hearsay.without_picture(self.api, case)
        await attach_gang(self.api, sight.picture, case)
        return (await judge(self.api, sight, case, self.budget_s))[0]

    async def completed(self, advice: Advice) -> Advice:
        sight = await self.sight()
        absence = await controller_absence(self.api, sight.settings)
        if isinstance(absence, Cause):
            hold_back(advice, absence, "has nobody to place it")
        advice.notes += sight.gaps
        return advice

    async def _case(self, subject: str, pods: Sequence[Json], word: Cause | None) -> Case | Advice:
        pod, settings = msgspec.convert(pods[0], Pod), (await self.sight()).settings
        namespace = pod.metadata.namespace

        def blocked(summary: str, *causes: Cause | None) -> Advice:
            known = list(filter(None, causes))
            verdict = Verdict.BLOCKED if known else Verdict.NO_GPU
            return Advice(
                subject=subject, namespace=namespace, verdict=verdict, summary=summary, causes=known
            )

        if not (pod.asks_for_cards or read_pod(pods[0], settings.admission.dialects).request):
            return blocked("asks for no GPU, so gpupool does not hold it up", gate_cause(pods[0]), word)
        try:
            request_of(pod)
        except (KeyError, stored.UnreadableError):
            detail = "it has no Request that this release can read. Create it again."
            return blocked("has not been through gpupool's webhook", Cause("NotAdmitted", detail))
        surroundings = await self.surroundings(namespace)
        batches = await Owners(self.api, surroundings).batches(await self._with_their_gang(pod, pods))
        return (
            blocked("would now be refused", batches)
            if isinstance(batches, Cause)
            else Case(subject, surroundings, batches)
        )

    async def _with_their_gang(self, pod: Pod, pods: Sequence[Json]) -> Sequence[Json]:
        picture, namespace = (await self.sight()).picture, pod.metadata.namespace
        if not (picture and pod.group and picture.groups.state((namespace, pod.group)).needed):
            return pods
        members = {each["metadata"]["uid"]: each for each in pods}
        for raw in await self.pods_in(namespace, unbound=True):
            other = msgspec.convert(raw, Pod)
            if other.group == pod.group and other.asks_for_cards and not other.metadata.deletion_timestamp:
                members.setdefault(other.metadata.uid, raw)
        return list(members.values())

    async def _being_made_room_for(self, case: Case, nodes: list[str]) -> Advice:
        advice, picture = blank_advice(case), (await self.sight()).picture
        advice.verdict, advice.nodes = Verdict.WAITS, nodes
        advice.summary = (
            f"has room held on {some_of(nodes)}, and starts once the pods that are leaving have ended"
        )
        if picture:
            # One that makes room under a ceiling may be on any node.
            own = (each.node for each in picture.books.of_namespace(case.namespace))
            leaving = leaving_on(picture, nodes) or leaving_on(picture, set(own))
            advice.leaving = sorted(each.claim.full_name for each in leaving)
        return advice


def hold_back(advice: Advice, cause: Cause, summary: str) -> None:
    """For a cause that has nothing to do with room."""
    if advice.verdict in (Verdict.FITS, Verdict.WAITS):
        advice.notes.insert(0, f"But for that, it {advice.summary}.")
    elif advice.suggestions:
        advice.notes.insert(0, f"These changes make room. {cause.code} must be cleared too.")
    advice.summary = f"{summary}, and {advice.summary}" if advice.verdict is Verdict.BLOCKED else summary
    advice.verdict = Verdict.BLOCKED
    advice.causes.insert(0, cause)


def _weigh_last_word(advice: Advice, word: Cause | None) -> None:
    """The scheduler may know better, or may not have looked since room appeared."""
    if advice.verdict is Verdict.UNKNOWN and not advice.nodes:
        advice.verdict = Verdict.BLOCKED if word else Verdict.UNKNOWN
        advice.summary = _REFUSED if word else "has not been tried yet"
        advice.causes += [word] if word else []
        return
    if word is None or advice.verdict is not Verdict.FITS:
        return
    in_doubt = any(note.startswith(DOUBT) for note in advice.notes)
    if advice.leaving:
        # In doubt, the controller evicts only on nodes that kube-scheduler offered, and here it offered none.
        if in_doubt and word.code == "Unschedulable":
            advice.leaving = []
            hold_back(advice, word, _REFUSED)
    elif in_doubt or word.code == "SchedulerError":
        hold_back(advice, word, _REFUSED)
    else:
        advice.notes.append(
            f"It should be placed within a minute. If not, go by the scheduler's last word: {word.detail}"
        )
