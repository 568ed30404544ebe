"""How a body is classified, in each provider's format and however its bytes are chunked."""

import gzip
import json
import math
import zlib
from compression import zstd
from typing import get_args

import httpx2
import pytest
from openai.types.responses import ResponseError

from breaker_reference.http.events import MAX_SIZE
from examples.scripted_server import DONE, SSE, encode_event
from tests.http.support import (
    ABANDON,
    CHAT,
    FAIL,
    GEMINI,
    MESSAGES,
    OK,
    RESPONSES,
    create_mock_client,
    encode_data,
)

JSON = {"Content-Type": "application/json"}
WORD, STOP = encode_event("word"), encode_event(finish="stop")
ERROR = encode_data(error={"message": "out of memory"})
PING = encode_data(type="ping")
CREATED = encode_data(type="response.created", response={"error": None})
COMPLETED = encode_data(type="response.completed", response={"error": None})
MESSAGE_START = encode_data(type="message_start")
CANDIDATE = {"candidates": [{"content": {"parts": [{"text": "a"}]}}]}
LAST_CANDIDATE = {"candidates": [{"finishReason": "STOP"}]}
GEMINI_WORD, GEMINI_STOP = encode_data(**CANDIDATE), encode_data(**LAST_CANDIDATE)
VERTEX = "/v1/projects/p/locations/l/publishers/anthropic/models/claude:streamRawPredict"


def encode_json(value):
    return json.dumps(value, indent=2).encode()


def send_body(path, body, headers, chunk_size=2**16, status=200, method="POST"):
    """Return the snapshot after one failure and then this response, read raw."""
    chunks = [body[start : start + chunk_size] for start in range(0, len(body), chunk_size)]
    client, transport = create_mock_client(
        lambda request: httpx2.Response(status, content=iter(chunks), headers=headers)
    )
    breaker = transport.breaker_for("a.invalid")
    breaker.begin().end("fail")
    with client.stream(method, f"http://a.invalid{path}") as response:
        assert b"".join(response.iter_raw()) == body
    return breaker.snapshot()


STREAMS = {
    "chat": (CHAT, WORD + STOP + DONE, OK),
    "chat without [DONE]": (CHAT, WORD + STOP + encode_event(choices=[]), OK),
    "chat without a finish_reason": (CHAT, WORD + DONE.strip(), OK),
    "chat about errors": (CHAT, encode_event('{"error": 1}', error=None) + DONE, OK),
    "chat that quotes a finish_reason": (CHAT, encode_event('"finish_reason": "stop"'), FAIL),
    "chat that ends early": (CHAT, WORD + PING * 9, FAIL),
    "chat with half an event": (CHAT, WORD[:20], FAIL),
    "chat with no event": (CHAT, b": wait\n\n", FAIL),
    "chat with an error": (CHAT, WORD + ERROR + WORD * 20 + DONE, FAIL),
    "chat with an unterminated error": (CHAT, STOP + ERROR.strip(), FAIL),
    "chat with an event named error": (CHAT, WORD + b"event: error\ndata: {}\n\n" + DONE, FAIL),
    "chat with a malformed event": (CHAT, WORD + b'data: {"choi\n\n' + WORD * 20 + DONE, FAIL),
    "chat on Azure": ("/openai/deployments/d/chat/completions?api-version=1", ERROR, FAIL),
    "llama.cpp": (CHAT, WORD + b'error: {"code": 500}\n\n' + DONE, FAIL),
    "Groq": (CHAT, encode_event("a", "stop", x_groq={"error": "over capacity"}) + DONE, FAIL),
    "DeepSeek": (CHAT, encode_event("a", "insufficient_system_resource") + DONE, FAIL),
    "aborted": (CHAT, encode_event("a", "aborted") + DONE, FAIL),
    "Responses": (RESPONSES, CREATED + COMPLETED, OK),
    "Responses at the token limit": (RESPONSES, encode_data(type="response.incomplete"), OK),
    "Responses on OpenRouter": (RESPONSES, CREATED + b'data: {"type":"response.done"}\n\n', OK),
    "Responses with a name and no type": (
        RESPONSES,
        b"event: response.completed\ndata: {}\n\n",
        OK,
    ),
    "Responses that quotes a type": (RESPONSES, encode_data(delta="response.completed"), FAIL),
    "vLLM with an infinite logprob": (CHAT, encode_event("a", "stop", logprob=-math.inf), OK),
    "chat with half a surrogate pair": (CHAT, b'data: {"a": "\\ud83d"}\n\n' + STOP, OK),
    "Gemini with spaces": (GEMINI, b'data: {"candidates" : [{"finishReason" : "STOP"}]}\n\n', OK),
    "Responses that ends early": (RESPONSES, CREATED, FAIL),
    "Responses that fails": (RESPONSES, encode_data(type="response.failed") + DONE, FAIL),
    "messages": (MESSAGES, MESSAGE_START + PING + encode_data(type="message_stop"), OK),
    "messages that ends early": (MESSAGES, MESSAGE_START + PING, FAIL),
    "messages on Vertex that ends early": (VERTEX, MESSAGE_START, FAIL),
    "Gemini": (GEMINI, (GEMINI_WORD + GEMINI_STOP).replace(b"\n", b"\r\n"), OK),
    "Gemini with a blocked prompt": (GEMINI, encode_data(promptFeedback={"blockReason": "X"}), OK),
    "Gemini without a finishReason": (GEMINI, GEMINI_WORD, FAIL),
    "Gemini with bare JSON": (GEMINI, GEMINI_STOP + encode_json({"error": {"code": 503}}), FAIL),
    "Gemini with a bare 400": (
        GEMINI,
        GEMINI_WORD + encode_json({"error": {"code": 400}}),
        ABANDON,
    ),
    "another feed with an error key": ("/events", ERROR, OK),
    "another feed like a model's": ("/events", WORD, OK),
    "JSON-RPC": ("/mcp", encode_data(jsonrpc="2.0", id=1, error={"code": -32602}), OK),
}
DOCUMENTS = {
    "chat": (CHAT, {"choices": [{"finish_reason": "stop"}], "error": None}, OK),
    "chat with a 429": (CHAT, {"error": {"code": 429}}, FAIL),
    "chat with a 400": (CHAT, {"error": {"code": 400}}, ABANDON),
    "chat with an error in the choice": (CHAT, {"choices": [{"error": {"code": 502}}]}, FAIL),
    "chat that was aborted": (CHAT, {"choices": [{"finish_reason": "abort"}]}, FAIL),
    "Responses in the background": (RESPONSES, {"status": "queued", "error": None}, OK),
    "Responses that failed": (RESPONSES, {"error": {"code": "server_error"}}, FAIL),
    "messages": (MESSAGES, {"type": "message", "stop_reason": "end_turn"}, OK),
    "Gemini's array": (GEMINI, [CANDIDATE, LAST_CANDIDATE], OK),
    "Gemini's array that ends early": (GEMINI, [CANDIDATE], FAIL),
    "Gemini's array with an error": (GEMINI, [LAST_CANDIDATE, {"error": {"code": 503}}], FAIL),
    "another endpoint": ("/v1/threads/t/messages", {"error": "the job failed"}, OK),
}


