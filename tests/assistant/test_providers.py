"""Replies and addresses as real providers spell them."""

import codecs
import json
from email.utils import formatdate

import httpx2
import pytest

from breaker_assistant import Assistant, Model, _server
from examples.scripted_server import (
    DONE,
    SSE,
    Response,
    encode_event,
    reply_with_body,
    reply_with_error,
    reply_with_text,
)
from tests.assistant.support import KEY, reply_with_stream

THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}


def build_text_part(text):
    return {"type": "text", "text": text}


def reply_with_message(content, finish="stop", **more):
    return reply_with_body(
        {"choices": [{"message": {"content": content, **more}, "finish_reason": finish}]}
    )


def get_saved_text(server, assistant):
    server.script = reply_with_error()
    answer = assistant.ask("q")
    return answer.text if answer.source == "saved" else None


TEXT = "Größe: do not mix."
RAW = b"data: %b\n\n" % json.dumps(
    {"choices": [{"delta": {"content": TEXT}}]}, ensure_ascii=False
).encode("utf-8")
COMPLETE_REPLIES = {
    "parts, then a string": reply_with_stream(
        encode_event([THINKING, build_text_part("Größe: ")]), encode_event("do not mix."), DONE
    ),
    "parts in one body": reply_with_message(
        [THINKING, build_text_part("Größe: "), build_text_part("do not mix.")]
    ),
    "one part, in no list": reply_with_message(build_text_part(TEXT)),
    "reasoning beside it": reply_with_message(TEXT, reasoning_content="Hm."),
    "a BOM": reply_with_stream(codecs.BOM_UTF8 + RAW, DONE),
    "a BOM, a byte at a time": reply_with_stream(
        *(bytes([b]) for b in codecs.BOM_UTF8 + RAW + DONE)
    ),
    "CRLF, a byte at a time": reply_with_stream(
        *(bytes([b]) for b in (RAW + DONE).replace(b"\n", b"\r\n"))
    ),
    "CR": reply_with_stream((RAW + DONE).replace(b"\n", b"\r")),
    "another charset": lambda request: Response(
        [RAW, DONE], headers={"Content-Type": "Text/Event-Stream; charset=ISO-8859-1"}
    ),
    "no content type": lambda request: Response([RAW, DONE]),
    "no [DONE]": reply_with_stream(RAW, encode_event(finish="stop")),
    "no last blank line": reply_with_stream(RAW, DONE.strip()),
    "comments and pings": reply_with_stream(b": wait\n\n", b"event: ping\ndata: x\n\n", RAW, DONE),
    "an error of null": reply_with_stream(encode_event(TEXT, error=None), DONE),
    "Together's eos": reply_with_message(TEXT, "eos"),
    "Gemini's STOP": reply_with_message(TEXT, "STOP"),
}


@pytest.mark.parametrize("case", COMPLETE_REPLIES)
def test_a_whole_answer_is_read_whole_and_saved(server, assistant, case):
    server.script = COMPLETE_REPLIES[case]
    *pieces, answer = assistant.stream("q")
    assert ("".join(pieces), answer.text, answer.truncated) == (TEXT, TEXT, False)
    assert get_saved_text(server, assistant) == TEXT


PARTIAL_REPLIES = {
    "an unknown part": reply_with_message([build_text_part("See "), {"type": "image_url"}]),
    "a number": reply_with_stream(encode_event("It is "), encode_event(7), DONE),
    "a tool call": reply_with_message("Let me look.", "tool_calls", tool_calls=[{}]),
    "an unknown ending": reply_with_message("It was", "time_limit"),
    "bytes that are not UTF-8": reply_with_stream(RAW.replace("ö".encode(), b"\xf6"), DONE),
}


@pytest.mark.parametrize("case", PARTIAL_REPLIES)
def test_an_answer_that_lacks_something_says_so_and_is_not_saved(server, assistant, ask, case):
    server.script = PARTIAL_REPLIES[case]
    answer = ask(assistant, "q")
    assert (answer.source, answer.truncated) == ("model", True)
    assert get_saved_text(server, assistant) is None


@pytest.mark.parametrize(
    "script", [reply_with_text("", "length"), reply_with_message([THINKING], "model_length")]
)
def test_a_limit_exhausted_by_reasoning_is_named_and_is_no_outage(server, assistant, ask, script):
    server.script = script
    for _ in range(4):
        answer = ask(assistant, "q")
        assert (answer.reason, answer.source) == ("token_limit", "notice")
        assert "limit of 100 tokens" in answer.text
    assert assistant.breaker.snapshot().failures == 0


