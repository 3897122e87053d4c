"""The admission protocol, around the pure rules in `gpupool.admission`."""

import base64
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

import jsonpatch
import msgspec
from aiohttp import web

from gpupool.admission import AdmissionSettings, Decision, admit_pod, admit_workload, hide_cards, readmit_pod
from gpupool.controller import messages
from gpupool.listeners import bounds
from gpupool.listeners.cpu_budget import within_cpu

# The same thread places pods. This is about a thousand ordinary reviews.
REVIEW_CPU_S = 1
TOO_COMPLEX = (
    f"TooComplex: gpupool cannot read this within {REVIEW_CPU_S} s of CPU time. "
    "Give it fewer containers, variables, resources or annotations."
)


class _AdmissionRequest(msgspec.Struct, rename="camel"):
    uid: str
    object: dict[str, Any]
    old_object: dict[str, Any] | None = None


class _Review(msgspec.Struct):
    request: _AdmissionRequest


Judge = Callable[[_AdmissionRequest], dict[str, Any]]


def judges(settings: AdmissionSettings) -> dict[str, Judge]:
    """By path."""

    def pod(request: _AdmissionRequest) -> dict[str, Any]:
        if request.old_object is None:
            decision = admit_pod(request.object, settings)
        else:
            decision = readmit_pod(request.object, request.old_object)
        return _verdict(decision) | _warnings(decision) | _patch(request, decision)

    def hide(request: _AdmissionRequest) -> dict[str, Any]:
        decision = hide_cards(request.object)
        return _verdict(decision) | _patch(request, decision)

    def rewrite_template(request: _AdmissionRequest) -> dict[str, Any]:
        decision = admit_workload(request.object, settings, request.old_object)
        return _verdict(decision) | _patch(request, decision)

    def check_template(request: _AdmissionRequest) -> dict[str, Any]:
        decision = admit_workload(request.object, settings, request.old_object)
        return _verdict(decision) | _warnings(decision)

    return {
        "/pods": pod,
        "/pods/hide-cards": hide,
        "/templates/rewrite": rewrite_template,
        "/templates/check": check_template,
    }


def webhook_app(settings: AdmissionSettings) -> web.Application:
    async def handle(judge: Judge, request: web.Request) -> web.Response:
        return review(judge, await request.read())

    app = web.Application(client_max_size=bounds.WEBHOOK.body_bytes)
    app.add_routes(web.post(path, partial(handle, judge)) for path, judge in judges(settings).items())
    return app


def review(judge: Judge, body: bytes) -> web.Response:
    request = messages.decode(body, _Review).request
    try:
        response = within_cpu(REVIEW_CPU_S, lambda: judge(request))
    except (TimeoutError, RecursionError):
        response = _refusal(TOO_COMPLEX)
    return messages.reply(
        {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": request.uid, **response},
        }
    )


def _verdict(decision: Decision) -> dict[str, Any]:
    return {"allowed": True} if decision.ok else _refusal("\n".join(each.message for each in decision.errors))


def _refusal(message: str) -> dict[str, Any]:
    return {"allowed": False, "status": {"code": HTTPStatus.BAD_REQUEST, "message": message}}


def _warnings(decision: Decision) -> dict[str, Any]:
    return {"warnings": [problem.message for problem in (*decision.warnings, *decision.notices)]}


def _patch(request: _AdmissionRequest, decision: Decision) -> dict[str, Any]:
    operations = jsonpatch.make_patch(request.object, decision.mutated).patch if decision.ok else None
    if not operations:
        return {}
    return {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(operations)).decode()}
