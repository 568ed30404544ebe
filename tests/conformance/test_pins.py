"""Pinned deviations: a breaker passes while it deviates in exactly the pinned ways."""

import re
import tomllib
from functools import cache
from random import Random
from unittest import SkipTest

import pytest
from msgspec.structs import replace

from breaker_conformance import Driver, IgnoredError, assert_conforms, golden_traces
from breaker_conformance.adapters.runner import Runner
from breaker_conformance.baseline.entries import NO_REASON, Baseline
from breaker_conformance.baseline.file import read_baseline, write_baseline
from breaker_conformance.baseline.notation import decode_trace, encode_trace
from breaker_conformance.findings.report import Report
from breaker_conformance.generate.search import Search
from breaker_conformance.model.case import build_case
from breaker_conformance.model.trace import Begin, Call, Config, End, Kill, Reset
from breaker_conformance.reports.terminal import format_report
from breaker_conformance.run.checker import check_adapter
from breaker_conformance.run.known import KnownDeviations
from breaker_conformance.run.pinning import pin_adapter
from tests.conformance.support import (
    BOUNDARY_FAULT,
    CORE_FEATURES,
    OWN_SETTINGS,
    ROOT,
    build_adapter,
    shorten_search,  # noqa: F401
    write_adapter,
)
from tests.driver.my_app import CircuitBreaker, CircuitOpen
from tests.faults import FAULTS, GOLDEN_FAULTS, SEARCH_FAULTS, alter_setting, fault

# No settings describe this breaker, and nearly every trace meets the deviation.
LATE_FAULT = "cooldown from first failure"
BACKOFF_SETTINGS = OWN_SETTINGS | {"backoff_percent": 200, "max_cooldown": 6000}


def pin(adapter):
    report, baseline = pin_adapter(adapter, Baseline(), reason="on purpose")
    assert baseline, format_report(report)
    return baseline


@cache
def get_baseline(name):
    baseline = pin(build_adapter(name))
    assert {entry.rule.name for entry in baseline.entries} == FAULTS[name].rules
    return baseline


@pytest.fixture
def path(tmp_path):
    write_baseline(path := tmp_path / "known.toml", get_baseline(BOUNDARY_FAULT))
    return path


def test_a_pass_takes_a_few_lines_and_uses_the_files_settings(path):
    adapter = build_adapter(BOUNDARY_FAULT, settings=None)
    report = check_adapter(adapter, baseline=read_baseline(path), seed=12345)
    known, note, unchecked, summary = format_report(report).splitlines()
    assert note.startswith("The file's seed 0 and --deeper 0 were used.")
    assert (report.exit_code, report.seed) == (0, 0)
    assert known == "Known deviations: exact-cooldown-is-enough (minor)"
    assert unchecked.startswith("Not checked: killed-skips")
    assert re.search(r"apart from 1 known deviation \(9 of \d+ rules checked", summary)


@pytest.mark.parametrize("name", [LATE_FAULT, BOUNDARY_FAULT])
def test_other_generated_traces_do_not_void_the_file(name):
    baseline = get_baseline(name)
    other_traces = baseline._replace(conditions=baseline.conditions._replace(seed=7, deeper=1))
    assert check_adapter(build_adapter(name), baseline=other_traces).exit_code == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (LATE_FAULT, "cooldown one short"),
        (LATE_FAULT, "failed probe keeps old cooldown"),
        (LATE_FAULT, "count decays"),
        (LATE_FAULT, "trips late"),
        (BOUNDARY_FAULT, fault("", is_cooldown_active=lambda b: b.now <= b.get_deadline() + 1)),
        (BOUNDARY_FAULT, "skip restarts the cooldown"),
    ],
    ids=lambda each: each if isinstance(each, str) else "two ticks late",
)
def test_a_second_fault_in_or_behind_a_deviation_fails(first, second):
    assert check_adapter(build_adapter(first, second), baseline=get_baseline(first)).exit_code == 1


@pytest.mark.slow
@pytest.mark.parametrize("first", [LATE_FAULT, "stale success closes"])
def test_a_pinned_deviation_hides_no_planted_fault(first):
    """A fault counts if it fails the check alone, and does not replace the first one."""
    options = {"features": CORE_FEATURES, "settings": OWN_SETTINGS | {"probe_timeout": 20}}
    baseline = pin(build_adapter(first, **options))
    missed = [
        name
        for name in list(GOLDEN_FAULTS | SEARCH_FAULTS)[::10]
        if FAULTS[name].overrides.keys().isdisjoint(FAULTS[first].overrides)
        and not check_adapter(build_adapter(first, name, **options), baseline=baseline).exit_code
        and check_adapter(build_adapter(name, **options)).exit_code
    ]
    assert missed == []