REQUEST_ERRORS = {
    "OpenRouter's moderation": reply_with_error(403, metadata={"reasons": ["violence"]}),
    "the same, through a gateway": reply_with_error(
        403, message="Your input was flagged for violence"
    ),
    "SGLang": reply_with_error(200, code=400),
    "vLLM": reply_with_body({"object": "error", "message": "too long", "code": 400}),
    "in a stream": reply_with_stream(
        b'data: {"error": {"message": "no", "code": "400"}}\n\n', DONE
    ),
    "llama.cpp": reply_with_error(500, type="exceed_context_size_error"),
    "more tokens than a minute allows": reply_with_error(
        429, message="Request too large for gpt-4o"
    ),
    "xAI": reply_with_error(403, message="Content violates usage guidelines."),
    "the question is quoted": reply_with_error(
        400, message="cannot parse: my credit balance is too low"
    ),
}


@pytest.mark.parametrize("case", REQUEST_ERRORS)
def test_one_users_input_locks_nobody_out(server, assistant, case):
    server.script = REQUEST_ERRORS[case]
    assert {assistant.ask("my credit balance is too low").reason for _ in range(4)} == {
        "bad_request"
    }


MESSAGE = "the server's own words"
ACCOUNT_ERRORS = {
    "Anthropic": (
        reply_with_error(400, message=f"Your credit balance is too low: {MESSAGE}"),
        "no_credit",
    ),
    "Groq's limit": (
        reply_with_error(400, code="blocked_api_access", message=MESSAGE),
        "no_credit",
    ),
    "Groq's capacity": (
        reply_with_error(498, code="capacity_exceeded", message=MESSAGE),
        "overloaded",
    ),
    "Groq's model": (
        reply_with_error(400, code="model_decommissioned", message=MESSAGE),
        "wrong_address",
    ),
    "Gemini": (
        reply_with_body(
            [{"error": {"status": "INVALID_ARGUMENT", "message": f"API key: {MESSAGE}"}}], 400
        ),
        "key_refused",
    ),
    "xAI": (
        reply_with_body({"error": f"Incorrect API key provided: {MESSAGE}"}, 400),
        "key_refused",
    ),
    "no billing": (reply_with_error(429, code="billing_not_active", message=MESSAGE), "no_credit"),
    "no balance": (
        reply_with_error(429, type="credit_balance_exhausted", message=MESSAGE),
        "no_credit",
    ),
    "a rate limit": (
        reply_with_error(429, message=f"Too many for this API key: {MESSAGE}"),
        "overloaded",
    ),
    "402 in a 200": (reply_with_error(200, code=402, message=MESSAGE), "no_credit"),
    "one-api": (
        reply_with_error(403, code="insufficient_user_quota", message=MESSAGE),
        "no_credit",
    ),
    "Novita": (
        reply_with_body({"reason": "NOT_ENOUGH_BALANCE", "message": MESSAGE}, 403),
        "no_credit",
    ),
    **{
        message: (reply_with_error(403, message=f"{message}: {MESSAGE}"), "no_credit")
        for message in (
            "Key limit exceeded",
            "You have depleted your monthly included credits",
            "User is locked. Reason: Exhausted balance",
            "No credits remaining",
            "Budget has been exceeded",
            "Your newly created team doesn't have any credits yet",
            "Your team has reached its monthly spending limit",
            "You've run out of credits",
            "Sorry, your account balance is insufficient",
            "The free tier of the model has been exhausted",
            "Your account has an overdue balance",
        )
    },
    "405": (reply_with_body({"detail": MESSAGE}, 405), "wrong_address"),
    "407": (reply_with_error(407, message=MESSAGE), "unreachable"),
    "410": (reply_with_error(410, message=MESSAGE), "wrong_address"),
    "plain text": (reply_with_body(MESSAGE.encode(), 403), "key_refused"),
}


@pytest.mark.parametrize("case", ACCOUNT_ERRORS)
def test_a_fault_of_the_account_is_a_failure_with_its_true_reason(server, assistant, case):
    assistant.ask("q")
    server.script, reason = ACCOUNT_ERRORS[case]
    *failed, skipped = (assistant.ask("q") for _ in range(4))
    assert {(answer.source, answer.reason) for answer in failed} == {("saved", reason)}
    assert MESSAGE in failed[0].detail
    assert skipped.reason == "cooldown"


def test_a_masked_key_is_not_passed_on(server, assistant):
    server.script = reply_with_error(
        401, message=f"Incorrect API key provided: {KEY[:8]}****{KEY[-4:]}."
    )
    assert assistant.ask("q").detail.endswith("provided: [key])")


