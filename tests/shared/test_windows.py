"""Windows and slow calls on a store."""

import time

import pytest

from tests.shared.support import (
    fail_calls,
    make_call,
    read_data,
    read_state,
    read_status,
    wait_until,
)


@pytest.mark.parametrize("window", [{"window": 10}, {"window_duration": 600}], ids=str)
def test_the_window_holds_the_results_of_every_process(create_breaker, url, window):
    a, b = (create_breaker(threshold=1, min_calls=10, failure_percent=50, **window) for _ in "ab")
    for _ in range(5):
        make_call(a)
    wait_until(lambda: read_state(url).window.total.result_count, 5)
    fail_calls(b, 4)
    assert read_status(url)[1:3] == ("closed", 4)
    fail_calls(b)
    assert read_status(url).state == "open"


@pytest.mark.parametrize("window", [{"window": 10}, {"window_duration": 600}], ids=str)
def test_a_success_that_reaches_min_calls_opens_it_immediately(create_breaker, window):
    breaker = create_breaker(threshold=2, min_calls=4, failure_percent=50, **window)
    found = [make_call(breaker, outcome) for outcome in ("fail", "fail", "ok", "ok", "ok")]
    assert found == ["closed"] * 4 + ["cooldown"]


def test_failures_expire_in_snapshots_and_in_the_status(create_breaker, url):
    breaker = create_breaker(window_duration=0.05)
    fail_calls(breaker, 2)
    wait_until(lambda: (breaker.snapshot().failures, read_status(url).failures), (0, 0))
    assert fail_calls(breaker, 3) == ["closed"] * 3


def test_slow_calls_and_slow_probes_of_every_process_count(create_breaker, url):
    settings = {"window_duration": 600, "min_calls": 2, "slow_call_duration": 0.002, "probes": 2}
    breakers = [create_breaker(cooldown=0, **settings) for _ in "ab"]
    for round_index in range(2):
        for breaker in breakers:
            breaker.call(time.sleep, 0.003)
        assert read_status(url).state == "open", round_index
        wait_until(lambda: {breaker.state for breaker in breakers}, {"open"})
    assert read_status(url).last_failure == "slow call"


def test_the_record_does_not_grow_with_the_traffic(create_breaker, url, clock):
    sizes = []
    for name, call_count in ("low", 1), ("high", 10):
        breaker = create_breaker(
            name, threshold=999, window_duration=5, bucket_duration=1, lag=0, clock=clock
        )
        for _ in range(8):
            clock.now += 1
            for outcome in ["ok", "fail"] * call_count:
                make_call(breaker, outcome)
        assert read_status(url, name).state == "closed"
        assert [run.failure_count for run in read_state(url, name).window.list_runs()] == [
            call_count
        ] * 5
        sizes.append(len(read_data(url, name)))
    assert sizes[1] - sizes[0] <= 3 * 5  # a digit for each count and timestamp of each bucket


def test_healthy_calls_are_queued_as_one_batch_for_each_bucket(create_breaker, url):
    breaker = create_breaker(window_duration=6000, lag=600)
    fail_calls(breaker, 2)
    with breaker._engine.circuit.lock:  # blocks the poller
        for _ in range(5000):
            breaker.call(int)
        assert len(breaker._engine.circuit._requests) <= 3
    breaker.resume()
    assert read_state(url).window.total[1:3] == (5002, 2)
