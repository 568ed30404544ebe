"""`breaker-spec simulate`, as people type it."""

import json
import re
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from breaker_conformance.simulation.report import format_percent

ROOT = Path(__file__).parents[2]


@pytest.fixture
def simulate(cli, tmp_path):
    def run_command(flags):
        result = cli("simulate", *flags.split(), "--json", tmp_path / "out.json")
        assert (result.code, result.err) == (0, "")
        return json.loads((tmp_path / "out.json").read_text())

    return run_command


def test_the_margin_saves_the_good_calls_that_the_plain_rule_skips(simulate):
    plain, margin = simulate(
        "--rps 50 --error-percent 10 --duration 200 --outage none "
        "--settings Margin=0 --settings cooldown=0.25"
    )
    assert plain["good_calls"] == margin["good_calls"] == pytest.approx(9000, rel=0.05)
    assert plain["good_skipped_percent"] > 90
    assert margin["good_skipped_percent"] == margin["false_openings"] == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cooldown=10", {"cooldown": 10, "margin": 100}),
        ("margin=0,threshold=5", {"threshold": 5, "margin": 0}),
        ("window=40,failure_percent=50", {"window": 40, "failure_percent": 50, "min_calls": 40}),
        (
            "window_duration=0.5,failure_percent=50,evaluate_on_success=0",
            {"window_duration": 0.5, "bucket_duration": 0.05, "failure_percent": 50}
            | {"min_calls": 20, "evaluate_on_success": 0},
        ),
    ],
)
def test_omitted_settings_take_the_defaults_of_breaker(simulate, text, expected):
    [result] = simulate(f"--duration 5 --settings {text}")
    assert result["settings"] == {"threshold": 3, "cooldown": 30, "probe_timeout": 60} | expected


def test_only_slow_call_duration_opens_on_a_slow_outage(simulate):
    window = "--settings window_duration=10,failure_percent=50"
    without, with_limit = simulate(
        "--duration 200 --latency 1 --error-percent 0 --outage 50,100,slow --slow-latency 8 "
        f"{window} {window},slow_call_duration=8"
    )
    [outage] = without["outages"]
    assert (outage["slow"], outage["hangs"], outage["time_to_open"]) == (True, False, None)
    assert (without["slow"], without["failed"]) == (outage["calls"], 0)
    # All results must be slow. The last fast one ends about 1 s in, and stays for 9 to 10 s.
    assert 9 < with_limit["outages"][0]["time_to_open"] < 14
    assert with_limit["false_openings"] == 0


def test_the_default_outages_fit_a_short_run(simulate):
    outages = simulate("--duration 48")[0]["outages"]
    assert [(o["start"], o["length"], o["hangs"]) for o in outages] == [(12, 4, 0), (30, 4, 1)]


def test_a_service_that_only_fails_has_no_good_call_to_skip(simulate):
    assert simulate("--duration 9 --error-percent 100")[0]["good_skipped_percent"] == 0


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--rps 0", "--rps: must be from 0.0001"),
        ("--rps nan", "--rps: must be from"),
        ("--rps many", "--rps: invalid number"),
        ("--duration inf", "--duration: must be from"),
        ("--latency -1", "--latency: must be from 0"),
        ("--error-percent 101", "from 0 to 100, not 101"),
        ("--outage 600", "must be START,LENGTH"),
        ("--outage 600,0", "a length above 0"),
        ("--outage 600,9,101%", "up to 100%"),
        ("--outage 3600,10", "not within the --duration of 3600 s"),
        ("--outage 20,10 --outage 0,21", "those at 0 and 20 s overlap"),
        ("--outage none --outage 1,1", "none cannot be combined"),
        ("--settings treshold=3", "no setting `treshold`"),
        ("--settings cooldown=-1.5", "at least 0, not -1.5"),
        ("--settings backoff_percent=200,max_cooldown=0.5", "which is 30, not 0.5"),
        ("--settings window=2", "at least threshold, which is 3, not 2"),
        ("--settings window_duration=1,bucket_duration=2.5", "which is 1, not 2.5"),
        ("--settings slow_call_duration=5", "slow_call_duration needs"),
        ("--outage 1,1,hang,slow", "must be START,LENGTH"),
        ("--rps 2000 --settings probes=9000,probes_at_once=9000", "probes_at_once"),
        ("--rps 0.001 --duration 0.001", "no call arrived"),
        ("--rps 1e9", "too large"),
        ("--rps 1e6 --duration 10", "calls in flight"),
        ("--rps 2000 --settings probes=9999,probes_at_once=9999", "probes_at_once"),
        ("--settings threshold=1 " * 101, "at most 100 times"),
        ("--json same --html ./same", "different files"),
    ],
)
def test_bad_input_is_refused_with_its_cause(cli, flags, expected):
    result = cli("simulate", *flags.split())
    assert (result.code, result.out) == (2, "")
    assert expected in result.err


