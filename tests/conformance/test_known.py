"""Waivers by name, and the known-deviations files of earlier releases."""

import shutil

import pytest

from breaker_conformance import assert_conforms
from breaker_conformance.baseline.file import parse_waivers, read_baseline, write_baseline
from breaker_conformance.generate.search import Search
from breaker_conformance.model import files
from breaker_conformance.reports.terminal import format_report
from breaker_conformance.run import triage
from breaker_conformance.run.checker import check_adapter
from breaker_conformance.run.pinning import pin_adapter
from breaker_spec import rules
from tests.conformance.support import (
    BOUNDARY_FAULT,
    CORE_FEATURES,
    OWN_SETTINGS,
    ROOT,
    build_adapter,
    list_broken_rules,
    shorten_search,  # noqa: F401
)
from tests.faults import FAULTS, fault

WAIVERS = {"exact-cooldown-is-enough": "our clock compares with >"}
FORMAT_1 = ROOT / "tests/fixtures/kit-1.0.0/known.toml"
FORMAT_2 = ROOT / "tests/fixtures/2.0.0/known.toml"


def check_with_waivers(*faults, waivers=WAIVERS, **options):
    report = check_adapter(build_adapter(*faults, **options), baseline=parse_waivers(waivers))
    return report.exit_code, format_report(report)


def test_a_waived_deviation_passes_and_the_report_gives_the_limits():
    code, text = check_with_waivers(BOUNDARY_FAULT, settings=None)
    assert code == 0
    assert "Known: exact-cooldown-is-enough, minor: " in text
    assert "later traces exclude a broken rule: exact-cooldown-is-enough" in text
    assert "a second way of breaking their rules" in text
    assert "apart from 1 known deviation" in text


def test_another_fault_is_still_found():
    code, text = check_with_waivers(BOUNDARY_FAULT, "gives up after ten probes")
    assert (code, "breaks 1 rule: probe-failure-reopens" in text) == (1, True)


@pytest.mark.parametrize(
    "name",
    ["stale success closes", pytest.param("generation is a byte", marks=pytest.mark.slow)],
)
def test_a_waiver_hides_no_other_rule_when_the_shrinking_budget_is_spent(name, monkeypatch):
    """Nearly every trace fires the waived rule, so it is a candidate for every failure."""
    monkeypatch.setattr(triage, "RECHECK_BUDGET", 0)
    adapter = build_adapter("count decays", name, features=CORE_FEATURES, settings=None)
    report = check_adapter(adapter, baseline=parse_waivers({"threshold-opens": "on purpose"}))
    assert set() < set(list_broken_rules(report)) <= FAULTS[name].rules


def test_an_unused_waiver_fails():
    code, text = check_with_waivers()
    assert code == 1
    assert "exact-cooldown-is-enough is listed as a deviation, but none was seen" in text


@pytest.mark.parametrize(
    ("planted", "rule", "features"),
    [
        ("slot leaks", "abandoned-probe-frees-slot", ["abandon"]),
        ("probe ignores kill", "killed-skips", ["kill_switch"]),
        (fault("", get_deadline=lambda b: b.opened_at + 150 * 60), "cooldown-over-probes", []),
    ],
)
def test_a_waiver_by_name_does_not_excuse_a_critical_finding(planted, rule, features):
    code, text = check_with_waivers(planted, waivers={rule: "on purpose"}, features=features)
    assert (code, f"FAILED {rule} is critical: " in text) == (1, True)


def test_a_waiver_works_for_a_single_trace_in_pytest():
    [trace] = files.load(files.GOLDEN / "cooldown-boundary.json")
    adapter = build_adapter(BOUNDARY_FAULT, settings=None)
    assert_conforms(adapter, trace, known=WAIVERS)
    with pytest.raises(AssertionError, match="FAILED exact-cooldown-is-enough"):
        assert_conforms(adapter, trace)


