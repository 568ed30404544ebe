"""Findings that one can act on: they recur, they are readable, and they have the right severity."""

import json
import re
from functools import cache
from random import Random
from xml.etree import ElementTree

import pytest

from breaker_conformance import InProcess, golden_traces
from breaker_conformance.model.case import build_case, replay_trace
from breaker_conformance.model.oracle import ALL_KEYS
from breaker_conformance.model.trace import Begin, Call, Config, End
from breaker_conformance.reports.html_report import format_html
from breaker_conformance.reports.json_report import format_json
from breaker_conformance.reports.junit import format_junit
from breaker_conformance.reports.terminal import format_report
from breaker_conformance.run.checker import check_adapter
from breaker_spec import rules
from tests.conformance.support import (
    BOUNDARY_FAULT,
    CORE_FEATURES,
    build_adapter,
    shorten_search,  # noqa: F401
    write_adapter,
)
from tests.faults import after, build_breaker, fault, unless
from tests.plain_breaker import run

SKIPS_WRONGLY = "major: calls that should go through are skipped"


@cache
def get_golden_cases():
    return [replay_trace(trace)[0] for trace in golden_traces()]


def check_golden_cases(*faults, features=CORE_FEATURES):
    return check_adapter(
        build_adapter(*faults, features=features, settings=None), get_golden_cases()
    )


def check_steps(planted, settings, steps, features=()):
    case = build_case("given", Config(**settings), steps)
    case.compared_keys = [ALL_KEYS] * len(steps)
    return check_adapter(build_adapter(planted, features=features, settings=settings), [case])


@pytest.mark.parametrize(
    ("name", "effect"),
    [
        ("slot leaks", "critical: after this, it did not recover within"),
        ("lost probe blocks", "critical: after this, it did not recover within"),
        ("skip restarts the cooldown", "critical: after this, it did not recover within"),
        ("probe ignores kill", "critical: calls are admitted while the kill switch is on"),
        ("success does not reset", SKIPS_WRONGLY),
        ("two successes to close", SKIPS_WRONGLY),
        ("backs off", SKIPS_WRONGLY),
        ("cooldown doubled", SKIPS_WRONGLY),
        ("trips late", "major: calls that should be skipped reach a failing service"),
        (BOUNDARY_FAULT, "minor: calls are admitted one tick late"),
        ("cooldown one short", "minor: calls are admitted one tick early"),
        ("time since for time left", "minor: callers get a wrong retry_after"),
    ],
)
def test_severity_follows_from_the_effect_on_callers(name, effect):
    [finding] = check_golden_cases(name).findings
    assert str(finding.effect).startswith(effect)
    assert not finding.effect.likely_cause


def test_a_wrong_state_is_rated_at_settings_where_it_matters():
    """It shrinks to a threshold of 1, where closed and half-open differ only in name."""
    [finding] = check_golden_cases("cancelled probe closes", features=["found", "abandon"]).findings
    assert (finding.failure.case.config.threshold, finding.effect.severity) == (1, "major")


@pytest.mark.parametrize("outcomes", [("ok",), ("fail",), ("ok", "fail")])
def test_ignoring_a_timed_out_probe_is_major(outcomes):
    planted = fault(
        "", end_probe=unless(lambda b, call, how: how in outcomes and not b.is_live(call))
    )
    report = check_golden_cases(planted, features=["found", "overlap", "probe_timeout"])
    assert {finding.effect.severity for finding in report.findings} == {"major"}


def test_a_wrong_state_is_major_if_any_of_its_traces_admits_wrongly():
    """The breaker reports closed at its first probe, and skips only the 50th call after that."""

    def is_fiftieth_call(b):
        b.set(memo=b.memo and b.memo + 1)
        return b.memo == 51

    planted = fault(
        "",
        admit=after(lambda b: b.state == "half_open" and b.set(state="closed", memo=1, slots=[])),
        is_killed=is_fiftieth_call,
    )
    settings = {"threshold": 1, "cooldown": 5}
    for call_count, severity in ((1, "minor"), (60, "major")):
        steps = [Call(0, "fail"), *[Call(6, "ok")] * call_count]
        [finding] = check_steps(planted, settings, steps, ["found"]).findings
        assert finding.effect.severity == severity


def test_every_report_has_the_most_severe_finding_first():
    report = check_golden_cases(BOUNDARY_FAULT, "slot leaks")
    findings = json.loads(format_json(report))["findings"]
    assert [finding["severity"] for finding in findings] == ["critical", "minor"]
    failures = ElementTree.fromstring(format_junit(report)).findall(".//failure")
    assert (failures[0].get("type"), failures[-1].get("type")) == ("critical", "minor")
    for text in (format_report(report), format_html(report)):
        assert text.index("did not recover") < text.index("one tick late")


