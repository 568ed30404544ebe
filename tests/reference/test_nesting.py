"""A guarded call inside another of the same breaker: one failure counts once, and it recovers."""

import asyncio
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context, copy_context
from threading import Barrier
from unittest.mock import Mock
from weakref import ref

import pytest
import trio

from breaker_reference import Skipped
from tests.reference.support import (
    add_failure,
    count_in_flight,
    get_status,
    open_breaker,
    raise_error,
    try_call,
)

# Each takes a breaker and a service, and gives a function that calls the service two deep or more.


def nest_functions(breaker, service):
    return breaker(breaker(service))


def nest_recursively(breaker, service):
    @breaker
    def call_recursively(depth=30):
        return call_recursively(depth - 1) if depth else service()

    return call_recursively


def nest_blocks(breaker, service):
    @contextmanager
    def open_session():
        with breaker.guard():
            yield

    def make_call():
        with breaker.guard(), open_session(), ExitStack() as stack:
            stack.enter_context(breaker.guard())
            return service()

    return make_call


def nest_with_translated_error(breaker, service):
    @breaker
    def call_outer():
        try:
            return breaker.call(service)
        except ConnectionError:
            raise ConnectionError("in other words") from None

    return call_outer


def nest_permit_inside(breaker, service):
    @breaker
    def call_outer():
        permit = breaker.begin()
        try:
            return service()
        except ConnectionError:
            permit.end("fail")
            raise
        finally:
            permit.end("ok")

    return call_outer


def nest_streams(breaker, service):
    @breaker
    def call_inner():
        yield service()

    @breaker
    def call_outer():
        yield from call_inner()

    return lambda: [*call_outer()][-1]


def nest_tasks(breaker, service):
    @breaker
    async def call_inner():
        return service()

    @breaker
    async def call_outer():
        [answer] = await asyncio.gather(call_inner())
        return answer

    return lambda: asyncio.run(call_outer())


def nest_asyncio_thread(breaker, service):
    return lambda: asyncio.run(breaker.call(asyncio.to_thread, breaker(service)))


def nest_trio_thread(breaker, service):
    return lambda: trio.run(breaker(trio.to_thread.run_sync), breaker(service))


def nest_pool(breaker, service):
    @breaker
    def call_outer():
        with ThreadPoolExecutor(1) as threads:
            return threads.submit(breaker(service)).result()

    return call_outer


def nest_executor(breaker, service):
    @breaker
    async def call_outer():
        return await asyncio.get_running_loop().run_in_executor(None, breaker(service))

    return lambda: asyncio.run(call_outer())


def nest_permit_outside(breaker, service):
    def make_call():
        permit = breaker.begin()
        try:
            with permit.enclosing():
                return breaker.call(service)
        except ConnectionError:
            permit.end("fail")
            raise
        finally:
            permit.end("ok")

    return make_call


def nest_without_context(breaker, service):
    """As on a bare thread or a greenlet."""
    return breaker(lambda: Context().run(breaker(service)))


def make_healthy_calls(breaker, count):
    for _ in range(count):
        breaker.call(int)
    return breaker


STYLES = [
    nest_functions,
    nest_recursively,
    nest_blocks,
    nest_with_translated_error,
    nest_permit_inside,
    nest_streams,
    nest_tasks,
]
STYLES += [nest_asyncio_thread, nest_trio_thread, nest_permit_outside]
WITHOUT_CONTEXT = [nest_without_context, nest_pool, nest_executor]


@pytest.mark.parametrize("threshold", [1, 3])
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("healthy_count", [0, 20])
def test_one_failure_counts_once(build_breaker, style, healthy_count, threshold):
    breaker = make_healthy_calls(build_breaker(threshold), healthy_count)
    call = style(breaker, raise_error)
    for failures in range(threshold):
        assert get_status(breaker) == ("closed", failures)
        assert try_call(call) is ConnectionError
    assert breaker.state == "open"


@pytest.mark.parametrize("style", STYLES)
def test_a_probe_reopens_it_once_and_then_closes_it(build_breaker, clock, style):
    service = Mock(side_effect=[ConnectionError, "answer"])
    breaker = open_breaker(build_breaker(backoff_percent=200, max_cooldown=1000))
    call = style(breaker, lambda: service())
    clock.now = 10
    assert (try_call(call), breaker.snapshot().retry_after) == (ConnectionError, 20)
    clock.now = 30
    assert (call(), breaker.state) == ("answer", "closed")


