"""The request, the reply, and what each counts as."""

import asyncio
import itertools
import logging
from urllib.parse import quote

import pytest

from breaker_assistant import Assistant, Model
from examples.scripted_server import (
    DONE,
    SSE,
    Response,
    ScriptedServer,
    encode_event,
    reply_with_body,
    reply_with_error,
    reply_with_text,
)
from tests.assistant.support import KEY, drop_connection, reply_with_stream


def reply_with_message(message, finish="stop"):
    return reply_with_body({"choices": [{"message": message, "finish_reason": finish}]})


def test_the_request_and_the_answer(server, assistant, ask):
    answer = ask(assistant, "Größe?")
    assert (answer.text, answer.source, answer.reason) == ("a good answer", "model", "answered")
    assert (answer.prompt_tokens, answer.completion_tokens) == (12, 7)
    [request] = server.requests
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert request.body["messages"] == [{"role": "user", "content": "Größe?"}]
    assert (request.body["model"], request.body["max_tokens"]) == ("tiny", 100)


def test_each_form_of_the_address_reaches_the_same_path(server):
    for ending in (
        "",
        "/",
        "/v1",
        "/v1/",
        "/v1/chat/completions",
        "/team/v1",
        "/v2/chat/completions",
    ):
        Assistant(Model(server.url + ending)).ask("q")
    paths = [request.path for request in server.requests]
    assert paths == ["/v1/chat/completions"] * 5 + [
        "/team/v1/chat/completions",
        "/v2/chat/completions",
    ]


def test_a_given_address_never_gets_the_key_from_the_environment(server):
    Assistant(Model(server.url)).ask("q")
    assert "Authorization" not in server.requests[0].headers


def test_the_token_limit_has_the_name_that_the_server_knows(server):
    Assistant(Model(server.url, max_tokens=5, limit_field="max_completion_tokens")).ask("q")
    assert server.requests[0].body.keys() == {"messages", "max_completion_tokens"}


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        (None, (None, None)),
        ("many", (None, None)),
        ({"prompt_tokens": 0}, (0, None)),
        ({"prompt_tokens": True, "completion_tokens": -1}, (None, None)),
    ],
)
def test_a_count_that_the_server_does_not_give_is_none(server, assistant, usage, counts):
    server.script = reply_with_text("fine", usage=usage)
    answer = assistant.ask("q")
    assert (answer.text, answer.prompt_tokens, answer.completion_tokens) == ("fine", *counts)


def test_without_an_address_there_is_no_default_host(ask):
    assistant = Assistant(threshold=1)
    answer = ask(assistant, "q")
    assert (answer.source, answer.reason) == ("notice", "not_configured")
    assert "no model is configured" in answer.text
    assert assistant.breaker.state == "closed"


CASES = {
    "500": (reply_with_error(500), "server_error", 2),
    "503 in HTML": (reply_with_body(b"<h1>down</h1>", 503), "server_error", 2),
    "429": (reply_with_error(429), "overloaded", 2),
    "408": (reply_with_error(408), "overloaded", 2),
    "404": (reply_with_error(404), "wrong_address", 2),
    "401": (reply_with_error(401), "key_refused", 2),
    "403": (reply_with_error(403), "key_refused", 2),
    "402": (reply_with_error(402), "no_credit", 2),
    "no reply": (lambda request: drop_connection(), "unreachable", 2),
    "half a body": (lambda r: Response(drop_connection() for _ in "x"), "cut_short", 2),
    "200 in HTML": (reply_with_body(b"<h1>log in</h1>"), "unusable", 2),
    "200 with an error": (reply_with_error(200), "unusable", 2),
    "no choices": (reply_with_body({"choices": []}), "unusable", 2),
    "odd choices": (reply_with_body({"choices": "abc"}), "unusable", 2),
    "null content": (reply_with_message({"content": None}), "unusable", 2),
    "blank content": (reply_with_message({"content": " \n"}), "unusable", 2),
    "deep JSON": (reply_with_body(b"[" * 100_000), "unusable", 2),
    "endless body": (lambda r: Response(itertools.repeat(b" " * 2**16)), "unusable", 2),
    "endless error": (lambda r: Response(itertools.repeat(b" " * 2**16), 400), "bad_request", 1),
    "endless stream": (
        lambda r: Response(itertools.repeat(encode_event("x" * 2**16)), headers=SSE),
        "unusable",
        2,
    ),
    "400": (reply_with_error(400), "bad_request", 1),
    "413": (reply_with_error(413), "bad_request", 1),
    "422": (reply_with_error(422), "bad_request", 1),
    "filtered": (reply_with_message({"content": None}, "content_filter"), "bad_request", 1),
    "declined": (reply_with_message({"content": None, "refusal": "no"}), "bad_request", 1),
    "200": (reply_with_text("fine"), "answered", 0),
}