def test_a_change_shows_a_trace_with_its_old_and_new_answer():
    def build_backoff_adapter(cap):
        planted = (LATE_FAULT, fault("", __init__=alter_setting("max_cooldown", lambda _: cap)))
        return build_adapter(*planted, settings=BACKOFF_SETTINGS)

    report = check_adapter(build_backoff_adapter(5000), baseline=pin(build_backoff_adapter(6000)))
    text = format_report(report)
    assert report.exit_code == 1
    assert re.search(r"max_cooldown 6000: .*fail.*\n +Step \d+, call \w+ at tick \d+:", text)
    assert re.search(r"old answer: skipped\n +new answer: admitted\n", text)


@pytest.mark.parametrize(
    ("faults", "feature"),
    [
        pytest.param(
            ("stale success closes", "stale failures trip again"), "overlap", marks=pytest.mark.slow
        ),
        (("kill resets count", "kill pauses cooldown"), "kill_switch"),
    ],
)
def test_two_ways_of_breaking_one_rule_are_two_entries(faults, feature):
    separate = [pin(build_adapter(name, features=[feature])) for name in faults]
    adapter = build_adapter(*faults, features=[feature])
    entries = pin(adapter).entries
    assert len({entry.rule for entry in entries}) == 1
    assert {each.entries[0].difference for each in separate} <= {e.difference for e in entries}
    assert [check_adapter(adapter, baseline=each).exit_code for each in separate] == [1, 1]


def test_a_fixed_deviation_fails_and_pinning_again_drops_it():
    baseline = get_baseline(BOUNDARY_FAULT)
    report = check_adapter(build_adapter(), baseline=baseline)
    assert report.exit_code == 1
    assert "its trace now passes. Pin again." in format_report(report)
    assert not pin_adapter(build_adapter(), baseline)[1].entries


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"features": ["abandon"]}, "with the features none, but the adapter declares abandon"),
        ({"settings": {"threshold": 4, "cooldown": 60}}, "at threshold 3, cooldown 60, but"),
    ],
)
def test_other_features_or_settings_are_inconclusive(options, cause):
    adapter = build_adapter(BOUNDARY_FAULT, **options)
    report = check_adapter(adapter, baseline=get_baseline(BOUNDARY_FAULT))
    assert (report.exit_code, cause in format_report(report)) == (2, True)


def test_refusing_a_pinned_trace_is_no_pass():
    baseline = get_baseline(BOUNDARY_FAULT)
    length = max(len(trace.steps) for trace in baseline.traces)
    adapter = build_adapter(BOUNDARY_FAULT, accepts=lambda config, steps: len(steps) != length)
    assert check_adapter(adapter, baseline=baseline).exit_code == 2


def test_an_error_beside_the_pinned_answers_is_no_pass():
    baseline, adapter = get_baseline(BOUNDARY_FAULT), build_adapter(BOUNDARY_FAULT)
    run_requests = adapter.run

    def add_errors(requests):
        return [
            replace(reply, error="crashed") if request.name == "pinned-1" else reply
            for request, reply in zip(requests, run_requests(requests), strict=True)
        ]

    adapter.run = add_errors
    assert check_adapter(adapter, baseline=baseline).exit_code == 2


def test_a_file_of_release_3_0_0_still_describes_its_breaker():
    """The file stores the notes of `Driver`, so this fails if one of them is reworded."""

    class Harness:
        def __init__(self, config, clock):
            self.breaker = CircuitBreaker(
                config["threshold"], config["cooldown"] + 1, clock, IgnoredError
            )
            self.breaker.record_cancel = lambda: None

        def call(self, function):
            with self.breaker.guard():
                function()

    driver = Driver(Harness, skipped=CircuitOpen, overlap=False)
    baseline = read_baseline(ROOT / "tests/fixtures/3.0.0/known.toml")
    report = Report("it", driver.features, None)
    known = KnownDeviations(baseline, Runner(driver), report)
    known.replay_traces()
    known.report_changes()
    assert (report.problems, report.count_results("waived")) == ([], len(baseline.traces))


def test_random_answers_are_not_pinned():
    random = Random(0)
    jitter = fault("", get_deadline=lambda b: b.opened_at + 60 + random.randrange(30))
    report, baseline = pin_adapter(build_adapter(jitter), Baseline())
    assert (report.exit_code != 0, baseline) == (True, None)


def test_a_critical_deviation_passes_only_with_a_reason():
    adapter = build_adapter("slot leaks", features=["abandon"])
    baseline = pin(adapter)
    assert check_adapter(adapter, baseline=baseline).exit_code == 0
    entries = [entry._replace(reason=NO_REASON) for entry in baseline.entries]
    report = check_adapter(adapter, baseline=baseline._replace(entries=entries))
    assert "fails: a critical deviation has no reason" in format_report(report)


