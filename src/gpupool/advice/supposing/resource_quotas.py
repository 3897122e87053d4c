"""Kubernetes' own ResourceQuotas, which refuse a pod before any scheduler sees it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import msgspec

from gpupool.advice.results import Cause
from gpupool.advice.supposing.fields import containers_of
from gpupool.dialects.pod_view import Json, dig
from gpupool.kube.objects import Object, Part
from gpupool.model.quantity import parse_quantity
from gpupool.model.request import Role
from gpupool.model.selector import Requirement
from gpupool.model.sizes import MIB

_HOST_RESOURCES = ("cpu", "memory", "ephemeral-storage")
# Pods as they are stored, each with how many more of it there will be.
Arrivals = Sequence[tuple[Json, int]]


class _Scope(Part, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class _Scopes(Part, frozen=True):
    match_expressions: tuple[_Scope, ...] = ()


class _Spec(Part, frozen=True):
    hard: dict[str, str] = msgspec.field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: _Scopes = _Scopes()


class _Status(Part, frozen=True):
    used: dict[str, str] = msgspec.field(default_factory=dict)


class ResourceQuota(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def covers(self, pod: Json) -> bool:
        scopes = (*map(_Scope, self.spec.scopes), *self.spec.scope_selector.match_expressions)
        facts = _scopes_of(pod)
        return all(Requirement(each.scope_name, each.operator, each.values).matches(facts) for each in scopes)


class Overdraft(NamedTuple):
    quota: ResourceQuota
    key: str
    # In thousandths.
    used: int
    asked: int

    @property
    def enough(self) -> str:
        return _spelt(self.used + self.asked)

    @property
    def cause(self) -> Cause:
        name, hard = self.quota.metadata.name, _spelt(_thousandths(self.quota.spec.hard[self.key]))
        return Cause(
            "ResourceQuotaExceeded",
            f"needs {_spelt(self.asked)} of {self.key}, and ResourceQuota {name} allows {hard}, "
            f"with {_spelt(self.used)} in use. The API server refuses such a pod.",
        )


def overdrafts(quotas: Iterable[ResourceQuota], arrivals: Arrivals) -> Iterator[Overdraft]:
    for quota in quotas:
        asked: Counter[str] = Counter()
        for pod, times in arrivals:
            if quota.covers(pod):
                asked.update({key: amount * times for key, amount in _usage(pod).items()})
        for key, hard in quota.spec.hard.items():
            used = _thousandths(quota.status.used.get(key))
            if asked[key] > 0 and used + asked[key] > _thousandths(hard):
                yield Overdraft(quota, key, used, asked[key])


def unstated(quotas: Iterable[ResourceQuota], pod: Json) -> Iterator[Cause]:
    """A quota on CPU or memory demands that every container states them."""
    for quota in (each for each in quotas if each.covers(pod) and not dig(pod, "spec", "resources")):
        for key in quota.spec.hard:
            section, _, resource = key.rpartition(".")
            if resource not in ("cpu", "memory") or section not in ("", "requests", "limits"):
                continue
            section = section or "requests"
            for name, container in containers_of(pod).items():
                if dig(container.raw, "resources", section, resource) is None:
                    counted = f"ResourceQuota {quota.metadata.name} counts {key}"
                    step = f"Give container {name} resources.{section}.{resource}"
                    yield Cause(
                        "ResourceQuotaNeedsFigure", f"{counted}, so every container must state it. {step}."
                    )


def _usage(pod: Json) -> Counter[str]:
    staying: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in containers_of(pod).values():
        own = Counter({f"requests.{key}": _thousandths(each.raw) for key, each in container.requests.items()})
        for name in _HOST_RESOURCES:
            own[name] = own[f"requests.{name}"]
            own[f"limits.{name}"] = _thousandths(dig(container.raw, "resources", "limits", name))
        peak |= staying + own
        if container.role is not Role.INIT:
            staying += own
    return peak + Counter({"pods": 1000, "count/pods": 1000})


def _scopes_of(pod: Json) -> dict[str, str]:
    usage, priority_class = _usage(pod), dig(pod, "spec", "priorityClassName")
    scopes = {
        "Terminating" if dig(pod, "spec", "activeDeadlineSeconds") else "NotTerminating": "",
        "NotBestEffort" if usage["cpu"] or usage["memory"] else "BestEffort": "",
    }
    return scopes | ({"PriorityClass": str(priority_class)} if priority_class else {})


def _thousandths(quantity: object) -> int:
    return int((parse_quantity(quantity or "0") or Fraction()) * 1000)


def _spelt(thousandths: int) -> str:
    amount, rest = divmod(thousandths, 1000)
    if rest:
        return f"{thousandths}m"
    if amount and not amount % MIB:
        return f"{amount // MIB}Mi" if amount // MIB % 1024 else f"{amount // MIB // 1024}Gi"
    return str(amount)
