"""The API's OpenAPI 3.1 spec, made from the types that it serves."""

from typing import Any

import msgspec

from gpupool import __version__
from gpupool.portal.access.cookies import SESSION
from gpupool.portal.api import ENDPOINTS, PREFIX, Endpoint
from gpupool.portal.refusals import Problem

SPEC_PATH = f"{PREFIX}/openapi.json"
REFUSALS = {
    "400": "A parameter is unknown or has a wrong value.",
    "401": "The token is missing or wrong.",
    "404": "There is no such thing.",
    "429": "Too many wrong tokens; see Retry-After.",
    "502": "Prometheus, or the API server, did not answer.",
    "503": "The controller is still reading its Secret or the cluster, or working it out; see Retry-After.",
}


def spec() -> dict[str, Any]:
    (problem, *answers), schemas = msgspec.json.schema_components(
        [Problem, *(endpoint.answer_type for endpoint in ENDPOINTS)],
        ref_template="#/components/schemas/{name}",
    )
    refusals = {status: _response(meaning, problem) for status, meaning in REFUSALS.items()}
    paths = {
        PREFIX + endpoint.path: {
            "get": {
                "operationId": endpoint.answer.__name__,
                "summary": endpoint.summary,
                "parameters": _parameters(endpoint),
                "responses": {"200": _response("The answer.", answer), **refusals},
            }
        }
        for endpoint, answer in zip(ENDPOINTS, answers, strict=True)
    }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "gpupool",
            "version": __version__,
            "description": "Who holds and who uses each GPU. Null is unknown. Fields may be added.",
        },
        "security": [{"token": []}, {"session": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "session": {"type": "apiKey", "in": "cookie", "name": SESSION.name},
            },
        },
    }


def _parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    (question,) = msgspec.json.schema(endpoint.question_type)["$defs"].values()
    return [
        {
            "name": name,
            "in": "path" if f"{{{name}}}" in endpoint.path else "query",
            "required": name in question["required"],
            "schema": schema,
        }
        for name, schema in question["properties"].items()
    ]


def _response(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
