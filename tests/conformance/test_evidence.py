"""A pass needs evidence: whatever is waived or refused, the breaker must open and recover."""

import re

import pytest

from breaker_conformance import assert_conforms
from breaker_conformance.baseline.entries import Baseline
from breaker_conformance.baseline.file import parse_waivers
from breaker_conformance.reports.terminal import format_report
from breaker_conformance.run import checker
from breaker_conformance.run.checker import check_adapter
from breaker_conformance.run.pinning import pin_adapter
from breaker_spec import RULES
from tests.conformance.support import (
    build_adapter,
    list_broken_rules,
    shorten_search,  # noqa: F401
)
from tests.faults import FAULTS, after, fault, nothing, unless

SETTINGS = {"threshold": 3, "cooldown": 600}
ALL_WAIVED = parse_waivers(dict.fromkeys(RULES, "on purpose"))
NEVER_OPENS = fault("", trip=nothing)
NOT_OPEN = "did not open within 26 consecutive failures at one tick"
NOT_RECOVERED = "did not recover within 420,000 ticks and 132 successful calls"
NO_PROBE = "did not admit a probe within 70,000 ticks"
LIVENESS_FAULTS = [
    (NEVER_OPENS, NOT_OPEN),
    (fault("", is_killed=lambda b: True), "skipped its first call"),
    (fault("", get_deadline=lambda b: b.opened_at + 1), "admitted a call 6 ticks after it opened"),
    (fault("", reopen=lambda b: b.clear_round()), f"{NOT_OPEN} after the cooldown"),
    (fault("", is_cooldown_active=lambda b: True), NO_PROBE),
    (fault("", get_deadline=lambda b: b.opened_at + 1000 * b.cooldown), NO_PROBE),
    (fault("", recover=lambda b: b.clear_round()), NOT_RECOVERED),
    (fault("", recover=lambda b: b.reopen()), NOT_RECOVERED),
    (
        fault("", recover=after(lambda b: b.set(memo=1)), trip=unless(lambda b: b.memo)),
        f"{NOT_OPEN} after it recovered",
    ),
]


@pytest.mark.parametrize(("planted", "violation"), LIVENESS_FAULTS, ids=range(len(LIVENESS_FAULTS)))
def test_no_waiver_excuses_a_liveness_violation_and_the_report_gives_the_bound(planted, violation):
    report = check_adapter(build_adapter(planted, settings=SETTINGS), baseline=ALL_WAIVED)
    text = format_report(report)
    assert (report.exit_code, report.deviations) == (1, [])
    assert f"it {violation}. That cannot be waived." in text
    assert "never" not in text


@pytest.mark.slow
@pytest.mark.parametrize("planted", [each for each, _ in LIVENESS_FAULTS[3:]])
def test_a_liveness_violation_fails_at_free_settings_too(planted):
    adapter = build_adapter(planted, features=["found", "overlap"], settings=None)
    report = check_adapter(adapter, baseline=ALL_WAIVED)
    assert (report.exit_code, report.deviations) == (1, [])


def test_a_liveness_violation_cannot_be_pinned_or_pass_in_pytest():
    adapter = build_adapter(NEVER_OPENS, settings=SETTINGS)
    report, baseline = pin_adapter(adapter, Baseline())
    assert (report.exit_code, baseline) == (1, None)
    with pytest.raises(AssertionError, match="fails: it did not open"):
        assert_conforms(adapter, known={"threshold-opens": "on purpose"})


@pytest.mark.parametrize("threshold", [17, 3])
def test_constant_settings_must_be_named_unless_a_trace_happens_to_have_them(threshold):
    own = {"threshold": threshold, "cooldown": 4}
    report = check_adapter(build_adapter(settings=None, accepts=lambda config, _: config == own))
    assert "--settings threshold=" in format_report(report)
    assert report.exit_code == (2 if threshold == 17 else 0)
    assert threshold == 17 or report.count_results("passed") > 100


