"""Whatever a file holds or an adapter prints, the checker gives a result or a clear error."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from breaker_conformance import CannotJudge
from breaker_conformance.adapters.protocol import ProtocolError, decode_handshake, decode_reply
from breaker_conformance.audit import audit_recording
from breaker_conformance.baseline.file import read_baseline
from breaker_conformance.model import files
from breaker_conformance.model.checked_trace import CheckedTrace

PATH = files.GOLDEN / "kill-switch-keeps-probe.json"
CASE = CheckedTrace.from_trace(*files.load(PATH)).case
TRACE = json.loads(PATH.read_text())
HANDSHAKE = {"protocol": 1, "name": "x", "features": ["overlap"]}
REPLY = {"results": [step.get("expect", {}) for step in TRACE["steps"]]}

WORDS = st.sampled_from([*TRACE, "at", "op", "id", "on", "end", "kill", "ok", "\ud800", "\x1b"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=4,
)


@st.composite
def alter_json(draw, value):
    """Returns `value` with one part replaced."""
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 7)) == 7:
        return draw(VALUES)
    copy = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy[key] = draw(alter_json(value[key]))
    return copy


@st.composite
def splice_bytes(draw, data):
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=4)) + data[start + draw(st.integers(0, 9)) :]


def corrupt_json(value, dump=json.dumps):
    return alter_json(value).map(lambda v: dump(v).encode()) | splice_bytes(dump(value).encode())


def format_lines(value):
    return "\n".join(map(json.dumps, value if isinstance(value, list) else [value]))


HEADER = {key: value for key, value in TRACE.items() if key != "steps"}
READERS = {
    "trace": (
        corrupt_json(TRACE),
        lambda path: [CheckedTrace.from_trace(trace) for trace in files.load(path)],
    ),
    "recording": (corrupt_json([HEADER, *TRACE["steps"]], format_lines), audit_recording),
    "known": (splice_bytes(b'# why\nkilled-skips = "none"\n'), read_baseline),
}


@pytest.mark.parametrize("kind", READERS)
@given(data=st.data())
def test_a_corrupt_file_is_read_or_named(tmp_path_factory, kind, data):
    contents, read = READERS[kind]
    (path := tmp_path_factory.getbasetemp() / f"corrupt-{kind}").write_bytes(data.draw(contents))
    try:
        with files.report_file_errors(path):
            read(path)
    except CannotJudge as error:
        assert str(error).startswith(f"{path}: ")
        assert str(error).isprintable()


@given(corrupt_json(HANDSHAKE))
def test_a_corrupt_handshake_is_rejected_or_valid(line):
    with suppress(ProtocolError):
        assert decode_handshake(line).protocol == 1


@given(corrupt_json(REPLY))
def test_a_corrupt_reply_is_rejected_or_complete(line):
    with suppress(ProtocolError):
        reply = decode_reply(line, CASE)
        assert reply.results is None or len(reply.results) == len(CASE.steps)
