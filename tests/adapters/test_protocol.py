"""The protocol's JSON Schema agrees with the checker, and `max_tick` is respected."""

import json
import re
from pathlib import Path

import msgspec
import pytest
from jsonschema import Draft202012Validator

from breaker_conformance import InProcess, golden_traces
from breaker_conformance.adapters import protocol
from breaker_conformance.adapters.protocol import ProtocolError, Request
from breaker_conformance.adapters.runner import Runner
from breaker_conformance.model.trace import Call, Config, Step

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "conformance/schemas/protocol-1.schema.json").read_text())
REQUEST = Request("test", Config(1, 4), [Call(0, "ok")])


def is_valid(message, message_type):
    schema = {"$defs": SCHEMA["$defs"], "$ref": f"#/$defs/{message_type}"}
    return Draft202012Validator(schema).is_valid(message)


def is_decoded(decode, message, *arguments):
    try:
        decode(json.dumps(message).encode(), *arguments)
    except ProtocolError:
        return False
    return True


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, True),
        ({"name": None, "features": None, "settings": None, "max_tick": None, "other": 1}, True),
        ({"features": ["overlap"], "max_tick": 2**63 - 1}, True),
        ({"settings": [{"threshold": 5, "cooldown": 60, "probes": 3}]}, True),
        ({"protocol": 2}, False),
        ({"features": ["magic"]}, False),
        ({"settings": []}, False),
        ({"settings": [{"threshold": 0, "cooldown": 60}]}, False),
        ({"max_tick": 0}, False),
        ({"max_tick": "1"}, False),
    ],
)
def test_the_schema_and_the_decoder_agree_on_a_handshake(fields, expected):
    handshake = {"protocol": 1} | fields
    assert is_valid(handshake, "Handshake") == expected
    assert is_decoded(protocol.decode_handshake, handshake) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            {"results": [{"admitted": False, "found": "open", "retry_after": None}], "note": "x"},
            True,
        ),
        ({"unsupported": "why"}, True),
        ({"error": "why", "results": None}, True),
        ({}, False),
        ({"results": None}, False),
        ({"results": [{"admitted": 1}]}, False),
    ],
)
def test_the_schema_and_the_decoder_agree_on_a_reply(reply, expected):
    assert is_valid(reply, "Reply") == expected
    assert is_decoded(protocol.decode_reply, reply, REQUEST) == expected


def test_requests_match_the_schema_only_without_expected_answers():
    for trace in golden_traces()[::4]:
        steps = [msgspec.structs.replace(step, expect=None) for step in trace.steps]
        request = json.loads(protocol.encode_request(Request("", trace.config, steps)))
        assert is_valid(request, "Request")
        assert not is_valid(request | {"steps": msgspec.to_builtins(trace.steps)}, "Request")


def test_the_documented_messages_match_the_schema():
    Draft202012Validator.check_schema(SCHEMA)
    lines = re.findall(r"(?m)^[←→] (.*)", (ROOT / "docs/adapters.md").read_text(encoding="utf-8"))
    assert len(lines) >= 3
    for line in lines:
        Draft202012Validator(SCHEMA).validate(json.loads(line))


def test_an_exchange_of_release_2_0_0_is_unchanged():
    lines = (ROOT / "tests/fixtures/2.0.0/protocol.jsonl").read_bytes().splitlines(keepends=True)
    handshake, stored_request, reply = map(json.loads, lines)
    steps = msgspec.convert(stored_request["steps"], list[Step])
    request = Request("", Config(**stored_request["config"]), steps)
    assert json.loads(msgspec.json.encode(protocol.decode_handshake(lines[0]))) == handshake
    assert protocol.encode_request(request) == lines[1]
    assert json.loads(msgspec.json.encode(protocol.decode_reply(lines[2], request))) == reply


@pytest.mark.parametrize(
    ("cooldown", "step", "is_sent"),
    [
        (10, Call(90, "ok"), True),
        (10, Call(91, "ok"), False),
        (101, Call(0, "ok"), False),
        (10, Call(50, "fail", wait=50), True),
        (10, Call(50, "fail", wait=51), False),
    ],
)
def test_no_time_or_deadline_beyond_max_tick_is_sent(cooldown, step, is_sent):
    adapter = InProcess(lambda config, steps: [{"admitted": True}], ["wait"], max_tick=100)
    reply = Runner(adapter).send_steps(Config(1, cooldown), [step])
    assert (reply.results is not None) == is_sent
    assert is_sent or "max_tick=100" in reply.unsupported