@pytest.mark.parametrize("case", STREAMS)
def test_stream(case):
    path, body, expected = STREAMS[case]
    for headers, chunk_size in [(SSE, 1), (SSE, 2**16), ({}, 7)]:
        assert send_body(path, body, headers, chunk_size).failures == expected


@pytest.mark.parametrize("case", DOCUMENTS)
def test_json_document(case):
    path, value, expected = DOCUMENTS[case]
    for padding, chunk_size in [(b"", 2**16), (b"\xef\xbb\xbf\n \n\n", 1)]:
        assert send_body(path, padding + encode_json(value), JSON, chunk_size).failures == expected


@pytest.mark.parametrize("body", [b"", b"<h1>Log in</h1>", b'{"choices": ['])
def test_a_model_reply_that_is_not_json_is_a_failure(body):
    assert send_body(CHAT, body, {}).failures == FAIL


def test_fetching_a_stored_error_is_a_success():
    assert send_body(RESPONSES, ERROR, SSE, method="GET").failures == OK


@pytest.mark.parametrize("code", get_args(ResponseError.model_fields["code"].annotation))
def test_each_error_code_in_the_openai_sdk(code):
    is_outage = code in ("server_error", "rate_limit_exceeded", "vector_store_timeout")
    for event in (
        encode_data(type="error", code=code),
        encode_data(type="error", error={"code": code}),
        encode_data(type="response.failed", response={"error": {"code": code}}),
    ):
        assert send_body(RESPONSES, CREATED + event, SSE).failures == (
            FAIL if is_outage else ABANDON
        )


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ({"code": "context_length_exceeded"}, ABANDON),
        ({"type": "invalid_request_error"}, ABANDON),
        ({"type": "request_too_large"}, ABANDON),
        ({"status": "422"}, ABANDON),
        ({"code": 403, "metadata": {"reasons": ["violence"]}}, ABANDON),
        ({"message": "Your input exceeds the context window of this model"}, ABANDON),
        ({"code": "model_not_found", "type": "invalid_request_error"}, ABANDON),
        ({"code": "invalid_value"}, ABANDON),
        ({"code": "unsupported_parameter"}, ABANDON),
        ({"code": "validation_error"}, ABANDON),
        ({"type": "BadRequestError"}, ABANDON),
        ({"type": "invalid_request_message_order", "code": "3230"}, ABANDON),
        ({"message": "no", "http_status_code": 422}, ABANDON),
        ({"code": 502, "metadata": {"error_type": "image_download_failed"}}, ABANDON),
        ("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096", ABANDON),
        ("the input length exceeds the context length", ABANDON),
        ("prompt too long; exceeded max context length by 4 tokens", ABANDON),
        ("Input prompt (2716 tokens) is too long and exceeds limit of 2048", ABANDON),
        ("The decoder prompt (length 9000) is longer than the maximum model length", ABANDON),
        ("Please reduce the length of the messages or completion.", ABANDON),
        ("the request took too long", FAIL),
        ({"code": "invalid_response"}, FAIL),
        ({"type": "overloaded_error"}, FAIL),
        ({"code": 429, "type": "invalid_request_error"}, FAIL),
        ({"code": 400, "message": "Your credit balance is too low"}, FAIL),
    ],
)
def test_an_error_event_is_an_abandon_only_if_it_blames_the_request(error, expected):
    assert send_body(MESSAGES, encode_data(type="error", error=error), SSE).failures == expected


