"""How a status or an exception is classified, through the openai SDK and a loopback server."""

import asyncio
from contextlib import suppress

import httpx2
import openai
import pytest

from breaker_reference import Skipped
from breaker_reference.http import BreakerClient
from breaker_reference.http.outcomes import parse_retry_after
from examples.scripted_server import (
    DONE,
    Response,
    ScriptedServer,
    encode_event,
    reply_with_error,
    reply_with_text,
)
from tests.assistant.support import drop_connection, reply_with_half_a_stream, reply_with_stream
from tests.http.support import (
    ABANDON,
    FAIL,
    OK,
    QUESTION,
    AsyncSdk,
    create_mock_client,
    encode_data,
)

CASES = {
    "an answer": (reply_with_text("fine"), OK),
    "a disconnect after [DONE]": (reply_with_stream(encode_event("a"), DONE, drop_connection), OK),
    "no reply": (lambda request: drop_connection(), FAIL),
    "a disconnect": (reply_with_half_a_stream, FAIL),
    "an error event": (reply_with_stream(encode_data(error={"code": 502}), DONE), FAIL),
    "a long prompt as an event": (reply_with_stream(encode_data(error={"code": 400})), ABANDON),
    "a long prompt as a 429": (reply_with_error(429, message="Request too large for"), ABANDON),
    **{status: (reply_with_error(status), FAIL) for status in (408, 429, 500, 529)},
    **{status: (reply_with_error(status), ABANDON) for status in (307, 400, 401, 404)},
}


@pytest.mark.parametrize("case", CASES)
def test_outcome(server, sdk, case):
    sdk = sdk()
    sdk.breaker.begin().end("fail")
    server.script, expected = CASES[case]
    with suppress(openai.APIError, httpx2.HTTPError):
        sdk.stream()
    assert (sdk.failures, len(server.requests)) == (expected, 1)


@pytest.mark.parametrize("status", [301, 307, 308])
def test_an_outage_behind_a_redirect_opens_the_breaker(status):
    def redirect_then_fail(request):
        is_first = request.url.path == "/old"
        return httpx2.Response(status if is_first else 503, headers={"Location": "/new"})

    client = BreakerClient(transport=httpx2.MockTransport(redirect_then_fail))
    assert [client.post("http://a.invalid/old").status_code for _ in range(3)] == [503] * 3
    with pytest.raises(Skipped, match="HTTP 503"):
        client.post("http://a.invalid/old")


@pytest.mark.parametrize(
    ("location", "settings", "expected"),
    [
        ("http://b.invalid/", {}, "closed"),
        ("/new", {}, "half_open"),
        ("http://b.invalid:port/", {}, "half_open"),
        ("http://b.invalid/", {"key": lambda request: "a.invalid"}, "half_open"),
    ],
)
def test_a_probe_succeeds_if_it_is_redirected_to_another_key(clock, location, settings, expected):
    inner = httpx2.MockTransport(lambda r: httpx2.Response(307, headers={"Location": location}))
    client = BreakerClient(transport=inner, threshold=1, clock=clock, **settings)
    breaker = client.transport.breaker_for("a.invalid")
    breaker.begin().end("fail")
    clock.now += 30
    client.post("http://a.invalid/", follow_redirects=False)
    assert breaker.state == expected


def test_the_caller_gets_the_real_reply_or_error_and_then_a_skip(server, sdk, clock):
    sdk = sdk()
    assert sdk.ask() == sdk.stream() == "a good answer"
    server.script = reply_with_error(503)
    for _ in range(3):
        with pytest.raises(openai.InternalServerError, match="scripted failure"):
            sdk.ask()
    with pytest.raises(Skipped) as skip:
        sdk.stream()
    assert (skip.value.retry_after, len(server.requests)) == (30, 5)
    clock.now, server.script = 30, reply_with_text("back")
    assert (sdk.stream(), sdk.breaker.state) == ("back", "closed")


def test_no_connection_half_a_body_and_a_timeout_are_failures(server, sdk, release):
    with ScriptedServer(reply_with_error()) as stopped:
        pass
    server.script = reply_with_stream(b'{"choices"', drop_connection)
    refused, disconnected, slow = sdk(stopped.url), sdk(), sdk()
    for each in (refused, disconnected):
        with pytest.raises(openai.APIConnectionError):
            each.ask()
    server.script = reply_with_stream(release.wait)
    with pytest.raises(openai.APITimeoutError):
        slow.ask(timeout=0.02)
    causes = [each.breaker.snapshot().last_failure for each in (refused, disconnected, slow)]
    assert causes == ["ConnectError", "RemoteProtocolError", "ReadTimeout"]