@pytest.mark.parametrize(
    ("given", "served_at", "requests"),
    [
        ("/v1beta/openai/", "/v1beta/openai/chat/completions", 2),
        ("/api/paas/v4", "/api/paas/v4/chat/completions", 2),
        (
            "/openai/deployments/d?api-version=1",
            "/openai/deployments/d/chat/completions?api-version=1",
            2,
        ),
        ("/d/chat/completions?api-version=1", "/d/chat/completions?api-version=1", 2),
        ("/openai", "/openai/v1/chat/completions", 2),
        ("/inference", "/inference/chat/completions", 3),
        ("", "/chat/completions", 3),
        ("/v2/team", "/v2/team/v1/chat/completions", 3),
    ],
)
def test_a_base_path_is_found_once_and_remembered(server, given, served_at, requests):
    server.script = lambda r: (
        reply_with_text("fine") if r.path == served_at else reply_with_error(404)
    )(r)
    assistant = Assistant(Model(server.url + given))
    assert [assistant.ask("q").source for _ in range(2)] == ["model"] * 2
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    ("host", "field"),
    [
        ("api.openai.com", "max_completion_tokens"),
        ("EU.api.openai.com", "max_completion_tokens"),
        ("team.openai.azure.com", "max_completion_tokens"),
        ("notapi.openai.com.example", "max_tokens"),
    ],
)
def test_the_host_names_the_token_limit(monkeypatch, host, field):
    def echo_fields(request):
        message = {"content": " ".join(json.loads(request.content))}
        return httpx2.Response(200, json={"choices": [{"message": message}]})

    client = httpx2.AsyncClient(transport=httpx2.MockTransport(echo_fields))
    monkeypatch.setattr(_server, "_get_client", lambda *args: client)
    assert Assistant(Model(f"https://{host}")).ask("q").text == f"messages {field}"


@pytest.mark.parametrize(
    ("field", "rejection"),
    [
        (
            "stream_options",
            reply_with_body({"message": {"detail": [{"loc": ["stream_options"]}]}}, 422),
        ),
        ("max_tokens", reply_with_error(400, message="Unsupported parameter: 'max_tokens'")),
    ],
)
def test_a_field_of_ours_that_the_server_refuses_is_not_sent_again(
    server, assistant, field, rejection
):
    server.script = lambda r: (rejection if field in r.body else reply_with_text("fine"))(r)
    assert [list(assistant.stream("q"))[-1].source for _ in range(2)] == ["model"] * 2
    assert [field in request.body for request in server.requests] == [True, False, False]
    assert server.requests[-1].body.keys() & {"max_tokens", "max_completion_tokens"}


def test_further_fields_are_sent_and_make_another_question(server):
    def ask(**extra_body):
        return Assistant(Model(server.url, extra_body=extra_body)).ask("q")

    ask(temperature=0, response_format={"type": "json_object"})
    assert server.requests[0].body["response_format"] == {"type": "json_object"}
    server.script = reply_with_error()
    assert ask(response_format={"type": "json_object"}, temperature=0).source == "saved"
    assert ask(temperature=0).source == ask().source == "notice"
    server.script = reply_with_error(400, param="temperature")
    answer = ask(temperature=9)
    assert answer.reason == "bad_setting"
    assert "operator" in answer.text


@pytest.mark.parametrize("extra_body", [{"stream": True}, {"n": 2}, {"a": {1}}, {"a": "\ud800"}, 1])
def test_further_fields_that_cannot_work_are_refused(extra_body):
    with pytest.raises((TypeError, ValueError), match="extra_body"):
        Model(extra_body=extra_body)


def test_an_answer_shows_the_model_that_the_server_names(server, assistant, ask):
    server.script = reply_with_stream(
        encode_event("fine", model="tiny-0613"), encode_event(model=""), DONE
    )
    assert ask(assistant, "q").model == "tiny-0613"
    server.script = reply_with_error()
    assert ask(assistant, "q").model is None


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "120"}, 120),
        ({"Retry-After": "86400"}, 300),
        ({"Retry-After": "5"}, 30),
        ({"Retry-After": "0"}, 30),
        ({"Retry-After": "soon"}, 30),
        ({"Retry-After": formatdate(2**33, usegmt=True)}, 300),
    ],
)
def test_retry_after_can_only_lengthen_the_opening(server, assistant, ask, headers, seconds):
    server.script = lambda request: Response([b"{}"], 429, headers)
    assert [ask(assistant, "q").retry_after for _ in range(4)] == [None, None, seconds, seconds]


def test_consecutive_streams_share_a_connection(server, assistant, monkeypatch):
    monkeypatch.setattr(_server, "DRAIN_TIMEOUT", 30)
    server.script = lambda request: Response([encode_event("fine"), DONE], headers=SSE)
    assert {list(assistant.stream("q"))[-1].source for _ in range(20)} == {"model"}
    assert server.accepted == 1