def test_runs_of_equal_steps_are_folded():
    steps = [*[Call(0, "fail")] * 51, Call(7, "fail"), Call(8, "ok")]
    report = check_steps("failed probe keeps old cooldown", {"threshold": 51, "cooldown": 6}, steps)
    text = format_report(report)
    assert re.search(
        r"\n +1-50 +0 +50 x fail +admitted +failure-counts\n +51 .*threshold-opens", text
    )
    assert re.search(r"\n  > +52 .*probe-failure-reopens", text)
    assert "50 x fail" in format_html(report)


def test_a_long_trace_shows_every_marked_step():
    planted = fault("", recover=after(lambda b: b.set(memo=b.memo + 1, count=b.memo // 20)))
    cycles = [
        Call(10 * number + offset, outcome)
        for number in range(22)
        for offset, outcome in ((0, "fail"), (1, "fail"), (7, "ok"))
    ]
    report = check_steps(planted, {"threshold": 2, "cooldown": 5}, cycles)
    assert len(re.findall(r"\n  > .*probe-success-closes", format_report(report))) >= 20


@pytest.mark.parametrize("settings", [None, {"threshold": 2, "cooldown": 100}])
def test_rounding_is_named_for_a_correct_breaker_on_float_seconds(settings):
    planted = fault(
        "", is_cooldown_active=lambda b: b.now / 1000 - b.opened_at / 1000 < b.cooldown / 1000
    )
    report = check_adapter(build_adapter(planted, settings=settings))
    assert report.deviations
    assert all("Rounding is the likely cause" in f.effect.likely_cause for f in report.deviations)
    assert "Rounding is the likely cause" in format_report(report)


def test_slow_probes_that_are_ignored_are_not_blamed_on_the_exact_duration():
    settings = {"threshold": 1, "cooldown": 5, "window": 4, "min_calls": 4}
    settings |= {"probes": 3, "slow_call_duration": 10, "slow_call_percent": 50}
    steps = [Call(0, "fail")] * 4
    for number in (1, 2, 3):
        steps += [Begin(10 * number, number), End(10 * number + 10, number, "ok")]
    case = build_case("given", Config(**settings), [*steps, Call(40, "ok")])
    case.compared_keys = [ALL_KEYS] * len(case.steps)
    without_slow_calls = {key: settings[key] for key in settings if not key.startswith("slow")}
    adapter = InProcess(
        lambda _, steps: run(without_slow_calls, steps), ["overlap"], "it", settings
    )
    assert rules.EXACT_SLOW in case.get_fired_rules()
    [finding] = check_adapter(adapter, [case]).findings
    assert rules.EXACT_SLOW not in finding.failure.case.get_fired_rules()


def assert_no_rule_is_blamed(report):
    assert (report.exit_code, report.findings) == (2, [])
    assert re.search(r"returned `.+` and then `.+` at step \d", format_report(report))


@pytest.mark.parametrize("seed", range(3))
def test_random_answers_blame_no_rule(seed):
    random = Random(seed)

    def flip_some_answers(config, steps):
        return [
            each | {"admitted": not each["admitted"]}
            if each and not random.randrange(300)
            else each
            for each in run(config, steps)
        ]

    assert_no_rule_is_blamed(check_adapter(InProcess(flip_some_answers, CORE_FEATURES)))


@pytest.mark.parametrize("field", ["count", "killed", "state"])
def test_state_that_leaks_in_this_process_blames_no_rule(field):
    breakers = [build_breaker()({})]

    def build_from_previous(config):
        breakers.append(breaker := build_breaker()(config))
        setattr(breaker, field, getattr(breakers[-2], field))
        return breaker

    adapter = InProcess(
        lambda config, steps: run(config, steps, build_from_previous), CORE_FEATURES
    )
    assert_no_rule_is_blamed(check_adapter(adapter))


def test_state_that_leaks_is_detected_by_a_restart(cli, tmp_path):
    leak = 'Plain.trip = lambda b, trip=Plain.trip: (trip(b), setattr(Plain, "state", "open"))'
    code, out, _ = cli("check", *write_adapter(tmp_path, leak, features=["found"]))
    assert (code, "FAILED" in out) == (2, False)
    assert "Replayed in a fresh process" in out
    assert "state leaks from one breaker to the next" in out
