"""A breaker that is checked at its own settings, given or inferred."""

import json
from ctypes import c_int32, c_uint32
from functools import cache
from unittest import SkipTest

import pytest

from breaker_conformance import FEATURES, InProcess, assert_conforms, golden_traces
from breaker_conformance.adapters.runner import Runner
from breaker_conformance.baseline.entries import Baseline
from breaker_conformance.generate.search import Search
from breaker_conformance.model.case import build_case
from breaker_conformance.model.determinacy import is_determinate
from breaker_conformance.model.trace import Call, Config
from breaker_conformance.reports.terminal import format_report
from breaker_conformance.run.checker import check_adapter
from breaker_conformance.run.pinning import pin_adapter
from breaker_conformance.run.triage import Triage
from breaker_spec import OPTION_OF
from tests.conformance.support import (
    BOUNDARY_FAULT,
    build_adapter,
    list_broken_rules,
    shorten_search,  # noqa: F401
    write_adapter,
)
from tests.faults import FAULTS, after, fault
from tests.plain_breaker import run

SIMPLE = {"threshold": 5, "cooldown": 60_000}
LARGE = {"threshold": 1, "cooldown": 60_000, "window": 100, "min_calls": 10, "failure_percent": 50}
LARGE |= {"probes": 10, "probes_at_once": 4, "probe_failure_percent": 50}
LARGE |= {"backoff_percent": 150, "max_cooldown": 3_600_000}
TIME_WINDOW = {"threshold": 3, "cooldown": 50, "window_duration": 100, "bucket_duration": 10}
STEP_FEATURES = ("found", "retry_after", "kill_switch", "overlap", "abandon", "wait", "reset")
CONSTANT_SETUP = f"run = lambda config, steps, run=run: run({SIMPLE}, steps)"


def build_constant_adapter(settings):
    """It ignores the config that it is sent."""
    return InProcess(lambda config, steps: run(settings, steps), ["found"])


def test_it_gets_only_its_settings_and_is_told_what_they_omit():
    adapter = build_adapter(features=["overlap"], settings=SIMPLE, accepts=lambda c, _: c == SIMPLE)
    report = check_adapter(adapter)
    text = format_report(report)
    assert (report.exit_code, report.count_results("unsupported")) == (0, 0)
    assert "Complete suite: 2 calls in flight; up to" in text
    assert text.count("cooldown 60000") == 1
    assert "(options that it does not use): margin, window, probes, backoff, wait, reset," in text
    assert "not reached" not in text


def test_the_last_line_gives_the_most_common_error():
    def raise_error(config, steps):
        raise RuntimeError("no clock")

    last_line = format_report(check_adapter(InProcess(raise_error, (), "it", SIMPLE))).split("\n")[
        -1
    ]
    assert last_line.startswith("The check of it is inconclusive: RuntimeError('no clock')")


def test_a_wrong_retry_after_is_one_finding():
    adapter = build_adapter("time since for time left", features=["retry_after"], settings=SIMPLE)
    report = check_adapter(adapter)
    assert (list_broken_rules(report), report.problems) == (["retry-after-is-time-left"], [])


@pytest.mark.slow
def test_large_settings_need_no_feature_and_reach_every_rule_that_they_can():
    report = check_adapter(build_adapter(features=["overlap", "abandon"], settings=LARGE))
    assert report.exit_code == 0
    left = {r.name for r in report.unchecked if OPTION_OF.get(r) in ("window", "probes", "backoff")}
    # The first needs a probe timeout, and the second a round without a percentage.
    assert left == {"overdue-probe-makes-room", "first-failure-ends-round"}
    assert "Complete suite: none (too many states" in format_report(report)


@cache
def generate_cases(config, features):
    return list(Search(0, features, set()).generate_at(config))


def attribute_first_failure(name, settings, features=STEP_FEATURES):
    config = Config(**settings)
    runner = Runner(build_adapter(name, features=features), settings=[config])
    failure = next(filter(None, map(runner.find_failure, generate_cases(config, features))))
    return Triage(runner).attribute_failures([failure])[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("window one longer", "window of 64 bits", "percent must be exceeded"),
        *("probe percent must be exceeded", "one probe more at once", "backoff rounds up"),
        *("cooldown one short", "stale success closes"),
    ],
)
def test_a_fault_is_found_and_shrunk_within_large_settings(name):
    finding = attribute_first_failure(name, LARGE)
    assert finding.rule.name in FAULTS[name].rules
    assert finding.failure.case.config.to_dict() == LARGE


@pytest.mark.parametrize(
    ("features", "integer_type"),
    [((), c_int32), pytest.param(("found", "retry_after"), c_uint32, marks=pytest.mark.slow)],
)
def test_a_backoff_that_overflows_is_blamed_on_the_backoff(features, integer_type):
    planted = fault(
        "",
        start_backoff=after(lambda b: b.set(memo=0)),
        grow_backoff=lambda b: b.set(memo=b.memo + 1) or integer_type(b.cooldown << b.memo).value,
    )
    settings = {"threshold": 2, "cooldown": 1000, "backoff_percent": 200, "max_cooldown": 60_000}
    report = check_adapter(build_adapter(planted, features=features, settings=settings))
    assert list_broken_rules(report) == ["backoff-is-capped"]


def test_a_late_start_is_not_mistaken_for_failures_at_different_ticks():
    finding = attribute_first_failure("deadline has 32 bits", SIMPLE, ("found",))
    assert finding.rule.name == "cooldown-skips"