@pytest.mark.parametrize(("chunks", "failures"), [(1, OK), (0, ABANDON)])
def test_a_reader_may_stop(server, sdk, release, chunks, failures):
    sdk = sdk()
    sdk.breaker.begin().end("fail")
    server.script = reply_with_stream(encode_event("first"), release.wait)
    sdk.stream(chunks)
    assert sdk.failures == failures


def test_a_full_pool_is_not_a_failure(server, sdk, release):
    sdk = sdk(limits=httpx2.Limits(max_connections=1), margin=0)
    server.script = reply_with_stream(release.wait)
    open_stream = sdk.create(stream=True)
    for _ in range(4):
        with pytest.raises(openai.APITimeoutError):
            sdk.ask(timeout=httpx2.Timeout(60, pool=0.001))
    assert (sdk.failures, open_stream.response.is_closed) == (0, False)


def test_a_deadline_that_is_spent_waiting_for_the_pool_is_no_failure(server, sdk):
    sdk = sdk(limits=httpx2.Limits(max_connections=0), deadline=0.5)
    with pytest.raises(openai.APITimeoutError):
        sdk.ask()
    assert (sdk.failures, server.requests) == (0, [])


def test_a_callers_timeout_that_is_spent_waiting_for_the_pool_is_no_failure(server):
    sdk = AsyncSdk(server.url, {"limits": httpx2.Limits(max_connections=1)})
    open_stream = sdk.create(stream=True)
    with pytest.raises(TimeoutError):
        sdk.runner.run(asyncio.wait_for(sdk.client.chat.completions.create(**QUESTION), 0.05))
    assert (sdk.failures, open_stream.response.is_closed) == (0, False)
    sdk.close()


@pytest.mark.parametrize("hang", ["before the status", "in the body"])
@pytest.mark.parametrize(("timed_out", "failures"), [(True, FAIL), (False, ABANDON)])
def test_a_timeout_of_the_callers_is_a_failure_and_a_cancel_is_not(
    server, release, hang, timed_out, failures
):
    in_body = reply_with_stream(b"{", release.wait)
    server.script = (
        in_body if hang == "in the body" else lambda r: release.wait() and drop_connection()
    )
    sdk = AsyncSdk(server.url, {})
    sdk.breaker.begin().end("fail")

    async def ask(timeout):
        async with timeout:
            await sdk.client.chat.completions.create(**QUESTION)

    async def main():
        task = asyncio.create_task(ask(timeout := asyncio.timeout(None)))
        while not server.requests:
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.02)
        timeout.reschedule(0) if timed_out else task.cancel()
        with pytest.raises(TimeoutError if timed_out else asyncio.CancelledError):
            await task
        await asyncio.sleep(0.01)

    sdk.runner.run(main())
    sdk.close()
    assert sdk.failures == failures


@pytest.mark.parametrize(("header", "seconds"), [("120", 120), ("9999", 300), ("0", 30), ("5", 30)])
def test_retry_after_can_only_lengthen_the_opening(server, sdk, header, seconds):
    sdk = sdk(threshold=1)
    server.script = lambda request: Response([b"{}"], 429, {"Retry-After": header})
    with pytest.raises(openai.RateLimitError):
        sdk.ask()
    assert sdk.breaker.snapshot().retry_after == seconds


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        (" 1.5 ", 1.5),
        ("9" * 5000, 300),
        ("120, 120", 120),
        ("Sun, 06 Nov 1994 08:51:37 GMT", 120),
        ("Sunday, 06-Nov-94 08:51:37 GMT", 120),
        ("Sun Nov  6 08:51:37 1994", 120),
        ("Sun, 06 Nov 1994 08:00:00 GMT", None),
        *((nonsense, None) for nonsense in ("", "-5", "nan", "inf", "soon", "²")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_retry_after_is_seconds_or_a_date_on_the_servers_clock(header, seconds):
    assert (
        parse_retry_after({"retry-after": header, "date": "Sun, 06 Nov 1994 08:49:37 GMT"})
        == seconds
    )


def test_retry_after_in_milliseconds_comes_first_as_in_the_sdks():
    assert parse_retry_after({"retry-after-ms": "90500", "retry-after": "91"}) == 90.5
    assert parse_retry_after({"retry-after-ms": "soon", "retry-after": "91"}) == 91
    assert parse_retry_after({"retry-after-ms": "9" * 400}) == 300


def test_the_programs_own_error_is_no_failure():
    def yield_upload():
        raise FileNotFoundError
        yield

    client, transport = create_mock_client(lambda request: httpx2.Response(200))
    with pytest.raises(FileNotFoundError):
        client.post("http://a.invalid", content=yield_upload())
    assert transport.breakers["a.invalid"].snapshot().failures == 0
