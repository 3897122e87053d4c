"""ResourceQuota keys that Kubernetes stores but never counts. HAMi's scheduler enforced some itself."""

from collections.abc import Collection, Iterator

from gpupool.dialects import Code, Problem, Severity, alibaba, hami, native, volcano
from gpupool.dialects.pod_view import Json, dig
from gpupool.model.names import SHARE_RESOURCE, WHOLE_CARD_RESOURCE

_SIZES_FOR_EACH_CARD = (
    native.MEMORY,
    native.COMPUTE,
    alibaba.COMPUTE,
    hami.MEMORY,
    hami.MEMORY_PERCENT,
    hami.COMPUTE,
    volcano.MEMORY,
    volcano.MEMORY_PERCENT,
    volcano.COMPUTE,
)


def quota_problems(manifest: Json, resources: Collection[str]) -> Iterator[Problem]:
    hard = dig(manifest, "spec", "hard")
    if manifest.get("kind") != "ResourceQuota" or not isinstance(hard, dict):
        return
    for key in hard:
        # An extended resource counts only under `requests.`, so its bare name is ignored too.
        if (resource := key.removeprefix("limits.")) in resources:
            enforced = f"requests.{resource}"
            fix = f"Remove it: {enforced} is enforced" if enforced in hard else f"Write {enforced}"
            detail = f"Kubernetes ignores this key, and so does gpupool. {fix}.{_caveat(resource)}"
            yield Problem(Severity.WARNING, Code.NO_EFFECT, ("spec", "hard", key), detail)


def _caveat(resource: str) -> str:
    if resource in _SIZES_FOR_EACH_CARD:
        return " That key sums the figures as containers write them, not multiplied by the card count."
    if resource == WHOLE_CARD_RESOURCE:
        return f" That key counts whole cards only; requests.{SHARE_RESOURCE} counts shares."
    return ""
