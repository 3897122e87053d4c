"""The verdict on a case, with its causes and what would help."""

from collections.abc import Sequence

from gpupool.advice.reading.sight import Sight
from gpupool.advice.remedies.search import Search
from gpupool.advice.remedies.steps import Wording
from gpupool.advice.results import Advice, Verdict
from gpupool.advice.supposing.cases import MOST_PODS, Case
from gpupool.advice.supposing.trial import Fit, Lineup, Trial, leaving_on
from gpupool.advice.verdicts.causes import causes_of
from gpupool.kube.client import ApiClient
from gpupool.model.request import Request
from gpupool.model.sizes import count_of, some_of
from gpupool.scheduling.claim import Stage, Tenancy
from gpupool.scheduling.refusals.refusal import describe_ask as describe

BUDGET_S = 10.0
MOST_SUGGESTIONS = 3
DOUBT = "kube-scheduler may see more"


def asks_of(request: Request) -> str:
    several = len(request.containers) > 1
    return "; ".join(
        f"{each.container + ': ' if several else ''}{describe(each, elastic=request.elastic)}"
        for each in request.containers
    )


def blank_advice(case: Case) -> Advice:
    counts: dict[str, int] = {}
    for batch in case.batches:
        asks = asks_of(batch.draft.request)
        counts[asks] = counts.get(asks, 0) + len(batch.pods) + batch.untried
    asks = "; ".join(
        f"{count_of(n, 'pod')} with {each}" if case.pod_count > 1 else each for each, n in counts.items()
    )
    return Advice(
        subject=case.subject,
        namespace=case.namespace,
        verdict=Verdict.UNKNOWN,
        summary="",
        asks=asks,
        notes=list(case.notes),
    )


async def judge(
    api: ApiClient, sight: Sight, case: Case, budget_s: float
) -> tuple[Advice, Sequence[Tenancy]]:
    """Also returns the room that its pods would take."""
    assert sight.picture
    trial, advice = Trial(api, sight.picture, sight.settings, case), blank_advice(case)
    if any(
        sight.picture.planner.could_displace(sight.picture.claim_of(b.draft.pod, b.draft.request))
        for b in case.batches
    ):
        await trial.prepare_to_preempt()
    fit, lineup = await trial.verify(()), await trial.lineup()
    assert lineup
    advice.notes += _doubts(lineup)
    if untried := sum(batch.untried for batch in case.batches):
        advice.notes.append(f"Only {MOST_PODS} pods of a template are tried, which leaves out {untried}.")
    if fit:
        _tell_fit(advice, trial, fit)
        return advice, fit.rooms
    await trial.prepare_to_preempt()
    advice.verdict, advice.summary, advice.causes = Verdict.BLOCKED, "does not fit", causes_of(trial, lineup)
    _look_ahead(advice, trial, lineup)
    search, wording = Search(trial, budget_s), Wording(case, sight.flags)
    advice.suggestions = list(filter(None, map(wording.suggestion, await search.run())))[:MOST_SUGGESTIONS]
    if search.was_cut_short:
        advice.notes.append(f"The search for changes stopped after {budget_s:g} s, so there may be others.")
    elif not advice.suggestions and advice.verdict is Verdict.BLOCKED:
        advice.notes.append("No change that gpupool tries would make it fit now.")
    return advice, ()


def _tell_fit(advice: Advice, trial: Trial, fit: Fit) -> None:
    advice.verdict, advice.nodes, place = Verdict.FITS, fit.nodes, some_of(fit.nodes)
    advice.summary = f"fits on {place}"
    if fit.card_nodes:
        advice.summary += f", with remote cards on {some_of(fit.card_nodes)}"
    if fit.displaced:
        advice.summary += f", by evicting {count_of(len(fit.displaced), 'pod')}"
        advice.leaving = sorted(each.claim.full_name for each in fit.displaced)
    elif fit.is_planned:
        _tell_wait(advice, fit.nodes, leaving_on(trial.picture, fit.nodes))
    if (left := len(fit.lineup.members) - len(fit.rooms)) > 0:
        advice.notes.append(f"Its gang can start, and {count_of(left, 'more pod')} of it must wait for room.")
    if any(batch.untried for batch in trial.case.batches):
        advice.verdict, advice.summary = Verdict.UNKNOWN, "has room for the pods that were tried"


def _look_ahead(advice: Advice, trial: Trial, lineup: Lineup) -> None:
    """Pods that are ending may leave enough. Nothing holds that room, so the suggestions still stand."""
    books = trial.picture.books
    leaving = [each for each in books.tenancies.values() if each.stage is Stage.LEAVING]
    if not leaving or not trial.is_admissible(lineup) or len(lineup.members) < lineup.needed:
        return
    with trial.supposing(lineup), books.supposing(gone=[each.claim.uid for each in leaving]):
        rooms = trial.picture.allotter.place_gang(lineup.members, lineup.needed)
    if len(rooms) >= lineup.needed:
        nodes = sorted({room.node for room in rooms})
        own = [each for each in leaving if each.claim.namespace == advice.namespace]
        _tell_wait(advice, nodes, [each for each in leaving if each.node in nodes] or own)
        advice.notes.append("That room is not held for it: another pod may come first.")


def _tell_wait(advice: Advice, nodes: list[str], leaving: Sequence[Tenancy]) -> None:
    advice.verdict, advice.nodes = Verdict.WAITS, nodes
    advice.summary = f"fits on {some_of(nodes)} once the pods that are leaving have ended"
    advice.leaving = sorted(each.claim.full_name for each in leaving)


def _doubts(lineup: Lineup) -> list[str]:
    doubts = {each.doubt for each in lineup.reaches.values() if each.doubt and each.nodes}
    spreads = (
        each for draft in lineup.drafts.values() for each in draft.pod.spec.topology_spread_constraints
    )
    if len(lineup.members) > 1 and any(each.when_unsatisfiable == "DoNotSchedule" for each in spreads):
        doubts.add("its topology spread is tried for one pod at a time")
    return [f"{DOUBT}: {doubt}." for doubt in sorted(doubts)]
