"""The traces, recordings and adapters of release 1.0.0 still work with the checker."""

import json
import shutil
from pathlib import Path

import pytest

from breaker_conformance import load

FIXTURES = Path(__file__).parent / "fixtures/kit-1.0.0"
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")


def test_exported_traces_keep_their_meaning(cli):
    written = json.loads((FIXTURES / "exported.json").read_text())
    steps = sum(len(trace["steps"]) for trace in written)
    assert [trace.name for trace in load(FIXTURES / "exported.json")] == [
        t["name"] for t in written
    ]
    result = cli("check", FIXTURES / "exported.json")
    assert (result.code, f"{len(written)} traces, {steps} steps" in result.out) == (0, True)


def test_a_recording_is_audited_to_its_end(cli):
    result = cli("audit", FIXTURES / "recording.jsonl")
    assert (result.code, "60 steps" in result.out) == (0, True)


@needs_node
def test_a_known_deviations_file_and_an_adapter_of_protocol_1_still_work(cli, tmp_path):
    shutil.copy(FIXTURES / "adapter.mjs", tmp_path)
    breaker = (FIXTURES / "example-breaker.mjs").read_text()
    strict_breaker = breaker.replace("(left > 0)", '(left >= 0 && this.state === "open")')
    (tmp_path / "example-breaker.mjs").write_text(strict_breaker)
    assert cli("check", "--", "node", FIXTURES / "adapter.mjs").code == 0
    late_adapter = ("--", "node", tmp_path / "adapter.mjs")
    assert cli("check", FIXTURES / "exported.json", *late_adapter).code == 1
    assert cli("check", "--known", FIXTURES / "known.toml", *late_adapter).code == 0
