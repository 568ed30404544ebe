import io
import json
import re
import sys
from datetime import datetime

import pytest

from breaker_assistant._notices import NOTICES
from breaker_assistant.cli import MAX_LINE_BYTES, main
from examples.scripted_server import reply_with_error, reply_with_text
from tests.assistant.support import echo_question, reply_with_half_a_stream

ESCAPE_SEQUENCES = "a\x1b[2Jb\x9b31m\x07\rc\u202ed"


@pytest.fixture
def run(capsys, monkeypatch):
    def run(*args, stdin=b"", exit_code=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        assert main(args) == exit_code
        return capsys.readouterr()

    return run


def parse_json_lines(output):
    return [json.loads(line) for line in output.out.splitlines()]


def test_each_source_is_shown_with_its_reason(server, run):
    assert run("ask", "q").out == (
        "a good answer\n"
        "[model | answered: the model answered | 12 prompt tokens | 7 completion tokens]\n"
    )
    server.script = reply_with_error()
    suffix = "| server_error: the server failed (HTTP 503: scripted failure)]\n"
    saved = run("ask", "q").out
    assert saved.startswith("a good answer\n[saved on 2")
    assert saved.endswith(suffix)
    assert run("ask", "--sample", "s", "new").out == f"s\n[recorded sample {suffix}"
    assert run("ask", "new").out.endswith(f"in 30 s.\n[notice {suffix}")


def test_json_gives_one_object_per_question_through_one_breaker(server, run):
    run("ask", "known")
    server.script = reply_with_error()
    replies = parse_json_lines(run("ask", "--json", "a", "b", "c", "known"))
    assert [reply["reason"] for reply in replies] == ["server_error"] * 3 + ["cooldown"]
    last = replies[-1]
    assert (last["source"], last["prompt_tokens"], last["completion_tokens"]) == (
        "saved",
        None,
        None,
    )
    assert datetime.fromisoformat(last["saved_at"]).tzinfo


def test_stdin_may_have_a_bom_any_line_ends_and_blank_lines(server, run):
    server.script = echo_question
    replies = parse_json_lines(
        run("ask", "--json", stdin="\ufeffeins\r\n\r\n \nzwölf\u2028x\rdrei".encode())
    )
    assert [reply["text"] for reply in replies] == ["re: eins", "re: zwölf\u2028x", "re: drei"]


def test_a_bad_line_is_named_and_the_rest_are_answered(server, run):
    output = run("ask", "--json", stdin=b"one\n\xff\nthree\n", exit_code=2)
    assert [reply["reason"] for reply in parse_json_lines(output)] == [
        "answered",
        "bad_request",
        "answered",
    ]
    assert output.err == "breaker-assistant: stdin line 2: the question is not valid UTF-8 text\n"
    assert len(server.requests) == 2


def test_input_that_cannot_be_questions_ends_the_run(server, run):
    assert (
        "line 1: the question is longer"
        in run("ask", stdin=b"x" * 2 * MAX_LINE_BYTES, exit_code=2).err
    )
    assert "UTF-16" in run("ask", stdin="a\nb\n".encode("utf-16"), exit_code=2).err
    assert not server.requests


def test_a_bad_setting_is_one_line_and_does_not_block_the_switch(run, monkeypatch):
    assert "threshold must be at least 1" in run("ask", "--threshold", "0", "q", exit_code=2).err
    monkeypatch.setenv("AI_URL", "127.0.0.1:8080")
    [line] = run("ask", "q", exit_code=2).err.splitlines()
    assert "AI_URL" in line
    assert "kill switch: on" in run("kill").out


def test_a_stream_is_shown_once_and_a_broken_one_is_set_apart(server, run):
    assert run("ask", "--stream", "q").out == run("ask", "q").out
    server.script = reply_with_half_a_stream
    lines = run("ask", "--stream", "q").out.splitlines()
    assert lines[:3] == [
        "half an",
        "[the text above is incomplete, and is not an answer]",
        "a good answer",
    ]
    assert lines[3].startswith("[saved on")


def test_no_escape_sequence_reaches_the_terminal(server, run, capsys):
    server.script = reply_with_text(ESCAPE_SEQUENCES)
    outputs = [run("ask", *flags, "q").out for flags in ([], ["--stream"], ["--json"])]
    server.script = reply_with_error(400, message=ESCAPE_SEQUENCES)
    outputs += [
        run("ask", "q").out,
        run("kill", "--reason", ESCAPE_SEQUENCES).out,
        run("ask", "q").out,
    ]
    with pytest.raises(SystemExit):
        run("status", ESCAPE_SEQUENCES)
    for text in [*outputs, capsys.readouterr().err]:
        assert "[2Jb" in text
        assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("language", "words"), [("en", "switched off"), ("de", "abgeschaltet"), ("fr", "désactivé")]
)
def test_notices_come_in_three_languages(server, run, language, words):
    assert NOTICES[language].keys() == NOTICES["en"].keys()
    server.script = reply_with_error()
    assert " 30 s" in run("ask", "--lang", language, "--threshold", "1", "q").out
    run("kill")
    assert words in run("ask", "--lang", language, "q").out


