"""The schemas agree with the loader, stored traces open, and the runner recipe finds faults."""

import json
from itertools import combinations
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from breaker_conformance import load
from breaker_conformance.model import files
from breaker_conformance.model.case import replay_trace
from breaker_conformance.model.trace import FORMAT, MalformedError
from breaker_spec import SETTINGS
from tests.faults import FAULTS, build_breaker
from tests.plain_breaker import Plain, run

EXPORTED = Path(__file__).parents[1] / "fixtures/2.0.0/exported-traces.json"
VALIDATORS = {
    version: Draft202012Validator(
        json.loads((files.GOLDEN / f"schema/trace-{version}.schema.json").read_text())
    )
    for version in range(1, FORMAT + 1)
}
# Every pair of these satisfies the bounds that one setting puts on another.
VALUES = dict.fromkeys(SETTINGS, 1) | {"backoff_percent": 100, "evaluate_on_success": 0}
OPTIONAL = [name for name, setting in SETTINGS.items() if setting.feature]
CALL = {"at": 0, "op": "call", "outcome": "fail"}


def is_loadable(document):
    try:
        files.parse_trace(document, "name")
    except MalformedError:
        return False
    return True


def generate_documents():
    configs = [{name: VALUES[name] for name in pair} for pair in combinations(OPTIONAL, 2)]
    configs += [{name: value} for name in OPTIONAL for value in (None, 0, 1, 2**53)]
    configs += [{"window": 1, "margin": 0}, {"window": None, "min_calls": 1}]
    slow = {"window": 1, "slow_call_duration": 1}
    configs += [slow | {"evaluate_on_success": flag} for flag in (0, 1, 2)]
    for config in configs:
        yield {"config": {"threshold": 1, "cooldown": 1} | config, "steps": []}
    waits = [
        CALL | {"wait": wait, "outcome": each} for wait in (None, 1) for each in ("ok", "fail")
    ]
    for step in (*waits, {"at": 0, "op": "reset"}, {"at": 0, "op": "begin"}):
        yield {"config": {"threshold": 1, "cooldown": 1}, "steps": [step]}


@pytest.mark.parametrize("version", VALIDATORS)
def test_the_schema_accepts_what_the_loader_accepts(version):
    for document in generate_documents():
        document["format"] = version
        assert VALIDATORS[version].is_valid(document) == is_loadable(document), document


def test_the_schema_accepts_an_export_with_several_formats(cli, tmp_path):
    assert cli("export", tmp_path, "--features", "time_window,wait").code == 0
    traces = json.loads((tmp_path / "golden.json").read_text())
    assert {trace["format"] for trace in traces} == {1, 2, 3}
    assert VALIDATORS[3].is_valid(traces)
    assert not VALIDATORS[2].is_valid(traces)


def test_traces_exported_by_release_2_0_0_open_whole():
    documents = json.loads(EXPORTED.read_text())
    traces = load(EXPORTED)
    assert [json.loads(files.format_trace(trace)) for trace in traces] == documents
    assert all(replay_trace(trace)[1] is None for trace in traces)


def follow_recipe(trace, breaker_class):
    """Steps 2 to 5 of the runner in traces/README.md."""
    results = run(trace["config"], trace["steps"], breaker_class)
    for step, result in zip(trace["steps"], results, strict=True):
        expect = step.get("expect", {})
        if trace.get("strict") and "expect" in step:
            expect = {"retry_after": None} | expect
        if any(result.get(key) != value for key, value in expect.items()):
            return False
    return True


def test_the_runner_recipe_fails_a_wrong_retry_after(cli, tmp_path):
    cli("export", tmp_path, "--features", "overlap,kill_switch")
    traces = json.loads((tmp_path / "golden.json").read_text())
    assert all(follow_recipe(trace, Plain) for trace in traces)
    for name in ("retry_after while probing", "retry_after while killed"):
        assert not all(follow_recipe(trace, build_breaker(FAULTS[name])) for trace in traces)
