"""`lesson`, `run` and the plain `check`."""

import pytest

from breaker_conformance.model import files
from tests.faults import build_faulty_adapter

GERMAN = (
    "geschlossen:modell geschlossen:modell geschlossen:gescheitert geschlossen:gescheitert "
    "geschlossen:gescheitert offen:übersprungen offen:übersprungen offen:übersprungen "
    "halboffen:modell geschlossen:gescheitert\n"
    "geschlossen:modell geschlossen:modell geschlossen:gescheitert geschlossen:gescheitert "
    "geschlossen:gescheitert offen:übersprungen offen:übersprungen offen:übersprungen "
    "halboffen:modell geschlossen:modell\n"
    "Aufrufe gemacht 14 von 20\n"
    "Notschalter 9 und 10: offen:übersprungen offen:übersprungen halboffen:modell\n"
)
FRENCH = (
    "ferme:modele ferme:modele ferme:echoue ferme:echoue ferme:echoue ouvert:ignore ouvert:ignore "
    "ouvert:ignore semi_ouvert:modele ferme:echoue\n"
    "ferme:modele ferme:modele ferme:echoue ferme:echoue ferme:echoue ouvert:ignore ouvert:ignore "
    "ouvert:ignore semi_ouvert:modele ferme:modele\n"
    "appels faits 14 sur 20\n"
    "coupure 9 et 10 : ouvert:ignore ouvert:ignore semi_ouvert:modele\n"
)


def test_the_lesson_has_its_exact_output(cli):
    assert cli("lesson", "--lang", "de") == (0, GERMAN, "")
    assert cli("lesson", "--lang", "FR") == (0, FRENCH, "")
    assert cli("lesson").out.splitlines()[2] == "calls made 14 of 20"


def parse_rows(out):
    return [" ".join(line.split()) for line in out.split("\n\n")[1].splitlines()[1:]]


def test_run_gives_state_result_count_and_rule(cli):
    code, out, _ = cli("run", "0,FAIL,1", "ok ok", "--threshold", 2, "--cooldown", 2, "--kill", 4)
    assert code == 0
    assert parse_rows(out) == [
        "1 call fail closed admitted closed 1 failure-counts",
        "2 call fail closed admitted open 0 threshold-opens",
        "3 call ok open skipped, retry_after 1 open 0 cooldown-skips",
        "4 kill open 0 kill-switch-is-a-flag",
        "4 call ok open skipped open 0 killed-skips",
        "5 resume open 0 kill-switch-is-a-flag",
        "5 call ok half_open admitted closed 0 cooldown-over-probes, probe-success-closes",
    ]
    assert "One successful probe closes the breaker" in out
    assert out.endswith("calls made 3 of 5\n")


def test_run_takes_a_trace(cli):
    assert cli("run", files.GOLDEN / "lesson.json") == cli("run", "11000111101100001111")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["1,2"], "outcome 2 is `2`"),
        ([","], "give outcomes"),
        (["1,0", "--kill", "3"], "`3` is not within steps 1-2"),
        (["1", "--threshold", "0"], "must be from 1"),
        (["x.json", "--cooldown", "1"], "a trace has its own settings"),
    ],
)
def test_run_refuses_bad_input(cli, words, cause):
    code, _, err = cli("run", *words)
    assert code == 2
    assert cause in err


def test_check_runs_the_golden_traces_on_spec_and_reference(cli):
    code, out, _ = cli("check")
    assert code == 0
    assert f"The spec and the reference agree with {len(files.golden_traces())} traces" in out


def test_check_fails_on_a_faulty_reference(cli, monkeypatch):
    faulty = build_faulty_adapter("success does not reset")
    monkeypatch.setattr("breaker_conformance.cli.check.REFERENCE", faulty)
    code, out, _ = cli("check")
    assert code == 1
    assert "breaks 1 rule: success-resets-count" in out