def test_a_file_that_cannot_be_written_still_prints_the_figures(cli, tmp_path):
    result = cli("simulate", "--duration", 10, "--html", tmp_path)
    assert result.code == 2
    assert str(tmp_path) in result.err
    assert "good calls skipped" in result.out


def test_a_terminal_gets_a_progress_bar(cli, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert re.search(r"window +75%", cli("simulate", "--duration", 10).err)


def test_the_page_is_self_contained_with_a_timeline_for_each_column(cli, tmp_path):
    assert cli("simulate", "--duration", 60, "--html", tmp_path / "page.html").code == 0
    page = (tmp_path / "page.html").read_text()
    assert not re.search(r"src=|href=|url\(|<script", page)
    picture = ElementTree.fromstring(re.search(r"<svg.*</svg>", page, re.S)[0])
    assert len(picture.findall(".//{*}g[@shape-rendering]")) == 4


@pytest.mark.parametrize(
    ("part", "expected"),
    [(0, "0%"), (1, "0.1%"), (1234, "12.3%"), (9999, "99.9%"), (10_000, "100%")],
)
def test_a_percentage_is_never_rounded_to_0_or_100(part, expected):
    assert format_percent(part, 10_000) == expected


def test_the_manual_shows_what_its_command_gives(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/choosing-settings.md").read_text(encoding="utf-8")
    arguments = shlex.split(re.search(r"(?m)^breaker-spec (.*\.svg)$", page)[1])
    assert cli(*arguments).out.endswith(re.search(r"```text\n(.*?)```", page, re.S)[1])
    assert (tmp_path / arguments[-1]).read_text() == (ROOT / arguments[-1]).read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "is_sufficient"),
    [
        ("--rps 200 --error-percent 10 --settings margin=100", True),
        (
            "--rps 200 --error-percent 10 --settings window=100,failure_percent=50",
            False,
        ),
        ("--rps 50 --error-percent 10 --settings window_duration=10,failure_percent=50", False),
        ("--rps 500 --error-percent 20 --settings margin=100", False),
        ("--rps 500 --error-percent 20 --settings margin=1000", True),
    ],
)
def test_the_manuals_advice_on_sizes(simulate, flags, is_sufficient):
    [result] = simulate(f"--duration 300 --outage none {flags}")
    assert (
        result["good_skipped_percent"] < 2 if is_sufficient else result["good_skipped_percent"] > 50
    )


@pytest.mark.slow
@pytest.mark.parametrize("rps", [10, 200])
def test_the_defaults_tolerate_errors_and_stop_an_outage(simulate, rps):
    flags = f"--rps {rps} --settings threshold=3"
    [noisy] = simulate(f"{flags} --error-percent 20 --duration {30_000 / rps} --outage none")
    assert noisy["good_skipped_percent"] <= 2
    for outage, max_fraction in [("60,300", 0.05), ("60,300,hang", 0.15)]:
        [result] = simulate(f"{flags} --duration 360 --outage {outage}")[0]["outages"]
        assert result["calls_sent"] <= max_fraction * result["calls"]
