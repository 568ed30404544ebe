"""An open breaker says why it opened, and never repeats an exception's message."""

import asyncio

import pytest

from breaker_reference import Skipped
from tests.reference.support import raise_error, try_call, wait_forever


def raise_secret():
    raise PermissionError("the key sk-secret was rejected")


def raise_group():
    raise ExceptionGroup("sk-secret", [Skipped(), OSError("sk-secret")])


def time_out_call(breaker):
    asyncio.run(asyncio.wait_for(breaker.call(wait_forever), 0.001))


@pytest.mark.parametrize(
    ("options", "fail", "expected"),
    [
        ({}, lambda b: b.call(raise_secret), "PermissionError"),
        ({"judge_error": lambda _: "fail"}, lambda b: b.call(raise_secret), "PermissionError"),
        ({"judge_result": lambda _: "fail"}, lambda b: b.call(lambda: "sk-secret"), "str"),
        ({"judge_result": lambda _: 1 / 0}, lambda b: b.call(int), "ZeroDivisionError"),
        ({}, lambda b: b.call(raise_group), "OSError"),
        ({}, time_out_call, "TimeoutError"),
        ({"deadline": 0.001}, lambda b: asyncio.run(b.call(wait_forever)), "DeadlineExceeded"),
        ({}, lambda b: b.begin().end("fail", cause="HTTP 503"), "HTTP 503"),
    ],
)
def test_it_is_on_skips_events_snapshots_and_the_log(
    build_breaker, caplog, options, fail, expected
):
    breaker, events = build_breaker(**options), []
    breaker.on_event(events.append)
    try_call(fail, breaker)
    with pytest.raises(Skipped) as caught:
        breaker.call(int)
    reports = caught.value, events[0], breaker.snapshot()
    assert [report.last_failure for report in reports] == 3 * [expected]
    assert caplog.messages == [f"breaker opened for 10 s (last failure: {expected})"]
    assert "secret" not in repr(reports)


def test_it_ignores_stale_failures_and_lasts_until_a_reset(build_breaker, clock):
    breaker = build_breaker(margin=0)
    stale_permit = breaker.begin()
    assert breaker.snapshot().last_failure is None
    try_call(breaker.call, raise_error)
    stale_permit.end("fail", cause="stale")
    clock.now = 10
    breaker.call(int)
    assert (breaker.state, breaker.snapshot().last_failure) == ("closed", "ConnectionError")
    breaker.reset()
    assert breaker.snapshot().last_failure is None


def test_an_old_failure_is_not_blamed_for_slow_calls(build_breaker, clock):
    breaker = build_breaker(3, window_duration=5, slow_call_duration=6)
    try_call(breaker.call, raise_error)
    with breaker.guard():
        clock.now = 6
    assert (breaker.state, breaker.snapshot().last_failure) == ("open", "slow call")


@pytest.mark.parametrize("cause", ["two\nlines", "\x1b[2J", "x" * 101, OSError("sk-secret")])
def test_a_cause_must_be_a_short_printable_string(build_breaker, cause):
    with pytest.raises((TypeError, ValueError), match=r"^cause must be"):
        build_breaker().begin().end("fail", cause=cause)