@pytest.mark.parametrize("depth", [2, 5])
def test_it_recovers_where_inner_calls_have_no_context(build_breaker, clock, depth):
    breaker = open_breaker(build_breaker())
    call = breaker(lambda: "answer")
    for _ in range(depth - 1):
        call = breaker(lambda inner=call: Context().run(inner))
    clock.now = 10
    assert [try_call(call) for _ in range(depth)] == [Skipped] + (depth - 1) * ["answer"]
    assert breaker.state == "closed"


@pytest.mark.parametrize("style", WITHOUT_CONTEXT)
def test_it_recovers_through_a_pool(build_breaker, clock, style):
    breaker = open_breaker(build_breaker())
    call = style(breaker, lambda: "answer")
    clock.now = 10
    assert ([try_call(call), try_call(call)], breaker.state) == ([Skipped, "answer"], "closed")


def test_a_pools_other_jobs_are_not_inside_the_probe(build_breaker, clock):
    breaker, inside = open_breaker(build_breaker()), Barrier(2, timeout=20)
    clock.now = 10

    @breaker
    def run_probe():
        shared.submit(copy_context().run, breaker(int)).result()  # which starts the pool's thread
        inside.wait()
        inside.wait()

    with ThreadPoolExecutor(1) as shared, ThreadPoolExecutor(1) as server:
        server.submit(run_probe)
        inside.wait()
        assert shared.submit(try_call, breaker(int)).result() is Skipped
        inside.wait()
    assert breaker.state == "closed"


def test_a_probe_that_translates_its_own_skip_recovers_too(build_breaker, clock):
    breaker = open_breaker(build_breaker())

    @breaker
    def call_outer():
        with ThreadPoolExecutor(1) as threads:
            if error := threads.submit(Context().run, breaker(int)).exception():
                raise ConnectionError from error

    clock.now = 10
    assert ([try_call(call_outer), try_call(call_outer)], breaker.state) == (
        [ConnectionError, None],
        "closed",
    )


@pytest.mark.parametrize("style", [nest_functions, nest_tasks])
def test_a_success_counts_once(build_breaker, clock, style):
    breaker = open_breaker(build_breaker(probes=2))
    call = style(breaker, int)
    clock.now = 10
    assert [(call(), breaker.state)[1] for _ in range(2)] == ["half_open", "closed"]
    breaker = build_breaker(2, window=3)
    for service in (raise_error, int, raise_error):
        try_call(style(breaker, service))
    assert breaker.state == "open"


async def run_in_group(work):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(work())
    return task.result()


async def run_in_pool(work):
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(copy_context().run, asyncio.run, work()).result()


DISPATCHERS = {
    "await": lambda work: work(),
    "task": lambda work: asyncio.create_task(work()),
    "group": run_in_group,
    "to_thread": lambda work: asyncio.to_thread(asyncio.run, work()),
    "pool": run_in_pool,
}


@pytest.mark.parametrize("healthy_count", [0, 20])
@pytest.mark.parametrize("dispatcher", DISPATCHERS)
@pytest.mark.parametrize(("threshold", "depth"), [(1, 5), (3, 2)])
def test_an_inner_fallback_hides_no_outage(
    build_breaker, clock, healthy_count, dispatcher, threshold, depth
):
    breaker, service = (
        build_breaker(threshold, fallback_on=ConnectionError),
        Mock(side_effect=raise_error),
    )
    make_healthy_calls(breaker, healthy_count)

    @breaker(fallback=lambda: "fallback")
    async def call_outer():
        return service()

    for _ in range(depth - 1):

        @breaker
        async def call_outer(inner=call_outer):
            return await DISPATCHERS[dispatcher](inner)

    for failures in range(threshold):
        assert get_status(breaker) == ("closed", failures)
        assert asyncio.run(call_outer()) == "fallback"
    assert breaker.state == "open"
    clock.now = 10
    assert (asyncio.run(call_outer()), breaker.state) == ("fallback", "open")
    assert service.call_count == threshold + 1
    clock.now, service.side_effect = 20, ["answer"]
    assert (asyncio.run(call_outer()), breaker.state) == ("answer", "closed")