def test_kill_status_resume_and_forget(server, run):
    def get_source():
        return parse_json_lines(run("ask", "--json", "q"))[0]["source"]

    assert "kill switch: off" in run("status").out
    assert get_source() == "model"
    run("kill", "--reason", "wrong answers")
    status = run("status").out
    assert "on since 2" in status
    assert "reason: wrong answers\nsaved answers: withheld" in status
    assert get_source() == "notice"
    run("kill", "--allow-saved")
    assert get_source() == "saved"
    run("forget")
    assert get_source() == "notice"
    assert run("resume").out == run("resume").out
    assert get_source() == "model"


def test_a_kill_that_cannot_be_written_says_where_the_switch_stands(home, run):
    home.touch()
    assert "counts as on nevertheless" in run("kill", exit_code=2).err
    assert "cannot be read" in run("status").out
    assert "Not a directory" in run("resume", exit_code=2).err


def test_runs_share_a_breaker_for_each_model_and_status_shows_it(server, run, monkeypatch):
    def get_reason():
        return parse_json_lines(run("ask", "--json", "--cooldown", "3600", "q"))[0]["reason"]

    location = server.url.removeprefix("http://") + "/v1"
    server.script = reply_with_error()
    assert [get_reason() for _ in range(4)] == ["server_error"] * 3 + ["cooldown"]
    monkeypatch.setenv("AI_URL", f"{server.url}/v1/")
    assert get_reason() == "cooldown"
    monkeypatch.setenv("AI_MODEL", "large")
    assert get_reason() == "server_error"
    *_, large, tiny = run("status").out.splitlines()
    assert (
        large == f"breaker large@{location}: closed, 1 consecutive failure, last failure HTTP 503"
    )
    assert re.fullmatch(
        rf"breaker tiny@{location}: open, 3\d\d\d s of cooldown left, last failure HTTP 503", tiny
    )


@pytest.mark.parametrize("status", [402, 429])
def test_a_run_promises_no_time_after_another_found_the_credit_exhausted(server, run, status):
    server.script = reply_with_error(status, code="insufficient_quota")
    run("ask", "--threshold", "1", "q")
    [answer] = parse_json_lines(run("ask", "--json", "q"))
    assert (answer["reason"], answer["retry_after"]) == ("cooldown", None)
    assert "operator" in answer["text"]


def test_a_corrupt_file_of_breakers_is_replaced(server, run, home):
    home.mkdir()
    (home / "breakers.sqlite3").write_bytes(b"invalid" * 1000)
    assert "not a database" in run("status").out
    assert run("ask", "q").out.startswith("a good answer")
    assert run("status").out.endswith(": closed\n")


def test_status_creates_nothing(run, home):
    run("status")
    assert not home.exists()