@pytest.mark.parametrize(
    ("planted", "rule"),
    [
        (fault("", is_expired=lambda b, age: age >= 120), "old-results-expire"),
        (fault("", is_expired=lambda b, age: age >= 70), "recent-results-stay"),
    ],
)
def test_a_failing_check_of_a_time_window_sends_only_determinate_traces(planted, rule):
    adapter = build_adapter(planted, settings=TIME_WINDOW)
    requests, run_requests = [], adapter.run

    def record_requests(batch):
        requests.extend(each for each in batch if hasattr(each, "expected"))  # not those of infer
        return run_requests(batch)

    adapter.run = record_requests
    assert list_broken_rules(check_adapter(adapter)) == [rule]
    assert all(is_determinate(each.config, each.steps) for each in requests)


def test_a_given_trace_that_is_not_determinate_is_not_sent():
    steps = [Call(9, "fail"), Call(9, "fail"), Call(100, "fail"), Call(100, "ok")]
    trace = build_case("ambiguous", Config(**TIME_WINDOW), steps).to_trace()
    with pytest.raises(SkipTest, match="depend on how buckets are aligned"):
        assert_conforms(build_adapter(settings=TIME_WINDOW), trace)


def test_assert_conforms_takes_settings():
    with pytest.raises(AssertionError, match="breaks 1 rule: exact-cooldown-is-enough"):
        assert_conforms(build_adapter(BOUNDARY_FAULT, settings=None), settings=SIMPLE)
    lesson = next(trace for trace in golden_traces() if trace.name == "lesson")
    with pytest.raises(SkipTest, match="other settings"):
        assert_conforms(build_adapter(settings=None), lesson, settings=[SIMPLE])
    assert_conforms(build_constant_adapter(SIMPLE | {"probes": 2}), settings="auto")
    with pytest.raises(ValueError, match='settings must be "auto"'):
        assert_conforms(build_adapter(), settings="threshold=5")


@pytest.mark.parametrize(
    "change",
    [{"threshold": 6}, {"threshold": 4}, {"cooldown": 30_000}, {"cooldown": 90_000}, {"window": 9}],
    ids=str,
)
def test_wrong_settings_get_a_suggestion_and_are_not_pinned(change):
    adapter, given = build_constant_adapter(SIMPLE | change), [Config(**SIMPLE)]
    report = check_adapter(adapter, settings=given)
    option = ",".join(f"{name}={value}" for name, value in (SIMPLE | change).items())
    assert (report.exit_code, f"check with --settings {option}\n" in format_report(report)) == (
        1,
        True,
    )
    if "window" not in change:  # few traces show that one, so it may be pinned as a deviation
        report, baseline = pin_adapter(adapter, Baseline(), settings=given)
        assert (report.exit_code, baseline) == (1, None)


def test_an_adapter_that_ignores_its_config_gets_a_suggestion_without_settings():
    assert check_adapter(build_constant_adapter(SIMPLE)).suggestion.inferred == Config(**SIMPLE)
    assert check_adapter(build_adapter("trips late", settings=None)).suggestion is None


@pytest.mark.parametrize("name", [BOUNDARY_FAULT, "failed probe keeps old cooldown"])
def test_a_deviation_at_the_right_settings_gets_no_suggestion(name):
    report = check_adapter(build_adapter(name))
    assert (report.exit_code, report.suggestion) == (1, None)


def test_settings_come_from_the_handshake_the_command_line_or_inference(cli, tmp_path):
    declaring = write_adapter(tmp_path, CONSTANT_SETUP, settings=[SIMPLE])
    expected = cli("check", *declaring)
    assert expected.code == 0
    other = cli("check", "--settings", "threshold=4,cooldown=1", *declaring)
    assert other.code == 2
    assert "does not take threshold 4, cooldown 1: it declares threshold 5" in other.err

    adapter = write_adapter(tmp_path, CONSTANT_SETUP)
    assert cli("check", "--settings", "threshold=5,cooldown=60000", *adapter) == expected
    code, out, _ = cli("check", "--settings", "auto", *adapter)
    assert (code, "Inferred --settings threshold=5,cooldown=60000\n" in out) == (0, True)
    assert cli("pin", tmp_path / "known.toml", "--settings", "auto", *adapter).code == 0
    assert "[{threshold = 5, cooldown = 60000}]" in (tmp_path / "known.toml").read_text()
    assert cli("check", "--settings", "auto", "--settings", "auto", *adapter).code == 2


def test_export_takes_settings(cli, tmp_path):
    options = ["--settings", "threshold=2,cooldown=60000,probes=2", "--features", "none"]
    assert cli("export", tmp_path, *options).code == 0
    for name in ("complete", "search"):
        traces = json.loads((tmp_path / f"{name}.json").read_text())
        assert {tuple(trace["config"].values()) for trace in traces} == {(2, 60_000, 2)}
    assert cli("check", tmp_path / "complete.json").code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"threshold": 1, "cooldown": 1},
        {"threshold": 1, "cooldown": 2**44},
        {"threshold": 3, "cooldown": 30, "margin": 100, "probe_timeout": 60},
        {"threshold": 30, "cooldown": 5, "probes": 18, "probe_failure_percent": 50},
        {"threshold": 10, "cooldown": 5, "window": 1000, "min_calls": 1000},
        TIME_WINDOW | {"min_calls": 200, "failure_percent": 100, "slow_call_duration": 7},
    ],
    ids=str,
)
def test_a_correct_breaker_passes_at_unusual_settings(settings):
    assert_conforms(build_adapter(features=FEATURES, settings=settings))


def test_a_probe_that_ends_very_late_is_tried_at_its_settings():
    settings = SIMPLE | {"probe_timeout": 30_000}
    adapter = build_adapter("very late failure is dropped", features=["overlap"], settings=settings)
    assert check_adapter(adapter).exit_code == 1
