"""The shape that edits to a pod rely on. The API server sees to it; a file or another caller may not."""

from typing import Any

import msgspec

from gpupool.dialects import Code, Problem, Severity
from gpupool.dialects.pod_view import Json


class _Entry(msgspec.Struct):
    name: str = ""


class _Resources(msgspec.Struct):
    limits: dict[str, Any] | None = None
    requests: dict[str, Any] | None = None


class _Container(msgspec.Struct, rename="camel"):
    name: str
    resources: _Resources | None = None
    env: list[_Entry] | None = None
    volume_mounts: list[_Entry] | None = None


class _Spec(msgspec.Struct, rename="camel"):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    volumes: list[_Entry] | None = None


class _Metadata(msgspec.Struct):
    annotations: dict[str, str] | None = None


class _Pod(msgspec.Struct):
    spec: _Spec
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


def misshapen(pod: Json) -> Problem | None:
    try:
        msgspec.convert(pod, _Pod)
    except msgspec.ValidationError as error:
        return Problem(Severity.ERROR, Code.INVALID_FIELD, (), str(error))
    return None
