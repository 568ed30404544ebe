"""`shadow=True` decides, logs and exports as usual, and lets a skipped call run uncounted."""

import asyncio

import pytest

from breaker_reference import Skipped
from tests.reference.support import count_in_flight, open_breaker, raise_error, try_call


def call_decorated(breaker, service):
    return breaker(service)()


def call_async(breaker, service):
    async def call_service():
        return service()

    return asyncio.run(breaker.call(call_service))


def call_in_stream(breaker, service):
    return next(breaker.call(lambda: (service() for _ in "a")))


def call_in_block(breaker, service):
    with breaker.guard():
        return service()


def call_nested(breaker, service):
    return breaker.call(breaker.call, service)


@pytest.mark.parametrize(
    "call", [call_decorated, call_async, call_in_stream, call_in_block, call_nested]
)
def test_a_skipped_call_runs_uncounted_unless_it_is_killed(build_breaker, clock, call):
    breaker, events = build_breaker(shadow=True), []
    breaker.on_event(lambda event: events.append(event.kind))
    assert try_call(call, breaker, raise_error) is ConnectionError
    clock.now = 4
    assert try_call(call, breaker, raise_error) is ConnectionError
    assert call(breaker, lambda: "answer") == "answer"
    assert (breaker.snapshot().retry_after, count_in_flight(breaker)) == (6, 0)
    clock.now = 10
    assert call(breaker, lambda: "probe") == "probe"
    breaker.kill()
    assert try_call(call, breaker, int) is Skipped
    assert events == ["opened", "half_opened", "closed", "killed"]


def test_a_permit_for_a_skipped_call_counts_for_nothing(build_breaker, clock):
    breaker = open_breaker(build_breaker(shadow=True))
    during_cooldown = breaker.begin()
    clock.now = 10
    probe, during_probe = breaker.begin(), breaker.begin()
    assert (during_cooldown.found, during_probe.found) == ("open", "half_open")
    during_cooldown.end("fail")
    during_probe.end("ok")
    assert breaker.state == "half_open"
    probe.end("ok")
    assert breaker.state == "closed"


def test_the_fallback_answers_only_for_the_kill_switch(build_breaker):
    switch_values = []
    options = {"kill_switch": lambda: switch_values, "fallback": lambda: "fallback"}
    breaker = open_breaker(build_breaker(shadow=True, **options))
    assert breaker.call(lambda: "answer") == "answer"
    switch_values.append(True)
    assert breaker.call(lambda: "answer") == "fallback"
