"""What goes wrong around a model in other projects. Each test is named for the right behaviour."""

import asyncio
from threading import Event

import pytest

from breaker_assistant import Assistant, Model
from examples.scripted_server import (
    DONE,
    SSE,
    Response,
    encode_event,
    reply_with_error,
    reply_with_text,
)
from tests.assistant.support import (
    collect_items,
    drop_connection,
    reply_with_half_a_stream,
    reply_with_stream,
)


def test_a_fallback_never_carries_the_models_name_or_counts(server, assistant, ask):
    ask(assistant, "known")
    server.script = reply_with_error()
    fallbacks = [ask(assistant, "known"), ask(assistant, "new", sample="s"), ask(assistant, "new")]
    assert [answer.source for answer in fallbacks] == ["saved", "sample", "notice"]
    for answer in fallbacks:
        assert (answer.prompt_tokens, answer.completion_tokens) == (None, None)
        assert "model" not in answer.label
        assert "tiny" not in repr(answer)


def test_a_fallback_is_never_appended_to_half_a_stream(server, assistant):
    assistant.ask("q")
    server.script = reply_with_half_a_stream
    for items in (assistant.stream("q"), asyncio.run(collect_items(assistant.stream_async("q")))):
        *pieces, answer = items
        assert pieces == ["half an"]
        assert (answer.text, answer.source) == ("a good answer", "saved")


def test_a_stream_is_not_a_success_when_it_opens(server, assistant, release):
    server.script = reply_with_error()
    assistant.ask("q")
    server.script = reply_with_stream(encode_event("first"), release.wait, DONE)
    stream = assistant.stream("q")
    assert next(stream) == "first"
    assert assistant.breaker.snapshot().failures == 1
    release.set()
    assert next(stream).source == "model"
    assert assistant.breaker.snapshot().failures == 0


ENDINGS = {
    "a disconnect": [drop_connection],
    "neither a finish_reason nor [DONE]": [],
    "half a last event": [b'data: {"choi'],
    "Groq aborts": [encode_event(finish="stop", x_groq={"error": "over capacity"}), DONE],
    "DeepSeek aborts": [encode_event(finish="insufficient_system_resource"), DONE],
    "aborted": [encode_event(finish="aborted"), DONE],
    "bare JSON": [b'{\n  "error": {"code": 503}\n}\n'],
    "Zhipu aborts": [encode_event(finish="network_error"), DONE],
    "a stop after an abort": [encode_event(finish="abort"), encode_event(finish="stop"), DONE],
    "an event named error": [b"event: error\ndata: oh dear\n\n", DONE],
    "a field named error": [b'error: {"code": 500}\n\n', DONE],
    "an error in the choice": [encode_event(choices=[{"error": {"code": 502}}]), DONE],
    "an error event": [b'data: {"error": {"message": "out of memory"}}\n\n', DONE],
    "a malformed event": [b'data: {"choi\n\n', DONE],
    "finish_reason error": [encode_event(finish="error"), DONE],
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_stream_cut_short_is_a_failure_and_is_not_saved(server, assistant, ending):
    server.script = reply_with_stream(encode_event("half an"), *ENDINGS[ending])
    answer = list(assistant.stream("q"))[-1]
    assert answer.source == "notice"
    assert answer.reason == ("unusable" if ending == "a malformed event" else "cut_short")
    assert assistant.breaker.snapshot().failures == 1
    assert assistant.ask("q").source == "notice"


def test_one_users_bad_requests_do_not_trip_the_breaker(server, assistant, ask):
    server.script = reply_with_error(400, message="the question exceeds the context")
    for _ in range(4):
        answer = ask(assistant, "q", sample="would hide the cause")
        assert (answer.source, answer.reason) == ("notice", "bad_request")
        assert "the question exceeds the context" in answer.detail
    server.script = reply_with_text("fine")
    assert ask(assistant, "other").source == "model"


def close_stream(assistant):
    stream = assistant.stream("q")
    next(stream)
    stream.close()


def close_async_stream(assistant):
    async def main():
        stream = assistant.stream_async("q")
        await anext(stream)
        await stream.aclose()

    asyncio.run(main())


def cancel_task(assistant):
    async def main():
        started = asyncio.Event()

        async def read():
            async for _ in assistant.stream_async("q"):
                started.set()

        task = asyncio.create_task(read())
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())


@pytest.mark.parametrize(
    ("stop", "state"),
    [(close_stream, "closed"), (close_async_stream, "closed"), (cancel_task, "half_open")],
)
def test_a_user_who_stops_a_stream_is_no_outage(server, clock, release, stop, state):
    assistant = Assistant(Model(server.url), threshold=1, clock=clock)
    server.script = reply_with_error()
    assistant.ask("q")
    clock.now = 30
    disconnected = Event()

    def yield_forever():
        try:
            while not release.wait(0.002):
                yield encode_event("more")
        finally:
            disconnected.set()

    server.script = lambda request: Response(yield_forever(), headers=SSE)
    stop(assistant)
    assert disconnected.wait(10), "the model must not go on writing for nobody"
    assert assistant.breaker.state == state
    server.script = reply_with_error()
    answer = assistant.ask("q")
    assert (answer.reason, answer.source) == ("server_error", "notice"), "a new call; none saved"


@pytest.mark.parametrize("status", [400, 429])
@pytest.mark.parametrize("field", ["type", "code"])
def test_exhausted_credit_counts_and_promises_no_time(server, assistant, status, field):
    server.script = reply_with_error(status, **{field: "insufficient_quota"})
    replies = [assistant.ask("q") for _ in range(4)]
    assert [answer.reason for answer in replies] == ["no_credit"] * 3 + ["cooldown"]
    for answer in replies:
        assert answer.retry_after is None
        assert "try again" not in answer.text


def test_a_stale_failure_does_not_bring_the_promise_back(server, assistant):
    server.script = reply_with_half_a_stream
    stale = assistant.stream("q")
    next(stale)
    server.script = reply_with_error(402)
    for _ in range(4):  # the call in flight raises the threshold by one
        assistant.ask("q")
    assert next(stale).reason == "cut_short"
    assert assistant.ask("q").retry_after is None
