"""`stream_idle_timeout` ends a stalled stream, and never a long healthy one."""

import asyncio
import json
from contextlib import nullcontext, suppress

import anthropic
import httpx2
import openai
import pytest
import trio

from breaker_reference.http import AsyncBreakerClient, BreakerClient
from examples.scripted_server import DONE, SSE, Response, encode_event
from tests.assistant.support import drop_connection, reply_with_stream
from tests.http.support import (
    CHAT,
    GEMINI,
    NO_CERTIFICATES,
    QUESTION,
    create_mock_client,
    encode_data,
)

WORD = encode_event("word")
KEEPALIVES = [b": wait\n\n", encode_data(type="ping"), encode_data(type="keepalive"), b"\n"]
ARRAY = [
    b"[",
    *[b"{},"] * 20,
    json.dumps({"candidates": [{"finishReason": "STOP"}]}).encode(),
    b"]",
]


@pytest.mark.parametrize(
    ("path", "headers", "chunks", "is_stalled"),
    [
        (CHAT, SSE, [WORD, *KEEPALIVES] * 20 + [DONE], False),
        (CHAT, SSE, KEEPALIVES * 2 + [WORD, DONE], True),
        (CHAT, SSE, [WORD] + KEEPALIVES * 2 + [DONE], True),
        (CHAT, SSE, [b'data: {"type": "keepalive", "sequence_number": 3}\n\n'] * 8, True),
        (CHAT, SSE, [b"event: heartbeat\ndata: {}\n\n"] * 8, True),
        ("/model/m/invoke-with-response-stream", {}, [b"\0"] * 20, False),
        ("/model/m/invoke-with-response-stream", {}, [b""] * 8 + [b"\0"], True),
        (CHAT, {}, [b" "] * 20 + [b"{}"], False),
        (GEMINI, {}, ARRAY, False),
        (GEMINI, {}, [b"\n"] * 8 + ARRAY, True),
        ("/feed", SSE, [b"data: 1\n\n"] * 20, False),
        ("/feed", SSE, KEEPALIVES * 2, True),
    ],
)
def test_only_the_servers_time_between_events_counts(clock, path, headers, chunks, is_stalled):
    def yield_chunks():
        for chunk in chunks:
            clock.now += 3
            yield chunk

    client, transport = create_mock_client(
        lambda request: httpx2.Response(200, content=yield_chunks(), headers=headers),
        stream_idle_timeout=20,
        clock=clock,
    )
    expectation = pytest.raises(httpx2.ReadTimeout, match="stream_idle_timeout=20")
    with (
        expectation if is_stalled else nullcontext(),
        client.stream("POST", f"http://a.invalid{path}") as response,
    ):
        for _ in response.iter_bytes():
            clock.now += 50
    assert transport.breakers["a.invalid"].snapshot().failures == is_stalled


@pytest.mark.parametrize("stall", ["before the headers", "in silence", "with comments"])
def test_a_stall_on_a_real_connection(server, sdk, release, stall):
    def yield_comments():
        while not release.wait(0.005):
            yield b": wait\n\n"

    server.script = {
        "before the headers": lambda request: release.wait() and drop_connection(),
        "in silence": reply_with_stream(WORD, release.wait),
        "with comments": lambda request: Response(yield_comments(), headers=SSE),
    }[stall]
    sdk = sdk(stream_idle_timeout=0.05, clock=None)
    with pytest.raises((openai.APITimeoutError, httpx2.ReadTimeout)):
        sdk.stream()
    assert (sdk.failures, sdk.breaker.snapshot().last_failure) == (1, "ReadTimeout")


def test_a_sync_read_waits_only_for_the_time_that_is_left(server, release, clock):
    server.script = reply_with_stream(WORD, DONE)
    with BreakerClient(**NO_CERTIFICATES, stream_idle_timeout=600, clock=clock) as client:
        connection = client.post(server.url, json={}).extensions["network_stream"]
        assert "read" not in vars(connection)  # the next request may reuse it
        server.script = reply_with_stream(lambda: release.wait(20))
        request = client.build_request("POST", server.url, json={"stream": True}, timeout=None)

        def delay_headers(name, info):
            if name == "http11.receive_response_headers.complete":
                clock.now += 599.99

        request.extensions["trace"] = delay_headers
        with pytest.raises(httpx2.ReadTimeout):
            client.send(request)


def test_it_overrides_the_anthropic_sdks_own_idle_timeout(server, release):
    server.script = reply_with_stream(release.wait)
    http_client = BreakerClient(**NO_CERTIFICATES, stream_idle_timeout=0.05)
    with (
        anthropic.Anthropic(base_url=server.url, api_key="none", http_client=http_client) as client,
        pytest.raises((anthropic.APIConnectionError, httpx2.ReadTimeout)),
    ):
        list(client.messages.create(**QUESTION, max_tokens=1, stream=True))
    assert http_client.transport.breaker_for(server.url).snapshot().last_failure == "ReadTimeout"


def test_a_reply_that_is_not_streamed_may_take_longer(server, sdk, release):
    healthy_script = server.script
    server.script = lambda request: release.wait(0.1) or healthy_script(request)
    assert sdk(stream_idle_timeout=0.01, clock=None).ask() == "a good answer"


@pytest.mark.parametrize("library", [asyncio, trio])
def test_an_async_read_is_cancelled_under_any_inner_transport(library):
    async def yield_one_event():
        yield WORD
        await library.sleep(600)

    inner = httpx2.MockTransport(
        lambda request: httpx2.Response(200, content=yield_one_event(), headers=SSE)
    )
    client = AsyncBreakerClient(transport=inner, stream_idle_timeout=0.02)

    async def send_request():
        with suppress(httpx2.ReadTimeout):
            await client.post(f"http://a.invalid{CHAT}")

    asyncio.run(send_request()) if library is asyncio else trio.run(send_request)
    assert client.transport.breakers["a.invalid"].snapshot().last_failure == "ReadTimeout"
