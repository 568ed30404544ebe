"""Work that runs later than it is called: coroutines, deadlines and both kinds of generator."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress

import pytest

from breaker_reference import DeadlineExceeded, Skipped
from tests.reference.support import (
    add_failure,
    get_outcome,
    open_breaker,
    raise_error,
    try_call,
    wait_forever,
)

SHORT_TIMEOUT = 0.001


async def wait_in_block(breaker):
    async with breaker.guard():
        await wait_forever()


async def wait_in_stream(breaker):
    @breaker
    async def generate_items():
        yield "first"
        await wait_forever()

    return [item async for item in generate_items()]


BLOCKING_CALLS = [
    lambda b: b(wait_forever)(),
    lambda b: b.call(wait_forever),
    wait_in_block,
    wait_in_stream,
]


def generate_words():
    yield "half"
    raise_error()


async def generate_words_async():
    for word in generate_words():
        yield word


@pytest.mark.parametrize(
    "function", [wait_forever, generate_words, generate_words_async, lambda: generate_words()]
)
def test_work_is_no_success_before_it_has_run(build_breaker, clock, function):
    breaker = open_breaker(build_breaker())
    clock.now = 10
    for work in (breaker(function)(), breaker.call(function)):
        getattr(work, "close", bool)()
    assert breaker.state != "closed"
    assert breaker.begin().found == "half_open"


def test_a_coroutine_is_classified_when_it_is_awaited(build_breaker):
    breaker = build_breaker()
    work = breaker.call(wait_forever)
    open_breaker(breaker)
    with pytest.raises(Skipped):
        asyncio.run(work)


@pytest.mark.parametrize("style", BLOCKING_CALLS)
def test_the_deadline_is_a_failure(build_breaker, style):
    breaker = build_breaker(deadline=SHORT_TIMEOUT)
    with pytest.raises(DeadlineExceeded, match=r"no answer within 0\.001 s"):
        asyncio.run(style(breaker))
    assert breaker.state == "open"


@pytest.mark.parametrize("style", BLOCKING_CALLS)
def test_a_callers_timeout_is_a_failure(build_breaker, style):
    breaker = build_breaker(deadline=60)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(style(breaker), SHORT_TIMEOUT))
    assert breaker.state == "open"


def test_a_timeout_inside_the_call_is_a_failure(build_breaker):
    breaker = build_breaker()

    @breaker
    async def ask_model():
        await asyncio.wait_for(wait_forever(), SHORT_TIMEOUT)

    with pytest.raises(TimeoutError):
        asyncio.run(ask_model())
    assert breaker.state == "open"


def read_items(stream, items, stop=False):
    for item in stream:
        items.append(item)
        if stop:
            stream.close()


def read_items_async(stream, items, stop=False):
    async def read_stream():
        async for item in stream:
            items.append(item)
            if stop:
                await stream.aclose()

    asyncio.run(read_stream())


STREAMS = pytest.mark.parametrize(
    ("function", "read"), [(generate_words, read_items), (generate_words_async, read_items_async)]
)


@STREAMS
def test_a_fallback_replaces_a_skipped_stream_and_never_continues_a_partial_one(
    build_breaker, function, read
):
    stream, items = (
        build_breaker(fallback=lambda: ["fallback"], fallback_on=Exception)(function),
        [],
    )
    with pytest.raises(ConnectionError):
        read(stream(), items)
    assert items == ["half"]
    read(stream(), items)
    assert items == ["half", "fallback"]


@STREAMS
def test_a_stream_that_its_reader_stops_is_a_success(build_breaker, clock, function, read):
    breaker = open_breaker(build_breaker())
    clock.now = 10
    read(breaker(function)(), [], stop=True)
    assert breaker.state == "closed"


@pytest.mark.parametrize("reaction", ["passes it on", "raises another", "swallows it"])
def test_an_error_that_the_reader_throws_in_is_an_abandon(build_breaker, reaction):
    breaker = add_failure(build_breaker(9))

    @contextmanager
    def handle_error():
        try:
            yield
        except KeyError:
            if reaction == "passes it on":
                raise
            if reaction == "raises another":
                raise LookupError from None

    @contextmanager
    @breaker
    def open_session():
        with handle_error():
            yield

    @asynccontextmanager
    @breaker
    async def open_async_session():
        with handle_error():
            yield

    async def use_session():
        async with open_async_session():
            raise KeyError

    with suppress(LookupError), open_session():
        raise KeyError
    with suppress(LookupError):
        asyncio.run(use_session())
    assert get_outcome(breaker) == "abandon"


def test_sending_throwing_and_closing_reach_an_async_generator(build_breaker):
    closed = []

    @build_breaker()
    async def echo_items():
        try:
            yield (yield)
        except KeyError:
            yield "caught"
        finally:
            closed.append(True)

    async def exchange_items(stream):
        replies = await anext(stream), await stream.asend("sent"), await stream.athrow(KeyError())
        await stream.aclose()
        return replies, closed.copy()

    assert asyncio.run(exchange_items(echo_items())) == ((None, "sent", "caught"), [True])


def test_a_stream_that_is_dropped_after_an_item_is_a_success(build_breaker):
    async def read_first_item():
        async for _ in breaker(generate_words_async)():
            break

    breaker = add_failure(build_breaker(9))
    next(breaker(generate_words)())
    assert get_outcome(breaker) == "ok"
    add_failure(breaker)
    asyncio.run(read_first_item())
    assert get_outcome(breaker) == "ok"


def test_a_generator_that_is_closed_inside_a_block_is_a_success(build_breaker, clock):
    def generate_items():
        with breaker.guard():
            yield

    async def generate_items_async():
        async with breaker.guard():
            yield

    breaker = build_breaker()
    for function, read in ((generate_items, read_items), (generate_items_async, read_items_async)):
        open_breaker(breaker)
        clock.now += 10
        read(function(), [], stop=True)
        assert breaker.state == "closed"


def test_streams_that_interleave_are_separate_calls(build_breaker):
    breaker = build_breaker(9)
    streams = [breaker(generate_words)() for _ in range(4)]
    assert [next(stream) for stream in streams] == 4 * ["half"]
    assert [try_call(next, stream) for stream in reversed(streams)] == 4 * [ConnectionError]
    assert breaker.snapshot().failures == 4


def test_a_returned_coroutine_that_never_runs_causes_no_warning(build_breaker):
    async def cancel_before_start():
        task = asyncio.create_task(breaker.call(lambda: wait_forever()))
        task.cancel()
        await asyncio.wait([task])

    breaker = add_failure(build_breaker(9))
    asyncio.run(cancel_before_start())
    assert get_outcome(breaker) == "abandon"
