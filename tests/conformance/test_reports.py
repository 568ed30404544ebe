"""The command against real adapter processes: its reports, saved traces and exports."""

import json
import re
import resource
import shlex
import shutil
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

from breaker_conformance.model import files
from breaker_conformance.model.trace import Call
from tests.conformance.support import ROOT, build_adapter

ADAPTERS = ROOT / "conformance/adapters"
EXPECT = ',"expect":{"admitted":true}'
REPORT_SCHEMA = json.loads((ROOT / "conformance/schemas/report.schema.json").read_text())
NAME = "<b>x</b>\x1b[2J"


@pytest.fixture
def faulty_command(tmp_path):
    """The copyable Python adapter, changed so that an abandon counts as a failure."""
    source = (ADAPTERS / "adapter.py").read_text().replace('"python-example"', repr(NAME))
    source = source.replace('step["outcome"]', 'step["outcome"].replace("abandon", "fail")')
    (path := tmp_path / "my adapter.py").write_text(source)
    return ["--", sys.executable, path]


def test_a_finding_explains_itself_and_its_command_reruns_it(cli, tmp_path, faulty_command):
    trace = files.GOLDEN / "abandon-is-no-failure.json"
    code, out, _ = cli("check", trace, "--save", tmp_path / "saved", *faulty_command)
    assert code == 1
    assert "FAILED abandon-changes-nothing\n  An abandon is no" in out
    assert "expected admitted, found closed\n" in out
    assert "got admitted, found half_open\n" in out
    assert "\x1b" not in out

    [saved] = (tmp_path / "saved").iterdir()
    [shrunk] = files.load(saved)
    assert [(type(step), step.outcome) for step in shrunk.steps] == [
        (Call, "abandon"),
        (Call, "ok"),
    ]
    assert cli("check", saved).code == 0
    _, *words = shlex.split(out.partition("Rerun: ")[2].splitlines()[0])
    assert words[:2] == ["check", str(saved)]
    assert cli(*words).code == 1