@pytest.mark.parametrize(
    ("accepts", "settings"),
    [
        (lambda config, steps: len(steps) < 6, SETTINGS),
        (lambda config, steps: all(step["outcome"] == "ok" for step in steps), SETTINGS),
        (None, {"threshold": 3, "cooldown": 0}),
        (None, {"threshold": 10**6, "cooldown": 60}),
        (lambda config, steps: config == SETTINGS, [SETTINGS, {"threshold": 1, "cooldown": 1}]),
        (None, [SETTINGS, {"threshold": 10**6, "cooldown": 60}]),
        (
            lambda config, steps: config == SETTINGS or len(steps) < 6,
            [SETTINGS, {"threshold": 9, "cooldown": 60}],
        ),
    ],
    ids=[
        *("short traces", "no failures", "no cooldown", "huge threshold", "one config of two"),
        *("huge threshold in one config", "short traces in one config"),
    ],
)
def test_a_correct_breaker_that_shows_too_little_is_inconclusive(accepts, settings):
    assert check_adapter(build_adapter(settings=settings, accepts=accepts)).exit_code == 2


@pytest.mark.parametrize("settings", [SETTINGS, None])
def test_a_feature_that_is_declared_and_then_refused_is_no_pass(settings):
    adapter = build_adapter(
        features=["kill_switch"],
        settings=settings,
        accepts=lambda config, steps: all(step["op"] == "call" for step in steps),
    )
    with pytest.raises(AssertionError, match="refused every trace of killed-skips") as caught:
        assert_conforms(adapter)
    assert "No guarantee, as traces were refused" in str(caught.value)


def has_long_cooldown(config, steps):
    return config["cooldown"] >= 1000


def test_traces_are_scaled_for_an_adapter_that_needs_long_cooldowns():
    report = check_adapter(build_adapter(settings=None, accepts=has_long_cooldown))
    counts, text = report.count_by_source(), format_report(report)
    assert report.exit_code == 0
    assert counts["golden"]["passed"] > 10
    assert counts["complete"]["passed"] > counts["complete"]["unsupported"] > 0
    assert re.findall("No guarantee, as traces were refused: (.*?);", text) == [
        "threshold 1, cooldown 0"
    ]


@pytest.mark.parametrize(
    ("name", "option"),
    [
        pytest.param("window of 32 bits", "window", marks=pytest.mark.slow),
        ("backoff survives recovery", "backoff"),
    ],
)
def test_a_fault_in_an_option_is_found_at_scaled_times(name, option):
    adapter = build_adapter(name, features=[option], settings=None, accepts=has_long_cooldown)
    assert set() < set(list_broken_rules(check_adapter(adapter))) <= FAULTS[name].rules


def test_a_rule_whose_traces_were_all_refused_is_named():
    adapter = build_adapter(
        features=["window"], settings=None, accepts=lambda config, _: "min_calls" not in config
    )
    line = "Not checked (the adapter refused every trace that reaches it): window-needs-min-calls"
    assert line in format_report(check_adapter(adapter))


@pytest.mark.parametrize("settings", [SETTINGS, None])
def test_no_time_beyond_max_tick_is_sent(settings):
    times = set()

    def record_times(config, steps):
        times.add(steps[-1]["at"] + config["cooldown"])
        return True

    adapter = build_adapter(settings=settings, accepts=record_times, max_tick=10**6)
    assert check_adapter(adapter).exit_code == 0
    assert 10**5 < max(times) <= 10**6


def test_a_race_fails_the_check_and_cannot_be_pinned(monkeypatch):
    adapter = build_adapter()
    assert "Not checked (needs Driver): races" in format_report(check_adapter(adapter))
    adapter.races = True
    monkeypatch.setattr(checker, "find_race", lambda *_: "Two probes were admitted.")
    assert "FAILED Two probes were admitted." in format_report(check_adapter(adapter))
    assert pin_adapter(adapter, Baseline())[1] is None
