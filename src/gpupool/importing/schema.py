"""The chart's own schemas, so that nothing is written which Helm or the API server would refuse."""

import json
import re
from functools import cache
from typing import Any

import yaml

from gpupool import assets

Schema = dict[str, Any]
_KINDS = {
    "object": (dict, "a mapping"),
    "array": (list, "a list"),
    "boolean": (bool, "true or false"),
    "integer": (int, "a whole number"),
    "string": (str, "text. Put it in quotes"),
}
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")


class MisfitError(Exception):
    """Says what the value must be, and never what it is."""


@cache
def _chart_schema() -> Schema:
    chart = assets.chart_dir()
    schema: Schema = json.loads((chart / "values.schema.json").read_bytes())
    schema["properties"]["pool"] = yaml.safe_load((chart / "files/pool-schema.yaml").read_bytes())
    return schema


def schema_of(target: str) -> Schema:
    """`target` is a chart value, such as pool.driver.version."""
    schema = _chart_schema()
    for key in target.split("."):
        schema = _resolved(schema["properties"][key])
    return schema


def child_schema(schema: Schema, key: str | int) -> Schema | None:
    """None for a key that has no place."""
    if isinstance(key, int):
        return _resolved(schema.get("items", {}))
    child = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
    return _resolved(child) if isinstance(child, dict) else None


def _resolved(schema: Schema) -> Schema:
    name = schema.get("$ref", "").rpartition("/")[2]
    return dict(_chart_schema()["definitions"][name]) if name else schema


def fitted(value: Any, schema: Schema) -> Any:
    """Checks the value, but not its children. Quotes that change no meaning are added or dropped."""
    if "anyOf" in schema:
        return _fitted_to_any(value, schema["anyOf"])
    kind = schema["type"] if isinstance(schema.get("type"), str) else None
    if schema.get("x-kubernetes-int-or-string"):
        value = str(value) if isinstance(value, float) else value
        kind = "integer" if _WHOLE_NUMBER.fullmatch(str(value)) else "string"
    value = _converted(value, kind)
    if kind in _KINDS:
        expected, description = _KINDS[kind]
        if not isinstance(value, expected) or (kind == "integer" and isinstance(value, bool)):
            raise MisfitError(f"must be {description}")
    if value not in (allowed := schema.get("enum", [schema.get("const", value)])):
        raise MisfitError(f"must be one of {', '.join(str(each) for each in allowed if each != '')}")
    if isinstance(value, str):
        _check_text(value, schema)
    elif isinstance(value, int):
        _check_range(value, schema)
    elif isinstance(value, dict) and (missing := set(schema.get("required", ())) - value.keys()):
        raise MisfitError(f"must have {min(missing)}")
    return value


def _fitted_to_any(value: Any, schemas: list[Schema]) -> Any:
    problems = []
    for schema in schemas:
        try:
            return fitted(value, schema)
        except MisfitError as error:
            problems.append(str(error))
    raise MisfitError(", or ".join(problems))


def _converted(value: Any, kind: str | None) -> Any:
    # Rancher saves every answer as text. A float is not made text: 535.10 would lose its last digit.
    if kind == "boolean" and isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower(), value)
    if kind == "integer" and isinstance(value, str) and _WHOLE_NUMBER.fullmatch(value):
        return int(value)
    return str(value) if kind == "string" and type(value) is int else value


def _check_text(text: str, schema: Schema) -> None:
    if len(text) > schema.get("maxLength", len(text)):
        raise MisfitError(f"must have at most {schema['maxLength']} characters")
    # Python's `$` also matches before a last newline, and the API server's does not.
    if "pattern" in schema and not re.search(re.sub(r"\$$", r"\\Z", schema["pattern"]), text):
        raise MisfitError(f"must match {schema['pattern']}")


def _check_range(number: int, schema: Schema) -> None:
    if number < schema.get("minimum", number):
        raise MisfitError(f"must be at least {schema['minimum']}")
    if number > schema.get("maximum", number):
        raise MisfitError(f"must be at most {schema['maximum']}")
