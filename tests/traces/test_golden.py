"""The golden traces agree with the spec and the reference, and their labels are accurate."""

import json
from functools import partial
from io import StringIO

import jsonschema
import pytest

from breaker_conformance import FEATURES, InProcess, assert_conforms, golden_traces
from breaker_conformance.adapters.reference import REFERENCE, run
from breaker_conformance.model import files
from breaker_conformance.model.checked_trace import CheckedTrace
from breaker_conformance.model.determinacy import is_determinate
from breaker_conformance.model.trace import (
    FORMAT,
    Begin,
    Call,
    get_format_version,
    get_required_features,
)
from breaker_reference import Breaker
from breaker_spec import RULES, rules
from breaker_spec.table import DECIDING_ROWS

TRACES = golden_traces()
PATHS = files.expand_paths([files.GOLDEN])
VALIDATORS = {
    version: jsonschema.Draft202012Validator(
        json.loads((files.GOLDEN / f"schema/trace-{version}.schema.json").read_text())
    )
    for version in range(1, FORMAT + 1)
}
BOUNDARIES = {rule for name, rule in RULES.items() if name.startswith("exact-")}
# A trace must list each of these rules that applies, since its answers need not reveal them.
SPECIAL_CASES = {
    *({*RULES.values()} - {rule for row in DECIDING_ROWS for rule in row.rules}),
    *BOUNDARIES,
    rules.MARGIN_CAPPED,
    rules.BACKOFF_CAPPED,
    rules.BACKOFF_STARTS_OVER,
}


def create_recording_breaker(**arguments):
    """A breaker that records takes no shortcut: every event goes through its core's `step`."""
    return Breaker(**arguments, record=StringIO())


WITHOUT_SHORTCUTS = InProcess(partial(run, build=create_recording_breaker), FEATURES)


def test_spec_and_reference_agree_with_every_trace(evidence):
    for trace in TRACES:
        assert CheckedTrace.from_trace(trace).contradiction is None, trace.name
        assert_conforms(REFERENCE, trace)
        assert_conforms(WITHOUT_SHORTCUTS, trace)
    assert {name for trace in TRACES for name in trace.rules} == set(RULES)
    evidence(
        f"1. Golden traces: spec and reference agree with all {len(TRACES)},"
        f" which show all {len(RULES)} rules."
    )


@pytest.mark.parametrize("trace", TRACES, ids=str)
def test_a_trace_is_determinate_and_correctly_labelled(trace):
    case, contradiction = CheckedTrace.from_trace(trace)
    assert contradiction is None
    assert is_determinate(case.config, case.steps)
    assert trace.about
    assert trace.rules
    fired, listed = case.get_fired_rules(), {RULES[name] for name in trace.rules}
    assert fired & SPECIAL_CASES <= listed <= fired | {rules.RETRY_AFTER}
    assert trace.features == get_required_features(trace.config, trace.steps)
    assert rules.OVERDUE_REPLACED not in fired or "probe_timeout" in trace.features
    assert trace.format == get_format_version(trace.features)
    calls = [step for step in trace.steps if isinstance(step, Call | Begin)]
    assert all(call.expect.admitted is not None for call in calls)
    if not trace.name.startswith("lesson"):
        assert bool(fired & BOUNDARIES) == trace.name.endswith("-boundary")


def test_each_file_has_the_name_of_its_trace_and_matches_the_schema():
    for validator in VALIDATORS.values():
        validator.check_schema(validator.schema)
    for path in PATHS:
        document = json.loads(path.read_text())
        VALIDATORS[document["format"]].validate(document)
        assert document["name"] == path.stem


@pytest.mark.parametrize(
    "change",
    [
        {"format": 2},
        {"colour": "red"},
        {"config": {"threshold": 1, "cooldown": 1, "margin": 1}},
        {"steps": [{"at": 1, "op": "reset"}]},
        {"config": {"threshold": 0, "cooldown": 1}},
        {"steps": [{"at": 1, "op": "wait"}]},
        {"steps": [{"at": 1, "op": "begin"}]},
        {"steps": [{"at": 1, "op": "call", "outcome": "ok", "expect": {"found": "ajar"}}]},
    ],
)
def test_the_schema_rejects_a_malformed_trace(change):
    document = json.loads((files.GOLDEN / "threshold-opens.json").read_text())
    assert VALIDATORS[1].is_valid(document)
    assert not VALIDATORS[1].is_valid(document | change)
