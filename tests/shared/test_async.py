"""An async call waits for the store without blocking its event loop."""

import asyncio

import pytest
import trio

from breaker_reference import Breaker
from tests.shared.support import make_call, read_state, read_status, wait_until


def test_asyncio_runs_while_a_call_waits(server):
    breaker = Breaker(1, 0, name="api", store=f"{server.url}?socket_timeout=20", lag=0)

    async def await_while_frozen(coroutine):
        server.freeze()
        task = asyncio.create_task(coroutine)
        await asyncio.sleep(0.02)
        assert not task.done()
        server.thaw()
        return await task

    async def make_calls():
        for outcome in "fail", "ok":
            permit = await await_while_frozen(breaker.begin_async())
            await await_while_frozen(permit.end_async(outcome))

    asyncio.run(make_calls())
    assert read_status(server.url).state == "closed"


def test_trio_runs_while_a_call_waits(server):
    breaker, order = Breaker(1, name="api", store=f"{server.url}?socket_timeout=20"), []

    async def end_call(permit):
        await permit.end_async("fail")
        order.append("ended")

    async def make_failing_call():
        permit = await breaker.begin_async()
        server.freeze()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(end_call, permit)
            await trio.sleep(0.02)
            order.append("ran")
            server.thaw()

    trio.run(make_failing_call)
    assert (order, read_status(server.url).state) == (["ran", "ended"], "open")


def test_timeouts_open_it_before_the_next_call(create_breaker):
    make_call(breaker := create_breaker())

    async def time_out_calls():
        for _ in range(3):
            call = breaker.call(asyncio.Event().wait)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(call, 0.05)
        return make_call(breaker)

    assert asyncio.run(time_out_calls()) == "cooldown"


def test_a_cancelled_wait_counts_its_failure_and_holds_no_probe(server):
    breaker = Breaker(1, 0, name="api", store=f"{server.url}?socket_timeout=20")

    async def cancel_while_frozen(coroutine):
        server.freeze()
        task = asyncio.create_task(coroutine)
        await asyncio.sleep(0.02)
        assert task.cancel()
        await asyncio.wait([task])
        server.thaw()

    asyncio.run(cancel_while_frozen(breaker.begin().end_async("fail")))
    assert breaker.state == "open"
    asyncio.run(cancel_while_frozen(breaker.begin_async()))
    assert make_call(breaker) == "half_open"


def test_a_probe_that_is_granted_after_a_cancellation_is_released(server):
    breaker = Breaker(1, 0, name="api", store=f"{server.url}?socket_timeout=20")
    make_call(breaker, "fail")

    async def cancel_during_write():
        server.client.client_pause(20_000, all=False)
        task = asyncio.create_task(breaker.begin_async())
        await asyncio.to_thread(wait_until, lambda: server.client.info()["blocked_clients"], 1)
        task.cancel()
        await asyncio.wait([task])
        server.client.client_unpause()

    asyncio.run(cancel_during_write())
    wait_until(lambda: getattr(read_state(server.url), "live_probes", None), ())
