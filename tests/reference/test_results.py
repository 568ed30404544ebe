"""The caller gets the very object that the function returned. A future counts when it is done."""

import asyncio
import inspect
import io
import threading
import types
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import partial
from unittest.mock import AsyncMock, MagicMock

import httpx2
import openai
import pytest

from tests.reference.support import (
    add_failure,
    count_in_flight,
    get_outcome,
    open_breaker,
    raise_error,
    try_call,
    wait_forever,
)


class User:
    def __iter__(self):
        yield "name"


class AsyncResult:
    def get(self, timeout=None):
        return 1


class Paginator:
    def __await__(self):
        yield

    async def __aiter__(self):
        yield


class Emitter:
    def add_done_callback(self, callback):
        pytest.fail("this is not a future")


VALUE_FACTORIES = [User, AsyncResult, Paginator, Emitter, MagicMock, nullcontext, io.BytesIO]
VALUE_FACTORIES += [threading.Thread, lambda: map(int, "1"), lambda: Future, lambda: list[int]]


@pytest.mark.parametrize("create_value", VALUE_FACTORIES)
def test_any_other_value_is_returned_unchanged_and_is_a_success(build_breaker, clock, create_value):
    async def return_value():
        return value

    value, breaker = create_value(), add_failure(build_breaker(2))
    assert breaker.call(lambda: value) is value
    assert get_outcome(breaker) == "ok"
    open_breaker(breaker)
    clock.now = 10
    assert asyncio.run(breaker.call(return_value)) is value
    assert breaker.state == "closed"


def test_cached_results_delay_neither_the_opening_nor_the_recovery(build_breaker, clock):
    breaker = build_breaker(3)
    cache = [breaker.call(User) for _ in range(200)]
    for _ in range(3):
        try_call(breaker.call, raise_error)
    assert breaker.state == "open"
    clock.now = 10
    cache += [breaker.call(User) for _ in range(200)]
    assert breaker.state == "closed"


class RpcFuture(Exception):
    """As in gRPC: a completed future that is also an exception, and has no standard base class."""

    def add_done_callback(self, callback):
        callback(self)

    def cancelled(self):
        return False

    def exception(self):
        return self


def test_a_failed_future_of_any_class_is_a_failure(build_breaker):
    breaker, future = build_breaker(), RpcFuture()
    assert breaker.call(lambda: future) is future
    assert (breaker.state, breaker.snapshot().last_failure) == ("open", "RpcFuture")


@pytest.mark.parametrize(
    ("complete", "outcome"),
    [
        (lambda future: future.set_result(200), "ok"),
        (lambda future: future.set_result(503), "fail"),
        (lambda future: future.set_exception(OSError()), "fail"),
        (lambda future: future.set_exception(KeyError()), "abandon"),
        (lambda future: future.cancel(), "abandon"),
    ],
)
@pytest.mark.parametrize("future_type", [Future, asyncio.Future])
def test_a_future_is_classified_when_it_is_done(build_breaker, future_type, complete, outcome):
    def judge_status(status):
        return "ok" if status == 200 else "fail"

    async def main():
        future = breaker.call(future_type)
        assert (type(future), count_in_flight(breaker)) == (future_type, 1)
        complete(future)
        await asyncio.sleep(0)

    breaker = add_failure(build_breaker(9, abandon_on=KeyError, judge_result=judge_status))
    asyncio.run(main())
    assert get_outcome(breaker) == outcome


@pytest.mark.parametrize("create_future", [asyncio.create_task, asyncio.gather])
def test_a_future_that_times_out_is_a_failure(build_breaker, create_future):
    async def main():
        await asyncio.wait_for(breaker.call(lambda: create_future(wait_forever())), 0.001)

    breaker = add_failure(build_breaker(9))
    assert try_call(asyncio.run, main()) is TimeoutError
    assert get_outcome(breaker) == "fail"


def test_a_completed_asyncio_future_counts_before_the_next_call(build_breaker):
    async def raise_immediately():
        raise_error()

    async def main():
        task = breaker.call(lambda: asyncio.create_task(raise_immediately(), eager_start=True))
        with suppress(ConnectionError):
            await task
        return breaker.state

    breaker = build_breaker()
    assert asyncio.run(main()) == "open"


def test_a_future_that_is_dropped_unfinished_is_an_abandon(build_breaker):
    breaker = add_failure(build_breaker(9))
    breaker.call(Future)
    assert get_outcome(breaker) == "abandon"


def test_a_future_may_bind_its_callback_with_partial(build_breaker):
    class PendingRpcFuture(RpcFuture):
        def add_done_callback(self, callback):
            self.complete = partial(callback, self)

    breaker = add_failure(build_breaker(9))
    breaker.call(PendingRpcFuture).complete()
    assert get_outcome(breaker) == "fail"


@types.coroutine
def raise_in_generator_coroutine():
    yield
    raise_error()


@pytest.mark.parametrize(
    "function",
    [
        AsyncMock(side_effect=ConnectionError),
        inspect.markcoroutinefunction(lambda: asyncio.to_thread(raise_error)),
        raise_in_generator_coroutine,
    ],
)
def test_any_coroutine_function_can_be_awaited_with_a_sync_fallback(build_breaker, function):
    guarded = build_breaker(fallback=lambda: "fallback")(function)
    assert try_call(asyncio.run, guarded()) is ConnectionError
    assert asyncio.run(guarded()) == "fallback"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_future_fails_at_the_deadline(build_breaker, clock, is_async):
    async def create_future():
        return Future()

    breaker = build_breaker(deadline=5)
    future = asyncio.run(breaker.call(create_future)) if is_async else breaker.call(Future)
    clock.now = 6
    assert (breaker.state, future.done()) == ("open", False)


@pytest.mark.parametrize(("end", "outcome"), [("[DONE]", "ok"), ('{"error": {"a": 1}}', "fail")])
def test_an_sdk_stream_counts_when_it_is_read_inside_the_call(build_breaker, end, outcome):
    response = httpx2.Response(200, content=f'data: {{"choices": []}}\n\ndata: {end}\n\n')
    http_client = httpx2.Client(transport=httpx2.MockTransport(lambda request: response))
    client = openai.OpenAI(api_key="none", base_url="http://model.invalid", http_client=http_client)
    breaker = add_failure(build_breaker(9))

    @breaker
    def stream_chunks():
        with client.chat.completions.create(model="tiny", messages=[], stream=True) as stream:
            yield from stream

    with suppress(openai.APIError):
        assert len(list(stream_chunks())) == 1
    assert get_outcome(breaker) == outcome


def test_one_function_may_return_values_and_futures(build_breaker):
    breaker = build_breaker(9)
    return_value = breaker(lambda value: value)
    for value in (1, 2, RpcFuture(), 3, RpcFuture(), RpcFuture()):
        assert return_value(value) is value
    assert breaker.snapshot().failures == 2
