"""A timeout is a failure wherever it is set, and any other cancellation is not."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import anyio
import gevent
import pytest
import trio

from breaker_reference import DeadlineExceeded, Skipped
from tests.reference.support import (
    add_failure,
    get_outcome,
    get_status,
    try_call,
    wait_forever,
)

SHORT_TIMEOUT = 0.002
BACKENDS = pytest.mark.parametrize("backend", ["asyncio", "trio"])


async def start_task(work):
    task = asyncio.ensure_future(work)
    await asyncio.sleep(0)
    return task


async def time_out_task(call):
    await asyncio.wait_for(await start_task(call()), SHORT_TIMEOUT)


async def time_out_gather(call):
    await asyncio.wait_for(asyncio.gather(await start_task(call())), SHORT_TIMEOUT)


async def time_out_task_group(call):
    async with asyncio.timeout(SHORT_TIMEOUT), asyncio.TaskGroup() as group:
        group.create_task(call())


async def time_out_with_slow_cleanup(call):
    async with asyncio.timeout(SHORT_TIMEOUT):
        try:
            await call()
        finally:
            await asyncio.sleep(SHORT_TIMEOUT)


async def time_out_in_exit_stack(call):
    @asynccontextmanager
    async def limit_time():
        async with asyncio.timeout(SHORT_TIMEOUT):
            yield

    async with AsyncExitStack() as stack:
        await stack.enter_async_context(limit_time())
        await call()


async def time_out_in_custom_manager(call):
    class Limit:
        async def __aenter__(self):
            self.timer = await asyncio.timeout(SHORT_TIMEOUT).__aenter__()

        async def __aexit__(self, *exception):
            await self.timer.__aexit__(*exception)

    async with Limit():
        await call()


async def time_out_in_stream(call):
    async def generate_items():
        async with asyncio.timeout(SHORT_TIMEOUT):
            await asyncio.gather(await start_task(call()))
        yield

    async for _ in generate_items():
        pass


async def time_out_among_many_waiters(call):
    async def await_task():
        await task

    task = await start_task(call())
    waiters = [asyncio.create_task(await_task()) for _ in range(500)]
    await asyncio.sleep(0)
    try:
        await asyncio.wait_for(task, SHORT_TIMEOUT)
    finally:
        await asyncio.wait(waiters)


async def cancel_task(call):
    async with asyncio.timeout(60):
        (task := await start_task(call())).cancel()
        await task


async def cancel_after_earlier_timeout(call):
    with suppress(TimeoutError):
        async with asyncio.timeout(0) as earlier_timeout:
            await wait_forever()
    assert earlier_timeout.expired()
    asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
    await call()


async def cancel_by_failing_sibling(call):
    async def fail_sibling():
        raise KeyError

    async with asyncio.TaskGroup() as group:
        group.create_task(fail_sibling())
        await call()


TIMEOUTS = [time_out_task, time_out_gather, time_out_task_group, time_out_with_slow_cleanup]
TIMEOUTS += [time_out_in_custom_manager, time_out_in_exit_stack, time_out_in_stream]
TIMEOUTS += [time_out_among_many_waiters]
CANCELS = [cancel_task, cancel_after_earlier_timeout, cancel_by_failing_sibling]


@pytest.mark.parametrize("stop", TIMEOUTS + CANCELS)
def test_asyncio(build_breaker, stop):
    breaker = add_failure(build_breaker(9))
    with pytest.raises((TimeoutError, asyncio.CancelledError, ExceptionGroup)):
        asyncio.run(stop(breaker(wait_forever)))
    assert get_outcome(breaker) == ("fail" if stop in TIMEOUTS else "abandon")


def test_a_timeout_after_a_cancellation_of_the_same_waiting_task(build_breaker):
    async def call_twice():
        with suppress(asyncio.CancelledError):
            await breaker.call(wait_forever)
        timeout.reschedule(0)
        await breaker.call(wait_forever)

    async def main():
        nonlocal timeout
        async with asyncio.timeout(None) as timeout:
            task = await start_task(call_twice())
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
            await task

    breaker, timeout = add_failure(build_breaker(9)), None
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert get_outcome(breaker) == "fail"


def test_the_call_after_the_third_timeout_is_skipped(build_breaker):
    async def main(call):
        for _ in range(3):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(call(), SHORT_TIMEOUT)
        with pytest.raises(Skipped):
            await call()

    asyncio.run(main(build_breaker(3)(wait_forever)))


@BACKENDS
@pytest.mark.parametrize("outcome", ["fail", "abandon"])
@pytest.mark.parametrize("in_child", [False, True])
def test_cancel_scopes(build_breaker, backend, outcome, in_child):
    breaker = add_failure(build_breaker(9))

    @breaker
    async def make_call(scope):
        if outcome == "fail":
            scope.deadline = anyio.current_time() + SHORT_TIMEOUT
        else:
            scope.cancel()
        await anyio.sleep_forever()

    async def main():
        with anyio.CancelScope() as scope:
            async with anyio.create_task_group() as group:
                group.start_soon(make_call, scope) if in_child else await make_call(scope)

    anyio.run(main, backend=backend)
    assert get_outcome(breaker) == outcome


def test_gevent(build_breaker):
    breaker = add_failure(build_breaker(9))
    worker = gevent.spawn(breaker(gevent.sleep), 60)
    gevent.sleep(0)
    worker.kill()
    assert get_outcome(breaker) == "abandon"
    with gevent.Timeout(SHORT_TIMEOUT, False):
        breaker.call(gevent.sleep, 60)
    assert get_outcome(breaker) == "fail"


def test_a_permit_distinguishes_a_timeout_from_a_cancellation(build_breaker):
    async def make_call():
        permit = await breaker.begin_async()
        try:
            await wait_forever()
        except BaseException as error:
            permit.interrupted(error)
            raise

    breaker = add_failure(build_breaker(9))
    for stop, outcome in ((cancel_task, "abandon"), (time_out_gather, "fail")):
        with suppress(TimeoutError, asyncio.CancelledError):
            asyncio.run(stop(make_call))
        assert get_outcome(breaker) == outcome


def test_abandon_on_can_exclude_a_callers_timeout(build_breaker):
    breaker = add_failure(build_breaker(9, abandon_on=asyncio.CancelledError))
    with pytest.raises(TimeoutError):
        asyncio.run(time_out_task(breaker(wait_forever)))
    assert get_outcome(breaker) == "abandon"


@BACKENDS
def test_a_deadline_stops_a_hanging_call_and_no_other(build_breaker, backend):
    healthy, hanging = (
        add_failure(build_breaker(9, deadline=each)) for each in (60, SHORT_TIMEOUT)
    )
    anyio.run(healthy(anyio.sleep), 0, backend=backend)
    with pytest.raises(DeadlineExceeded):
        anyio.run(hanging(anyio.sleep_forever), backend=backend)
    assert (get_outcome(healthy), get_outcome(hanging)) == ("ok", "fail")


@BACKENDS
@pytest.mark.parametrize("ignored_error", [False, True])
def test_work_that_suppresses_the_cancellation_is_still_a_failure(
    build_breaker, backend, ignored_error
):
    breaker = add_failure(build_breaker(9, deadline=SHORT_TIMEOUT, abandon_on=KeyError))

    @breaker
    async def suppress_cancellation():
        with suppress(asyncio.CancelledError, trio.Cancelled):
            await anyio.sleep_forever()
        if ignored_error:
            raise KeyError

    with suppress(KeyError):
        anyio.run(suppress_cancellation, backend=backend)
    assert get_outcome(breaker) == "fail"


@pytest.mark.parametrize(("seconds", "outcome"), [(5, "ok"), (5.000001, "fail")])
@pytest.mark.parametrize("style", ["function", "block", "stream", "coroutine", "permit"])
def test_a_call_that_cannot_be_stopped_fails_after_its_deadline(
    build_breaker, clock, style, seconds, outcome
):
    breaker = add_failure(build_breaker(9, deadline=5))

    def run_slowly():
        clock.now += seconds
        return "late"

    def generate_items():
        yield run_slowly()

    async def block_event_loop():
        return run_slowly()

    match style:
        case "function":
            assert breaker.call(run_slowly) == "late"
        case "block":
            with breaker.guard():
                run_slowly()
        case "stream":
            for _ in breaker.call(generate_items):
                clock.now += 100  # the reader's time is not the service's
        case "coroutine":
            assert asyncio.run(breaker.call(block_event_loop)) == "late"
        case "permit":
            permit = breaker.begin()
            run_slowly()
            permit.end("ok")
    assert get_outcome(breaker) == outcome


def test_calls_that_never_return_open_it(build_breaker, clock):
    breaker = build_breaker(3, deadline=5)
    for _ in range(3):
        breaker.begin()
    clock.now = 6
    with pytest.raises(Skipped):
        breaker.begin()


def test_a_timeout_reaches_a_call_through_many_tasks(build_breaker):
    breaker = add_failure(build_breaker(9))

    async def await_task(task):
        await task

    async def main():
        task = asyncio.create_task(breaker.call(wait_forever))
        for _ in range(100):
            task = asyncio.create_task(await_task(task))
        await asyncio.sleep(0)
        await asyncio.wait_for(task, SHORT_TIMEOUT)

    assert try_call(asyncio.run, main()) is TimeoutError
    assert get_outcome(breaker) == "fail"


@pytest.mark.parametrize(("threshold", "status"), [(1, ("open", 0)), (2, ("closed", 1))])
def test_a_nested_call_that_hangs_counts_once(build_breaker, clock, threshold, status):
    breaker = build_breaker(threshold, deadline=5)
    with breaker.guard(), breaker.guard(), breaker.guard():
        clock.now = 6
        assert get_status(breaker) == status
    assert get_status(breaker) == status


def test_a_call_that_expires_during_a_healthy_nested_call_still_fails(build_breaker, clock):
    breaker = build_breaker(deadline=5)
    with breaker.guard():
        clock.now = 4
        with breaker.guard():
            clock.now = 6
            assert breaker.state == "closed"
        clock.now = 12
        assert breaker.state == "open"
