"""Why a pod waits, and the smallest changes with which it would run."""

from http import HTTPStatus

import msgspec

from gpupool.advice.results import Advice
from gpupool.kube.contexts import NAME
from gpupool.portal.answers.questions import Name, Question, Sources
from gpupool.portal.refusals import RefusedError

PATIENCE_S = 4


class OnePod(Question, frozen=True, kw_only=True):
    namespace: Name
    name: Name


class Why(msgspec.Struct, frozen=True, kw_only=True):
    """`advice` is as `gpupool why -o json` has it, and was worked out `age_s` ago."""

    advice: Advice
    age_s: float


async def why(sources: Sources, pod: OnePod) -> Why:
    """What blocks a pod, and the smallest changes with which it would fit."""
    if not (NAME.fullmatch(pod.namespace) and NAME.fullmatch(pod.name)):
        raise RefusedError(HTTPStatus.NOT_FOUND, f"There is no pod {pod.namespace}/{pod.name}.")
    advice, age_s = await sources.advising.advice(pod.namespace, pod.name, PATIENCE_S)
    return Why(advice=advice, age_s=round(age_s, 1))
