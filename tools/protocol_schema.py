"""The JSON Schema of the adapter protocol, built from the types that the checker decodes."""

from typing import Any

import msgspec

from breaker_conformance.adapters.protocol import PROTOCOL_VERSION, Handshake, Reply
from breaker_conformance.model.schema import build_schema
from breaker_conformance.model.trace import FEATURES, FORMAT

STEP_TYPES = ("Call", "Begin", "End", "Kill", "Reset")


def get_reference(name: str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{name}"}


def build_protocol_schema() -> dict[str, Any]:
    trace_schema = build_schema(FORMAT)
    _, definitions = msgspec.json.schema_components([Handshake, Reply])
    definitions |= {name: trace_schema["$defs"][name] for name in ("Config", *STEP_TYPES)}
    for name in STEP_TYPES:
        del definitions[name]["properties"]["expect"]
    handshake = definitions["Handshake"]["properties"]
    handshake["protocol"] = {"const": PROTOCOL_VERSION}
    handshake["features"] = {"type": ["array", "null"], "items": {"enum": list(FEATURES)}}
    handshake["settings"] = {
        "type": ["array", "null"],
        "items": get_reference("Config"),
        "minItems": 1,
    }
    definitions["Reply"]["anyOf"] = [
        {"required": [key], "properties": {key: {"not": {"type": "null"}}}}
        for key in ("results", "unsupported", "error", "race")
    ]
    definitions["Request"] = {
        "title": "Request",
        "description": "Steps for a new breaker. Only an adapter with `races` is sent `race`.",
        "type": "object",
        "properties": {
            "config": get_reference("Config"),
            "steps": {"type": "array", "items": {"anyOf": list(map(get_reference, STEP_TYPES))}},
            "race": {"type": "array", "items": {"type": "integer"}, "minItems": 1, "maxItems": 2},
        },
        "required": ["config", "steps"],
        "additionalProperties": False,
    }
    return {
        "$schema": trace_schema["$schema"],
        "title": f"One line of adapter protocol {PROTOCOL_VERSION}",
        "anyOf": [get_reference(name) for name in ("Handshake", "Request", "Reply")],
        "$defs": definitions,
    }