@pytest.mark.parametrize("style", [nest_functions, nest_streams, nest_blocks, nest_permit_outside])
def test_a_swallowed_nested_failure_counts(build_breaker, style):
    breaker = build_breaker(3)
    call = style(breaker, lambda: try_call(breaker.call, raise_error))
    for failures in range(3):
        assert get_status(breaker) == ("closed", failures)
        call()
    assert breaker.state == "open"


def test_a_swallowed_nested_failure_adds_no_success_to_a_window(build_breaker):
    breaker = build_breaker(2, window=2)
    for _ in range(2):
        breaker.call(try_call, breaker.call, raise_error)
    assert breaker.state == "open"


def test_a_batch_opens_it_and_a_retry_inside_the_probe_closes_it(build_breaker, clock):
    breaker = build_breaker(3)
    answers = breaker.call(lambda: [try_call(breaker.call, raise_error) for _ in range(4)])
    assert answers == 3 * [ConnectionError] + [Skipped]
    clock.now = 10
    breaker.call(lambda: [try_call(breaker.call, each) for each in (raise_error, int)])
    assert breaker.state == "closed"


def test_the_outer_calls_own_failure_counts_after_an_inner_success(build_breaker):
    breaker = build_breaker(2)
    for _ in range(2):
        try_call(breaker.call, lambda: raise_error(breaker.call(int)))
    assert breaker.state == "open"


def test_the_kill_switch_stops_a_call_inside_the_probe(build_breaker, clock):
    breaker = open_breaker(build_breaker(fallback=lambda: "off"))
    clock.now = 10
    assert breaker.call(lambda: breaker.kill() or breaker.call(raise_error)) == "off"
    assert breaker.state == "half_open"


def test_only_calls_inside_the_probe_and_while_it_is_in_flight_are_admitted(build_breaker, clock):
    breaker, other = open_breaker(build_breaker()), open_breaker(build_breaker())
    clock.now = 10
    held = other.begin()

    async def call_later():
        await asyncio.sleep(0)
        return try_call(breaker.call, int)

    @breaker
    async def run_probe(tasks_started):
        assert Context().run(try_call, breaker.call, int) is Skipped
        assert try_call(other.call, int) is Skipped
        tasks_started.append(asyncio.create_task(call_later()))
        raise_error()

    async def main(tasks_started):
        with suppress(ConnectionError):
            await run_probe(tasks_started)
        return await tasks_started[0]

    assert asyncio.run(main([])) is Skipped
    held.end("ok")


def test_two_breakers_each_count_the_failure_and_each_recover(build_breaker, clock):
    one, other = build_breaker(), build_breaker()
    service = Mock(side_effect=[ConnectionError, "answer"])
    call = one(other(one(other(lambda: service()))))
    assert (try_call(call), one.state, other.state) == (ConnectionError, "open", "open")
    clock.now = 10
    assert (call(), one.state, other.state) == ("answer", "closed", "closed")


def test_failures_that_only_look_nested_are_each_counted(build_breaker):
    breaker, error, together = build_breaker(99), ConnectionError(), Barrier(4, timeout=20)
    held = breaker.begin()
    try:
        breaker.call(raise_error)
    except ConnectionError:
        try_call(breaker.call, raise_error)  # a retry, whose error has the first as its context

    @breaker
    def raise_same_error(_):
        together.wait()
        raise error

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(try_call, 4 * [raise_same_error], range(4)))

    async def await_same_future():
        future = asyncio.get_running_loop().create_future()
        asyncio.get_running_loop().call_later(0.001, future.set_exception, ConnectionError())
        waiters = (breaker.call(asyncio.wait_for, future, None) for _ in range(3))
        await asyncio.gather(*waiters, return_exceptions=True)

    asyncio.run(await_same_future())
    assert breaker.snapshot().failures == 2 + 4 + 3
    held.end("abandon")


@pytest.mark.parametrize(("failure_index", "status"), [(2, ("closed", 0)), (1000, ("closed", 1))])
def test_a_batchs_successes_reset_the_count(build_breaker, failure_index, status):
    breaker = add_failure(add_failure(build_breaker(3)))
    services = 1000 * [int]
    services.insert(failure_index, raise_error)
    breaker.call(lambda: [try_call(breaker.call, service) for service in services])
    assert get_status(breaker) == status