@pytest.mark.parametrize("case", CASES)
def test_what_counts(server, assistant, case):
    """After one failure, a failure makes two, an abandon leaves one and a success leaves none."""
    server.script = reply_with_error()
    assistant.ask("q")
    server.script, reason, failures = CASES[case]
    assert assistant.ask("q").reason == reason
    assert assistant.breaker.snapshot().failures == failures
    assert len(server.requests) == 2, "no hidden retry"


def test_a_server_that_has_stopped_is_a_failure(ask):
    with ScriptedServer(reply_with_text("fine")) as server:
        assistant = Assistant(Model(server.url))
        assistant.ask("q")
    answer = ask(assistant, "q")
    assert (answer.source, answer.reason) == ("saved", "unreachable")
    assert assistant.breaker.snapshot().failures == 1


def test_the_deadline_is_total_so_comments_do_not_extend_it(server, release, ask):
    def yield_comments():
        while not release.wait(0.005):
            yield b": still here\n\n"

    server.script = lambda request: Response(yield_comments(), headers=SSE)
    assistant = Assistant(Model(server.url, deadline=0.05))
    assert ask(assistant, "q").reason == "deadline"
    assert assistant.breaker.snapshot().failures == 1


def test_the_defaults_are_three_failures_and_thirty_seconds(server, assistant, clock):
    server.script = reply_with_error()
    assert [assistant.ask("q").retry_after for _ in range(3)] == [None, None, 30]
    clock.now = 29.5
    assert assistant.ask("q").text == "The assistant is busy. Please try again in 1 s."
    clock.now = 30
    assert assistant.ask("q").found == "half_open"
    assert len(server.requests) == 4


def test_while_a_probe_is_in_flight_the_notice_gives_no_time(server, assistant, clock):
    server.script = reply_with_error()
    for _ in range(3):
        assistant.ask("q")
    clock.now, server.script = 30, reply_with_text("back again")
    probe = assistant.stream("q")
    next(probe)
    answer = assistant.ask("other")
    assert (answer.reason, answer.retry_after) == ("probing", None)
    assert answer.text.endswith("later.")
    assert list(probe)[-1].source == "model"


def test_an_answer_cut_by_the_token_limit_is_marked_and_not_saved(server, assistant, ask):
    server.script = reply_with_text("it was the", finish="length")
    answer = ask(assistant, "q")
    assert (answer.source, answer.truncated) == ("model", True)
    assert "stopped before the end" in answer.label
    assert assistant.breaker.snapshot().failures == 0
    server.script = reply_with_error()
    assert assistant.ask("q").source == "notice"


def test_a_server_that_does_not_stream_gives_one_piece(server, assistant):
    server.script = reply_with_message({"content": "all at once"})
    piece, answer = assistant.stream("q")
    assert piece == answer.text == "all at once"


def test_surrogates_from_the_server_become_valid_text(server, assistant):
    server.script = reply_with_stream(encode_event("\ud83d"), encode_event("\ude00 \ud800"), DONE)
    assert list(assistant.stream("q"))[-1].text == "\U0001f600 \ufffd"


def test_a_redirect_is_not_followed(server, assistant):
    with ScriptedServer(reply_with_text("elsewhere")) as other:
        server.script = lambda request: Response([], 307, {"Location": other.url + request.path})
        assert assistant.ask("q").reason == "wrong_address"
    assert not other.requests


def test_one_callers_cookie_is_not_sent_for_the_next(server, assistant):
    server.script = lambda request: Response([], 503, {"Set-Cookie": "user=first"})
    assistant.ask("q")
    assistant.ask("q")
    assert "Cookie" not in server.requests[1].headers


