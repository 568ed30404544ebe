"""The JSON Schema of each trace format."""

from typing import Any

import msgspec

from breaker_spec import SETTINGS, WINDOW_SETTINGS

from .trace import Trace, get_setting_version

type Schema = dict[str, Any]


def build_schema(version: int) -> Schema:
    """Accepts a trace of format `version` or older, or an array of such traces.

    JSON Schema cannot compare two values, so only the loader checks the order of the steps and
    the bounds that one setting puts on another.
    """
    definitions = msgspec.json.schema(Trace)["$defs"]
    trace = definitions["Trace"]
    del trace["properties"]["steps"]["items"]["discriminator"]  # OpenAPI's, not JSON Schema's
    trace["properties"]["format"] = {"enum": list(range(1, version + 1))}
    trace["allOf"] = [_restrict_format(older) for older in range(1, version + 1)]
    definitions["Config"]["allOf"] = _build_setting_dependencies()
    for name in ("Call", "End"):
        definitions[name]["if"] = _match_integer("wait")
        definitions[name]["then"] = {"properties": {"outcome": {"const": "fail"}}}
    reference = {"$ref": "#/$defs/Trace"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "anyOf": [reference, {"type": "array", "items": reference}],
        "$defs": definitions,
    }


def _match_integer(key: str, **bounds: int) -> Schema:
    """Matches an object in which `key` is given. A null counts as absent."""
    return {"type": "object", "required": [key], "properties": {key: {"type": "integer", **bounds}}}


def _restrict_format(version: int) -> Schema:
    newer = {name: {"type": "null"} for name in SETTINGS if get_setting_version(name) > version}
    limits: Schema = {"config": {"type": "object", "properties": newer}}
    if version == 1:
        step = {"op": {"not": {"const": "reset"}}, "wait": {"type": "null"}}
        limits["steps"] = {"type": "array", "items": {"type": "object", "properties": step}}
    return {"if": {"properties": {"format": {"const": version}}}, "then": {"properties": limits}}


def _build_setting_dependencies() -> list[Schema]:
    dependencies: list[Schema] = [
        {"if": _match_integer(name), "then": {"anyOf": list(map(_match_integer, setting.needs))}}
        for name, setting in SETTINGS.items()
        if setting.needs
    ]
    conflicts = [
        [_match_integer("margin", minimum=1), _match_integer(name)] for name in WINDOW_SETTINGS
    ]
    conflicts.append(
        [_match_integer("slow_call_duration"), _match_integer("evaluate_on_success", maximum=0)]
    )
    return dependencies + [{"not": {"allOf": pair}} for pair in conflicts]