def test_junit_json_and_html_agree(cli, tmp_path, faulty_command):
    traces = [files.GOLDEN / f"{name}.json" for name in ("abandon-is-no-failure", "lesson")]
    options = [
        word for kind in ("junit", "json", "html") for word in (f"--{kind}", tmp_path / kind)
    ]
    assert cli("check", *traces, *options, *faulty_command).code == 1

    root = ElementTree.parse(tmp_path / "junit").getroot()
    [suite] = root
    assert root.tag == "testsuites"
    assert all(float(each.get("time")) >= 0 for each in (root, suite, *suite))
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("2", "1", "0")
    assert "abandon-changes-nothing" in suite.find("*[@name='abandon-is-no-failure']/failure").text

    report = json.loads((tmp_path / "json").read_text())
    jsonschema.validate(report, REPORT_SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(report | {"exit_code": 3}, REPORT_SCHEMA)
    assert (report["counts"]["given"]["passed"], report["counts"]["given"]["failed"]) == (1, 1)
    assert [finding["rule"] for finding in report["findings"]] == ["abandon-changes-nothing"]

    page = (tmp_path / "html").read_text()
    assert "Failed: abandon-changes-nothing" in page
    assert "&lt;b&gt;x" in page
    assert "<b>x" not in page


def test_a_report_never_overwrites_an_input(cli, tmp_path):
    trace = shutil.copy(files.GOLDEN / "lesson.json", tmp_path)
    code, _, err = cli("check", tmp_path, "--json", trace)
    assert (code, "would overwrite" in err) == (2, True)
    assert cli("check", trace).code == 0


def test_a_report_that_cannot_be_written_still_prints_the_findings(cli, tmp_path, faulty_command):
    trace = files.GOLDEN / "abandon-is-no-failure.json"
    code, out, err = cli("check", trace, "--html", tmp_path, *faulty_command)
    assert code == 2
    assert "FAILED abandon-changes-nothing" in out
    assert f"{tmp_path}: Is a directory" in err


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_the_javascript_adapter_passes_every_golden_trace(cli):
    code, out, _ = cli("check", files.GOLDEN, "--", "node", ADAPTERS / "adapter.mjs")
    assert code == 0
    assert re.search(r"given +[1-9]\d+ +0 +0 +0 +0", out)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_the_javascript_adapter_passes_the_default_check(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, out, _ = cli("check", "--", "node", ADAPTERS / "adapter.mjs")
    assert code == 0
    assert [line.split()[0] for line in out.splitlines()[1:4]] == ["golden", "complete", "search"]
    assert re.findall("Not checked.*", out) == ["Not checked (needs Driver): races"]
    assert not list(tmp_path.iterdir())


def test_exported_suites_stand_alone(cli, tmp_path, monkeypatch):
    assert cli("export", tmp_path, "--features", "kill_switch,found").code == 0
    for name in ("golden", "complete"):
        traces = json.loads((tmp_path / f"{name}.json").read_text())
        assert {step["op"] for trace in traces for step in trace["steps"]} == {"call", "kill"}
    assert cli("check", tmp_path).code == 0
    adapter = build_adapter("kill resets count", features=["kill_switch", "found"], settings=None)
    monkeypatch.setattr("breaker_conformance.cli.check.REFERENCE", adapter)
    assert "breaks 1 rule: kill-switch-is-a-flag" in cli("check", tmp_path / "complete.json").out


def test_a_report_never_replaces_a_trace(cli, tmp_path):
    text = (files.GOLDEN / "lesson.json").read_text()
    (path := tmp_path / "mine.json").write_text(text)
    assert cli("check", "--json", path).code == 2
    assert path.read_text() == text


@pytest.mark.parametrize("words", [["sh", "run"], ["adapter.py"], ["--deeper", 1]])
def test_a_forgotten_double_dash_is_named(cli, words):
    code, _, err = cli("check", *words)
    assert (code, "after --" in err) == (2, True)


@pytest.mark.parametrize(
    "words", [["--", "false"], ["absent.json"], ["--seed", "x"], ["--"], ["--known", "absent"]]
)
def test_no_report_shows_a_pass_after_an_error(cli, tmp_path, words):
    options = [w for kind in ("junit", "json", "html") for w in (f"--{kind}", tmp_path / kind)]
    assert cli("check", files.GOLDEN / "lesson.json", *options).code == 0
    assert cli("check", *options, *words).code == 2
    assert ElementTree.parse(tmp_path / "junit").getroot().get("errors") == "1"
    jsonschema.validate(report := json.loads((tmp_path / "json").read_text()), REPORT_SCHEMA)
    assert report["exit_code"] == 2
    assert "is inconclusive" in (tmp_path / "html").read_text()


@pytest.mark.parametrize("steps", [20, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_memory_follows_the_input(tmp_path, steps):
    calls = ",".join(f'{{"at":{n},"op":"call","outcome":"ok"{EXPECT}}}' for n in range(steps))
    config = '"format": 1, "config": {"threshold": 3, "cooldown": 4}'
    (path := tmp_path / "trace.json").write_text(f'{{{config}, "steps": [{calls}]}}')

    def run_check(megabytes):
        cap = partial(resource.setrlimit, resource.RLIMIT_AS, (megabytes * 2**20,) * 2)
        command = [sys.executable, "-m", "breaker_conformance", "check", path]
        return subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)

    assert run_check(256 + steps // 4000).returncode == 0
    if steps > 20:
        short = run_check(128)
        assert (short.returncode, short.stderr) == (2, "breaker-spec: out of memory\n")


def test_the_schemas_have_no_keyword_that_strict_validators_refuse():
    texts = [path.read_text() for path in ROOT.glob("[ct]*/schema*/*.json")]
    assert len(texts) >= 5
    assert not any("discriminator" in text for text in texts)


def test_every_command_prints_the_projects_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for name in project["scripts"]:
        output = subprocess.check_output(
            [Path(sys.executable).with_name(name), "--version"], text=True
        )
        assert output == f"{name} {project['version']}\n"