def call_at_depth(depth, function):
    return call_at_depth(depth - 1, function) if depth else try_call(function)


def recurse_through_function(breaker):
    breaker.call(recurse_through_function, breaker)


def recurse_through_block(breaker):
    with breaker.guard():
        recurse_through_block(breaker)


@pytest.mark.parametrize("recurse", [recurse_through_function, recurse_through_block])
@pytest.mark.parametrize("is_recorded", [False, True])
def test_unbounded_recursion_counts_once(build_breaker, recurse, is_recorded):
    for depth in range(800, 804):  # the stack overflows at a different frame each time
        file = io.StringIO()
        breaker = build_breaker(2, record=file if is_recorded else None)
        assert call_at_depth(depth, lambda breaker=breaker: recurse(breaker)) is RecursionError
        assert (count_in_flight(breaker), get_status(breaker)) == (0, ("closed", 1))
        assert file.getvalue().count('"begin"') == file.getvalue().count('"end"')
        assert file.getvalue().count('"fail"') == is_recorded


def test_a_probe_that_overflows_the_stack_is_not_left_in_flight(build_breaker, clock):
    def recurse():
        clock.now += 10
        assert try_call(guarded) is not Skipped
        recurse()

    breaker = open_breaker(build_breaker(probe_timeout=None))
    guarded = breaker(raise_error)
    assert call_at_depth(800, recurse) is RecursionError
    breaker.snapshot()
    clock.now += 10
    assert (breaker.call(int), breaker.state) == (0, "closed")


def test_a_nested_failure_gives_the_probe_its_wait_and_cause(build_breaker, clock):
    breaker = open_breaker(build_breaker())
    clock.now = 10
    try_call(breaker.call, lambda: raise_error(breaker.begin().end("fail", wait=70, cause="429")))
    assert (breaker.snapshot().retry_after, breaker.snapshot().last_failure) == (70, "429")


def test_a_skip_from_before_the_probe_does_not_close_it(build_breaker, clock):
    breaker = open_breaker(build_breaker())
    clock.now = 10
    first_probe = breaker.begin()
    try:
        breaker.call(int)
    except Skipped:
        first_probe.end("abandon")
        assert try_call(breaker.call, raise_error) is ConnectionError
    assert breaker.state == "open"


@pytest.mark.parametrize("deadline", [None, 600])
def test_ended_calls_are_freed_when_each_task_starts_the_next(build_breaker, deadline):
    breaker = build_breaker(deadline=deadline)
    slow_call, live_calls = breaker.begin(), []

    @breaker
    async def start_next(remaining, tasks, done):
        call = breaker._engine.current_call.get()
        call.marker = marker = set()  # a `Call` has no weak references, but a set has
        live_calls.append(ref(marker))
        if not remaining:
            return done.set_result(sum(each() is not None for each in live_calls))
        tasks[:] = [asyncio.create_task(start_next(remaining - 1, tasks, done))]
        return await asyncio.sleep(0)

    async def main():
        await start_next(300, [], done := asyncio.Future())
        return await done

    assert asyncio.run(main()) < 5
    slow_call.end("ok")


@pytest.mark.parametrize(("depth", "width"), [(1100, 1), (30, 4)])  # 4**30 paths
@pytest.mark.parametrize("error_type", [ConnectionError, asyncio.CancelledError])
@pytest.mark.parametrize("is_each_guarded", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_task_that_many_wait_for_raises_its_own_error(
    build_breaker, depth, width, error_type, is_each_guarded
):
    breaker = add_failure(build_breaker(10_000))

    async def wait_for_all(tasks):
        await asyncio.gather(*tasks)

    async def main():
        source = asyncio.Future()
        stage = [asyncio.create_task(breaker.call(wait_for_all, [source]))]
        first, wait = stage[0], breaker(wait_for_all) if is_each_guarded else wait_for_all
        for _ in range(depth):
            stage = [asyncio.create_task(wait(stage)) for _ in range(width)]
        await asyncio.sleep(0)
        source.set_exception(error_type) if error_type is ConnectionError else first.cancel()
        return await asyncio.gather(*stage, return_exceptions=True)

    assert {type(error) for error in asyncio.run(main())} == {error_type}
    assert count_in_flight(breaker) == 0
    assert (breaker.snapshot().failures > 1) == (error_type is ConnectionError)
