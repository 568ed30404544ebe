"""Windows through `Breaker`: arguments in seconds, defaults, and the batching of successes."""

import gc
import io
import random
import sys
from contextlib import suppress
from datetime import timedelta

import pytest

from breaker_reference import Breaker, Skipped
from tests.reference.support import add_failure, get_status


@pytest.mark.parametrize(
    ("options", "call_count"),
    [
        ({"window": 100, "failure_percent": 50}, 100),
        ({"window_duration": 30, "failure_percent": 50}, 20),
        ({"window": 8, "window_duration": 30, "failure_percent": 50}, 8),
        ({"window": 100, "failure_percent": 50, "min_calls": 5}, 5),
        ({"window": 100}, 3),
    ],
)
def test_the_default_min_calls(build_breaker, options, call_count):
    breaker = build_breaker(3, **options)
    states = [add_failure(breaker).state for _ in range(call_count)]
    assert states == (call_count - 1) * ["closed"] + ["open"]


def test_a_failure_expires_with_its_bucket_which_is_a_tenth_by_default(build_breaker, clock):
    breaker = build_breaker(2, window_duration=timedelta(seconds=30))
    clock.now = 5.9  # in the bucket that starts at 3
    add_failure(breaker)
    clock.now = 32.9
    assert get_status(breaker) == ("closed", 1)
    clock.now = 33
    assert get_status(breaker) == ("closed", 0)
    assert get_status(add_failure(breaker)) == ("closed", 1)


@pytest.mark.parametrize(("duration", "state"), [(1.999999, "closed"), (2, "open")])
def test_slow_successes_open_it(build_breaker, clock, duration, state):
    breaker = build_breaker(window_duration=60, min_calls=3, slow_call_duration=2)

    @breaker
    def call_service():
        clock.now += duration

    clock.now = 100
    for _ in range(3):
        call_service()
    assert breaker.state == state


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"window": 5},
        {"window": 8, "min_calls": 6, "failure_percent": 30},
        {"window_duration": 6, "bucket_duration": 2, "min_calls": 9, "failure_percent": 20},
        {"window_duration": 7, "window": 9, "min_calls": 7, "evaluate_on_success": False},
        {"window_duration": 9, "min_calls": 5, "slow_call_duration": 1, "slow_call_percent": 40},
    ],
)
def test_the_shortcuts_change_no_decision(build_breaker, clock, options):
    """A breaker with a recording takes no shortcut."""
    breakers = build_breaker(2, **options), build_breaker(2, record=io.StringIO(), **options)
    generator, permit_pairs, states = random.Random(0), [], set()
    for _ in range(2000):
        clock.now += generator.choice([0, 0, 0, 0, 0.25, 1])
        if generator.random() < 0.45 or not permit_pairs:
            permit_pairs.append([])
            for breaker in breakers:
                with suppress(Skipped):
                    permit_pairs[-1].append(breaker.begin())
            assert len(permit_pairs[-1]) != 1
        else:
            [outcome] = generator.choices(["ok", "fail", "abandon"], [7, 2, 1])
            for permit in permit_pairs.pop(generator.randrange(len(permit_pairs))):
                permit.end(outcome)
        if generator.random() < 0.1:  # a snapshot ends a batch
            assert breakers[0].snapshot() == breakers[1].snapshot()
            states.add(breakers[0].state)
    assert states >= {"closed", "open"}


def test_the_memory_of_a_time_window_does_not_depend_on_traffic(clock):
    def count_blocks_after(call_count):
        for index in range(call_count):
            clock.now += 10 / call_count
            breaker.begin().end("ok" if index % 3 else "fail")
        gc.collect()
        return sys.getallocatedblocks()

    breaker = Breaker(10**6, window_duration=10, clock=clock)
    block_count = count_blocks_after(500)
    assert count_blocks_after(5000) - block_count < 200