@pytest.mark.parametrize(
    ("body", "last_failure"),
    [
        (encode_data(error={"code": 503, "message": "a prompt"}), "HTTP 503"),
        (encode_data(error={"code": "a prompt", "type": "a prompt"}), "ErrorInBody"),
        (b"data: a prompt\n\n", "MalformedEvent"),
        (WORD, "IncompleteBody"),
    ],
)
def test_last_failure_holds_no_text_from_the_body(body, last_failure):
    assert send_body(CHAT, body, SSE).last_failure == last_failure


def test_an_oversized_event_is_classified_by_its_start_and_end():
    image = {"data": "A" * (MAX_SIZE + 2**18)}
    for path, event, expected in [
        (RESPONSES, encode_data(type="response.completed", response=image), OK),
        (RESPONSES, encode_data(type="response.failed", response=image), FAIL),
        (RESPONSES, encode_data(type="response.output_item.done", item=image), FAIL),
        (GEMINI, encode_data(candidates=[{"content": image, "finishReason": "STOP"}]), OK),
        (GEMINI, encode_data(candidates=[{"content": image}]), FAIL),
        (CHAT, encode_json({"choices": [image]}), OK),
    ]:
        for chunk_size in (2**16, len(event)):
            assert send_body(path, event, {}, chunk_size).failures == expected


@pytest.mark.parametrize(
    ("encoding", "body", "expected"),
    [
        ("gzip", gzip.compress(WORD + DONE), OK),
        ("gzip", gzip.compress(WORD) + gzip.compress(ERROR + DONE), FAIL),
        ("gzip", gzip.compress(WORD + DONE)[:20], FAIL),
        ("gzip", WORD + DONE, FAIL),
        ("deflate", zlib.compress(WORD + DONE), OK),
        ("zstd", zstd.compress(WORD + DONE), OK),
    ],
    ids=range(6),
)
def test_a_compressed_reply_is_parsed(encoding, body, expected):
    for chunk_size in (1, 2**16):
        assert (
            send_body(CHAT, body, {"Content-Encoding": encoding}, chunk_size).failures == expected
        )


def test_a_byte_range_of_a_compressed_file_is_a_success():
    part = gzip.compress(bytes(range(256)))[40:80]
    assert send_body("/file", part, {"Content-Encoding": "gzip"}, status=206).failures == OK


@pytest.mark.parametrize(
    ("path", "status", "error", "expected"),
    [
        (CHAT, 429, {"message": "Request too large for gpt-5 on tokens per min"}, ABANDON),
        (CHAT, 500, {"type": "exceed_context_size_error"}, ABANDON),
        (
            CHAT,
            500,
            {"code": 500, "message": "input (900 tokens) is too large to process"},
            ABANDON,
        ),
        (CHAT, 429, {"code": "insufficient_quota"}, FAIL),
        (CHAT, 500, {"type": "invalid_request_error"}, FAIL),
        (CHAT, 500, None, FAIL),
        ("/other", 500, {"type": "exceed_context_size_error"}, FAIL),
    ],
)
def test_an_error_status_that_blames_the_request_is_an_abandon(path, status, error, expected):
    assert send_body(path, encode_json({"error": error}), JSON, 9, status).failures == expected


@pytest.mark.parametrize(
    ("status", "content", "expected"),
    [(204, iter([]), OK), (200, ERROR, FAIL), (503, iter([b"unread"]), FAIL)],
    ids=["no body", "a buffered body", "an error status"],
)
def test_a_call_ends_immediately_if_nothing_need_be_read(status, content, expected):
    client, transport = create_mock_client(lambda r: httpx2.Response(status, content=content))
    transport.breaker_for("a.invalid").begin().end("fail")
    with client.stream("POST", f"http://a.invalid{CHAT}"):
        assert transport.breakers["a.invalid"].snapshot().failures == expected


@pytest.mark.parametrize(
    ("code", "expected"), [("context_length_exceeded", ABANDON), ("server_error", FAIL)]
)
def test_an_error_body_that_the_inner_transport_has_read_is_not_read_again(code, expected):
    body = encode_json({"error": {"code": code}})

    def log_response(request):
        headers = JSON | {"Content-Encoding": "gzip"}
        response = httpx2.Response(500, content=iter([gzip.compress(body)]), headers=headers)
        response.read()
        return response

    client, transport = create_mock_client(log_response)
    transport.breaker_for("a.invalid").begin().end("fail")
    assert client.post(f"http://a.invalid{CHAT}").content == body
    assert transport.breakers["a.invalid"].snapshot().failures == expected