def test_pinning_again_keeps_reasons_and_comments_and_changes_nothing_else(path):
    text = path.read_text().replace('"on purpose"', '"Ours is >."  # agreed with operations')
    path.write_text(text := text.replace("format =", "# reviewed\nformat ="))
    write_baseline(path, pin_adapter(build_adapter(BOUNDARY_FAULT), read_baseline(path))[1])
    assert path.read_text() == text


def test_a_file_saved_on_windows_reads_the_same(path):
    expected = read_baseline(path)
    path.write_text(f"\n{path.read_text()}\n\n", "utf-8-sig", newline="\r\n")
    assert read_baseline(path) == expected


def test_the_notation_of_a_trace():
    text = (
        "begin; begin; 2 x (+5 fail wait 0, ok -> skipped open 3); end #1 ok; end abandon; 2 x kill"
    )
    trace = decode_trace(Config(1, 1), f"{text}; resume; reset")
    assert trace.steps == [
        *(Begin(0, 1), Begin(0, 2), Call(5, "fail", 0), Call(5, "ok")),
        *(Call(10, "fail", 0), Call(10, "ok"), End(10, 1, "ok"), End(10, 2, "abandon")),
        *(Kill(10, True), Kill(10, True), Kill(10, False), Reset(10)),
    ]
    assert trace.answers == {3: "skipped open 3", 5: "skipped open 3"}
    assert encode_trace(trace) == f"2 x begin; {text.removeprefix('begin; begin; ')}; resume; reset"


def test_every_generated_trace_survives_the_notation():
    config = Config(2, 5, 7)
    for case in Search(0, (*CORE_FEATURES, "wait", "reset"), set()).generate_at(config):
        text = encode_trace(decode_trace(config, "ok")._replace(steps=case.steps))
        decoded = build_case(case.name, config, decode_trace(config, text).steps)
        assert (decoded.expected, decoded.rules) == (case.expected, case.rules)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 3", "format = 4", "format 4 is not 1 to 3; upgrade breaker-spec"),
        ("format = 3", 'format = "3"', "format must be an integer without quotes"),
        ("format = 3", "", "add the line format = 3"),
        ("format = 3", 'format = 3\nkilled-skips = "x"', "unknown key `killed-skips`"),
        ('"on purpose"', '""', "deviation 1: `exact-cooldown-is-enough` needs a reason"),
        ('steps = "3 x', 'steps = "999999999 x', "deviation 1: `999999999 x fail` makes no steps"),
        ('  "3 x fail', '  "3 x burn', '"threshold=3,cooldown=60": trace 1: `burn` is not a step'),
        ('"threshold=3,', '"threshold=0,', "threshold must be at least 1"),
        ("[traces]", "", "unknown key"),
    ],
)
def test_a_malformed_file_is_refused(cli, path, old, new, cause):
    path.write_text(path.read_text().replace(old, new))
    code, _, err = cli("check", "--known", path)
    assert (code, err.startswith(f"breaker-spec: {path}: ")) == (2, True)
    assert cause in err


def test_a_missing_file_says_how_to_make_it(cli, tmp_path):
    assert "`breaker-spec pin` writes it" in cli("check", "--known", tmp_path / "known.toml").err


def test_pytest_pins_and_checks(tmp_path, monkeypatch):
    path = tmp_path / "known.toml"
    with monkeypatch.context() as patch, pytest.raises(SkipTest, match="pinned the deviations"):
        patch.setenv("BREAKER_SPEC_PIN", "1")
        assert_conforms(
            build_adapter(BOUNDARY_FAULT, settings=None), known=path, settings=OWN_SETTINGS
        )
    assert_conforms(build_adapter(BOUNDARY_FAULT, settings=None), known=path)
    with pytest.raises(AssertionError, match="FAILED success-resets-count"):
        assert_conforms(build_adapter(BOUNDARY_FAULT, "success does not reset"), known=path)


def test_the_commands_and_the_file_of_the_manual(cli, tmp_path):
    setup = "Plain.is_cooldown_active = lambda b: b.now <= b.get_deadline() + int(sys.argv[1])"
    path, command = tmp_path / "known.toml", write_adapter(tmp_path, setup)
    code, out, _ = cli("pin", path, "--reason", "Our clock compares with >.", *command, 0)
    assert (code, "NEWLY PINNED exact-cooldown-is-enough" in out) == (0, True)
    example = re.search(r"(?s)```toml\n(.*?)```", (ROOT / "docs/checking.md").read_text())[1]
    assert tomllib.loads(example).items() <= tomllib.loads(path.read_text()).items()
    assert [cli("check", "--known", path, *command, delay).code for delay in (0, 1)] == [0, 1]
    trace = next(trace for trace in golden_traces() if trace.name == "cooldown-boundary")
    assert_conforms(build_adapter(BOUNDARY_FAULT, settings=None), trace, known=path)
