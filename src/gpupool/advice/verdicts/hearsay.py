"""What can be said from one namespace alone: the scheduler's last word, and the quotas' status."""

from collections.abc import Iterator
from typing import NamedTuple

from gpupool.advice.reading.lookups import listed
from gpupool.advice.results import Advice, Cause, Verdict
from gpupool.advice.supposing.cases import Case
from gpupool.advice.supposing.resource_quotas import overdrafts, unstated
from gpupool.advice.verdicts.judging import blank_advice
from gpupool.dialects.pod_view import Json, dig
from gpupool.kube.client import ApiClient
from gpupool.kube.objects import Object, Part
from gpupool.kube.quotas import GpuQuota
from gpupool.model import names
from gpupool.model.quota import CARD, NO_AMOUNT, Amount
from gpupool.model.request import Request
from gpupool.scheduling.quotas import Excess

_SCHEDULING = ("FailedScheduling", "Scheduled")


class _Reporter(Part, frozen=True):
    component: str = ""


class _Event(Object, frozen=True):
    type: str = ""
    reason: str = ""
    message: str = ""
    source: _Reporter = _Reporter()
    last_timestamp: str | None = None

    @property
    def at(self) -> str:
        return self.last_timestamp or self.metadata.creation_timestamp or ""


class Warnings(NamedTuple):
    """An object's latest warning from gpupool's controller, and its latest from anyone else."""

    ours: Cause | None = None
    other: Cause | None = None


async def warnings_of(api: ApiClient, raw: Json) -> Warnings:
    metadata = raw["metadata"]
    query = {"fieldSelector": f"involvedObject.uid={metadata['uid']},type=Warning"}
    events = await listed(api, f"/api/v1/namespaces/{metadata['namespace']}/events", _Event, query) or []
    latest = {
        each.source.component == "gpupool": Cause(each.reason, each.message)
        for each in sorted(events, key=lambda each: each.at)
        if each.reason not in _SCHEDULING
    }
    return Warnings(latest.get(True), latest.get(False))


def last_word(raw: Json, ours: Cause | None = None) -> Cause | None:
    """From the pod's condition, which quotes gpupool's refusal among kube-scheduler's own reasons."""
    for condition in dig(raw, "status", "conditions") or ():
        if condition["type"] == "PodScheduled" and condition.get("reason") in (
            "Unschedulable",
            "SchedulerError",
        ):
            message = condition.get("message", "")
            return ours if ours and ours.detail in message else Cause(condition["reason"], message)
    return None


def quotas_path(namespace: str) -> str:
    return f"/apis/{names.API_VERSION}/namespaces/{namespace}/gpuquotas"


async def without_picture(api: ApiClient, case: Case) -> Advice:
    advice, quotas = blank_advice(case), await listed(api, quotas_path(case.namespace), GpuQuota) or []
    new = [batch for batch in case.batches if not batch.exists]
    arrivals = [*((each.draft.stored, len(each.pods)) for each in new), *case.other_arrivals]
    limits = case.surroundings.resource_quotas
    advice.causes = [each.cause for each in overdrafts(limits, arrivals)]
    advice.causes += (cause for batch in new for cause in unstated(limits, batch.draft.stored))
    if not case.replaced:
        least = sum((_least_charge(each.draft.request) * len(each.pods) for each in new), NO_AMOUNT)
        advice.causes += _ceilings_passed(quotas, least)
    advice.verdict = Verdict.BLOCKED if advice.causes else Verdict.UNKNOWN
    advice.summary = "does not fit" if advice.causes else "may or may not fit"
    advice.notes += map(_quota_note, quotas)
    return advice


def _ceilings_passed(quotas: list[GpuQuota], asked: Amount) -> Iterator[Cause]:
    for stored in quotas:
        quota, figures = stored.quota, stored.status and stored.status.used
        used = figures.bound.amount if figures else NO_AMOUNT
        if (
            asked != NO_AMOUNT
            and not quota.model
            and quota.ceiling
            and (dimension := quota.ceiling.passed_by(used + asked))
        ):
            excess = Excess(quota, dimension, used, asked).describe()
            words = excess if figures else excess.rpartition(", with")[0]
            yield Cause("QuotaExceeded", f"{words}. Ask for less, or have the ceiling raised.")


def _least_charge(request: Request) -> Amount:
    """On cards of any size."""
    total = NO_AMOUNT
    # What a MIG instance is of its card is not known without the card.
    for each in (each for each in request.staying if not each.mig_profile):
        compute = 100 if each.whole else each.compute_percent or 0
        part = compute / 100 if each.memory_mib else max(each.memory_fraction, compute / 100)
        # A percentage of the memory is rounded down to whole MiB, and the status to hundredths of a card.
        total += (
            Amount(int(part * CARD * (1 if each.whole else 0.99)), each.memory_mib or 0, compute) * each.gpus
        )
    return total


def _quota_note(stored: GpuQuota) -> str:
    quota, used = stored.quota, stored.status.summary.get("used") if stored.status else None
    bounds = (("guarantee", quota.guarantee), ("ceiling", quota.ceiling))
    stated = "; ".join(f"{name} {bound.describe()}" for name, bound in bounds if bound)
    model = f" ({quota.model})" if quota.model else ""
    return f"GpuQuota {quota.name}{model}: {stated}; used {used or 'unknown'}."
