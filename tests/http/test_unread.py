"""A response that is never read holds no probe and no count for ever."""

import gc

import httpx2
import pytest

from breaker_reference import Breaker, Skipped
from tests.http.support import create_mock_client


def open_response(breaker):
    """A response whose body is still to be read, from a transport that sends nothing more."""
    client, _ = create_mock_client(
        lambda request: httpx2.Response(200, content=iter([b"body"])), breaker=breaker
    )
    return client.send(client.build_request("GET", "http://a.invalid"), stream=True)


@pytest.fixture
def half_open_breaker(clock):
    """A breaker whose next call is a probe that never times out."""
    breaker = Breaker(1, probe_timeout=None, clock=clock)
    breaker.begin().end("fail")
    clock.now = 30
    return breaker


def test_a_dropped_response_frees_the_probe_immediately(half_open_breaker):
    open_response(half_open_breaker)
    gc.collect()
    assert (half_open_breaker.state, half_open_breaker.snapshot().admits) == ("half_open", True)


def test_a_response_that_is_dropped_after_some_content_is_a_success(half_open_breaker):
    next(open_response(half_open_breaker).iter_bytes())
    gc.collect()
    assert half_open_breaker.state == "closed"


@pytest.mark.parametrize("next_call", [lambda b: open_response(b).read(), lambda b: b.call(int)])
def test_a_retained_response_frees_the_probe_after_60_s_whoever_calls_next(
    half_open_breaker, clock, next_call
):
    response = open_response(half_open_breaker)
    clock.now = 89.9
    with pytest.raises(Skipped):
        next_call(half_open_breaker)
    clock.now = 90
    next_call(half_open_breaker)
    assert (half_open_breaker.state, response.read()) == ("closed", b"body")


def test_a_retained_response_frees_a_shared_breakers_probe(clock, tmp_path):
    store = f"sqlite:///{tmp_path}/breakers.db"
    breaker = Breaker(1, name="a", store=store, lag=0, probe_timeout=None, clock=clock)
    breaker.begin().end("fail")
    clock.now = 30
    response = open_response(breaker)
    clock.now = 90
    breaker.call(int)
    assert (breaker.state, response.read()) == ("closed", b"body")


def test_a_snapshot_frees_the_probe_too(half_open_breaker, clock):
    response = open_response(half_open_breaker)
    clock.now = 90
    assert (half_open_breaker.snapshot().admits, response.is_closed) == (True, False)


@pytest.mark.parametrize(("seconds", "failures_to_open"), [(59, 3 + 5), (60, 3)])
def test_unread_responses_raise_the_threshold_for_60_s(clock, seconds, failures_to_open):
    breaker = Breaker(clock=clock)
    guarded = breaker(lambda divisor: 1 / divisor)
    for _ in range(50):  # until calls take the fast path
        guarded(1)
    response = [open_response(breaker) for _ in range(5)]
    clock.now = seconds
    for _ in range(failures_to_open):
        with pytest.raises(ZeroDivisionError):
            guarded(0)
    assert (breaker.state, response[0].read()) == ("open", b"body")


def test_a_slow_server_is_not_treated_as_an_unread_response(clock):
    def raise_timeout():
        clock.now = 100
        transport.breakers["a.invalid"].snapshot()
        raise httpx2.ReadTimeout("slow")
        yield

    client, transport = create_mock_client(
        lambda request: httpx2.Response(200, content=raise_timeout()), clock=clock
    )
    with pytest.raises(httpx2.ReadTimeout):
        client.get("http://a.invalid")
    assert transport.breakers["a.invalid"].snapshot().failures == 1
