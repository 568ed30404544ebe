"""The tool that writes docs/libraries.md, tested with no library installed."""

import json
import re
import sys

import pytest

from tools import peers

DIRECTORY = peers.ROOT / peers.ADAPTERS


def read_pins():
    pins = dict(re.findall(r"(\S+)==(\S+)", (DIRECTORY / "requirements.txt").read_text()))
    pins |= json.loads((DIRECTORY / "package.json").read_text())["dependencies"]
    return pins | dict(re.findall(r"/([\w-]+) v(\S+)", (DIRECTORY / "go.mod").read_text()))


def build_command(last_tick):
    """An adapter that admits every call up to `last_tick`, and none after it."""
    script = f"""
import json, sys
print('{{"protocol": 1}}', flush=True)
for line in sys.stdin:
    steps = json.loads(line)["steps"]
    results = [{{"admitted": step["at"] <= {last_tick}}} for step in steps]
    print(json.dumps({{"results": results}}), flush=True)
"""
    return [sys.executable, "-c", script]


def test_the_tables_have_every_pinned_version_and_configuration():
    readme, page = ((peers.ROOT / path).read_text("utf-8") for path in (peers.README, peers.PAGE))
    pins = read_pins()
    for title in peers.LIBRARIES:
        assert f"[{title} {pins[title]}]" in readme, "run `make peers`"
    for title in peers.CONFIGURED:
        assert f"[{title}]" in page, "run `make peers`"


@pytest.mark.parametrize(("last_tick", "expected"), [(20, "20"), (14, "14, on other steps")])
def test_the_lesson_is_compared_step_by_step(last_tick, expected):
    assert peers.count_lesson_calls(build_command(last_tick)) == expected


def test_a_finding_appears_in_each_table():
    trace = peers.ROOT / "traces/threshold-opens.json"
    result = peers.check_peer("pybreaker", build_command(2**53), trace)
    result.report["unchecked"] = {"killed-skips": "needs kill_switch"}

    assert f"| 20 | {len(peers.BASE_RULES) - 2} | 1 | 1 |" in peers.format_summary([result], "")
    assert peers.format_rule_table([result]).endswith("|\n| `threshold-opens` | **differs** |")
    assert peers.format_configured_table([result]).endswith("| `threshold-opens` |")
    sample = peers.format_sample_finding(result, "threshold-opens")
    assert "got admitted" in sample
    assert "breaker-spec check" not in sample


def test_an_inconclusive_check_stops_the_run():
    with pytest.raises(SystemExit, match="pybreaker: check was inconclusive"):
        peers.check_peer("pybreaker", [sys.executable, "-c", ""])


@pytest.mark.parametrize(
    ("changes", "maximum", "errors"),
    [
        ({}, 55, []),
        ({}, 49, ["inferred failure_percent=45, expected 50"]),
        ({"cooldown": 61}, 55, ["inferred cooldown=61, expected 60"]),
        ({"probes": 2}, 55, ["inferred probes=2, expected 1"]),
    ],
)
def test_an_inferred_setting_must_be_equal_or_within_its_range(changes, maximum, errors):
    expected = {"threshold": 1, "cooldown": 60, "window": 10, "failure_percent": 50}
    inference = {
        "settings": expected | {"failure_percent": 45} | changes,
        "ranges": {"failure_percent": {"minimum": 41, "maximum": maximum}},
    }
    assert peers.find_inference_errors(expected, inference) == errors