def test_a_deviation_that_only_other_seeds_reach_is_not_reported_as_fixed():
    def get_cooldowns(seed):
        return {
            case.config.cooldown
            for case in Search(seed, (), set()).generate_free()
            if rules.EXACT_COOLDOWN in case.get_fired_rules()
        }

    rare = max(get_cooldowns(5) - get_cooldowns(0))
    late = fault("", is_cooldown_active=lambda b: b.now < b.get_deadline() + (b.cooldown == rare))
    adapter = build_adapter(late, settings=None)
    assert [check_adapter(adapter, seed=seed).exit_code for seed in (0, 5)] == [0, 1]
    assert check_adapter(adapter, baseline=parse_waivers(WAIVERS)).exit_code == 0


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = '\n# why\nExact-Cooldown-Is-Enough = "our clock compares with >"\n\n'
    (path := tmp_path / "known.toml").write_text(text, "utf-8-sig", newline="\r\n")
    assert read_baseline(path) == parse_waivers(WAIVERS)


def build_format_2_adapter(*faults):
    return build_adapter(*faults, features=["found", "abandon"], settings=None)


def test_a_file_of_release_2_0_0_opens_whole_and_applies_its_settings():
    baseline = read_baseline(FORMAT_2)
    assert [
        (entry.rule.name, entry.reason, entry.effect.severity, entry.trace.answers)
        for entry in baseline.entries
    ] == [
        ("abandoned-probe-frees-slot", "On purpose.", "critical", {4: "skipped half_open"}),
        ("exact-cooldown-is-enough", "On purpose.", "minor", {3: "skipped open"}),
    ]
    report = check_adapter(build_format_2_adapter(BOUNDARY_FAULT, "slot leaks"), baseline=baseline)
    assert (report.exit_code, [each.to_dict() for each in report.settings]) == (0, [OWN_SETTINGS])
    fixed = check_adapter(build_format_2_adapter(BOUNDARY_FAULT), baseline=baseline)
    assert [rule.name for rule in fixed.fixed_rules] == ["abandoned-probe-frees-slot"]


@pytest.mark.parametrize("fixture", [FORMAT_1, FORMAT_2], ids=["format 1", "format 2"])
def test_pinning_upgrades_a_file_with_its_reasons_and_comments(tmp_path, fixture):
    path = tmp_path / "known.toml"
    shutil.copy(fixture, path)
    path.write_text("# top\n" + path.read_text().replace('."\n', '."  # inline\n'))
    old = read_baseline(path)
    faults = (BOUNDARY_FAULT, "slot leaks")[: len(old.entries)]
    adapter = build_adapter(*faults, features=["found", "abandon"])
    write_baseline(path, pin_adapter(adapter, old)[1])
    new = read_baseline(path)
    assert {each[:2] for each in new.entries} == {each[:2] for each in old.entries}
    assert new.traces
    assert (path.read_text().count("# top"), path.read_text().count("# inline")) == (1, len(faults))


@pytest.mark.parametrize(
    ("fixture", "old", "new", "cause"),
    [
        (FORMAT_1, "-is-enough", "", "names no rule; the nearest is exact-cooldown-is-enough"),
        (FORMAT_1, '= "Our', '= " " # "', "`exact-cooldown-is-enough` needs a reason"),
        (FORMAT_1, " =", ":", "line 1"),
        (FORMAT_2, "format = 2", "", "add the line format = 2"),
        (FORMAT_2, "times = 3", "times = 99999999999", "`times` must be 1 or more"),
        (FORMAT_2, '"fail"', '"burn"', "[abandoned-probe-frees-slot]: step 1: outcome"),
        (FORMAT_2, "seed =", "# seed =", "[answers]: missing key `seed`"),
    ],
)
def test_a_malformed_file_is_refused(cli, tmp_path, fixture, old, new, cause):
    (path := tmp_path / "known.toml").write_text(fixture.read_text().replace(old, new))
    code, _, err = cli("check", "--known", path)
    assert (code, err.startswith(f"breaker-spec: {path}: ")) == (2, True)
    assert cause in err