@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_the_key_is_in_no_answer_log_or_file(server, assistant, home, caplog, status):
    caplog.set_level(logging.DEBUG)
    server.script = reply_with_text(f"your key is {KEY}")
    assistant.ask("echo")
    server.script = reply_with_text("fine")
    assistant.ask("other")
    seen = repr(assistant.model)
    for message in (f"bad {KEY}", quote(KEY, safe=""), "x" * 280 + KEY):
        server.script = reply_with_error(status, message=message)
        seen += repr(assistant.ask("echo"))
    seen += caplog.text + "".join(file.read_text("latin-1") for file in home.iterdir())
    assert "fine" in seen
    assert KEY[:6] not in seen


def test_a_placeholder_key_does_not_corrupt_the_servers_message(server):
    server.script = reply_with_error(400, message="max_tokens is too large for x")
    assert "max_tokens is too large for [key]" in Assistant(Model(server.url, "x")).ask("q").detail


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "http://me:secret@127.0.0.1"}, "AI_URL.*password"),
        ({"url": "http://127.0.0.1/?key=secret"}, "AI_URL.*query"),
        ({"url": "secret"}, "AI_URL.*http://"),
        ({"url": "http://127.0.0.1:secret"}, "AI_URL.*port"),
        ({"url": "http://127.0.0.1/\nsecret"}, "AI_URL.*control"),
        ({"key": "secret\nsecret"}, "AI_KEY"),
        ({"key": "secret€"}, "AI_KEY"),
        ({"name": "\udcff"}, "AI_MODEL"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"deadline": float("nan")}, "deadline"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(settings, message):
    with pytest.raises(ValueError, match=message) as caught:
        Model(**settings)
    assert "secret" not in str(caught.value)


def test_a_line_ending_around_the_key_is_dropped(monkeypatch):
    monkeypatch.setenv("AI_KEY", f"{KEY}\r\n")
    assert Model.from_env().key == KEY


def test_a_bad_question_is_refused_before_the_breaker_sees_it(server, assistant, ask):
    for question, message in [
        ("a\ud800", "not valid UTF-8"),
        (" ", "empty"),
        ([], "empty"),
        ("x" * 1_000_001, "longer than 1,000,000"),
        ([{"role": "user"}], "message 1"),
        (None, "string or a list"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            ask(assistant, question)
    with pytest.raises(TypeError, match="scope"):
        ask(assistant, "q", scope=None)
    assert not server.requests


def test_sync_use_works_inside_a_running_event_loop(assistant):
    async def main():
        return assistant.ask("q")

    assert asyncio.run(main()).source == "model"


@pytest.mark.parametrize(
    ("script", "last_failure"),
    [
        (reply_with_error(503, message="a secret"), "HTTP 503"),
        (reply_with_error(200, code=429), "HTTP 429"),
        (reply_with_error(400, code="insufficient_quota"), "HTTP 400 no_credit"),
        (lambda request: drop_connection(), "RemoteProtocolError"),
        (reply_with_text("", finish="aborted"), "cut_short"),
    ],
)
def test_last_failure_is_a_status_or_a_type(server, assistant, script, last_failure):
    server.script = script
    assistant.ask("q")
    assert assistant.breaker.snapshot().last_failure == last_failure


def test_in_shadow_mode_it_asks_while_open_and_gives_no_retry_time(server, ask):
    assistant = Assistant(threshold=1, shadow=True)
    server.script = reply_with_error()
    assert ask(assistant, "q").retry_after is None
    server.script = reply_with_text("fine")
    answer = ask(assistant, "q")
    assert (answer.source, answer.found, assistant.breaker.state) == ("model", "open", "open")


def test_a_time_window_forgets_old_failures(server, clock):
    assistant, server.script = Assistant(window_duration=10, clock=clock), reply_with_error()
    reasons = [assistant.ask("q").reason for clock.now in (0, 1, 20, 21, 22, 23)]
    assert reasons == ["server_error"] * 5 + ["cooldown"]


@pytest.mark.parametrize("name", ["cooldwn", "deadline", "kill_switch"])
def test_a_setting_that_does_not_apply_is_refused(name):
    with pytest.raises(TypeError, match=f"Assistant.*{name}"):
        Assistant(**{name: 1})
