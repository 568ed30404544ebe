"""Real threads and tasks, at the points where breakers race."""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from itertools import pairwise
from threading import Barrier, Event

import pytest

from breaker_reference import Breaker, Skipped, _circuit, _core
from tests.reference.support import (
    add_failure,
    get_status,
    open_breaker,
    raise_error,
)

THREADS, ROUNDS, TIMEOUT = 8, 6, 20


def yield_at_each_line(frame, event, arg):
    """Otherwise Python rarely switches threads inside the core, and no race would show."""
    if frame.f_code.co_filename in (_core.__file__, _circuit.__file__):
        time.sleep(0)
        return yield_at_each_line
    return None


def run_in_threads(work):
    start = Barrier(THREADS, timeout=TIMEOUT)

    def run_worker(_):
        start.wait()
        sys.settrace(yield_at_each_line)
        return work()

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run_worker, range(THREADS)))


def count_admitted_probes(breaker, clock):
    def run_probe():
        with suppress(Skipped):
            return breaker.begin()

    open_breaker(breaker)
    clock.now += 10
    return len(list(filter(None, run_in_threads(run_probe))))


def test_of_racing_threads_one_is_the_probe(build_breaker, clock):
    assert {count_admitted_probes(build_breaker(), clock) for _ in range(ROUNDS)} == {1}


@pytest.mark.parametrize(
    ("threshold", "state", "failures"),
    [(THREADS // 2, "open", 0), (THREADS, "open", 0), (THREADS + 1, "closed", THREADS)],
)
def test_racing_failures_are_each_counted_and_open_it_once(
    build_breaker, threshold, state, failures
):
    def run_round():
        breaker, changes = build_breaker(threshold, margin=0), []
        breaker.on_change(changes.append)
        barrier = Barrier(THREADS, timeout=TIMEOUT)

        def raise_failure():
            with suppress(ConnectionError):
                breaker.call(lambda: raise_error(barrier.wait()))

        run_in_threads(raise_failure)
        return *get_status(breaker), len(changes)

    assert {run_round() for _ in range(ROUNDS)} == {(state, failures, state == "open")}


def test_racing_tasks_open_it_once_and_send_one_probe(build_breaker, clock):
    breaker, changes = build_breaker(3, fallback=lambda ok: "skipped"), []
    breaker.on_change(changes.append)

    @breaker
    async def ask_model(ok):
        await asyncio.sleep(0)
        return "answered" if ok else raise_error()

    async def call_concurrently(ok):
        return await asyncio.gather(*(ask_model(ok) for _ in range(100)), return_exceptions=True)

    assert {type(result) for result in asyncio.run(call_concurrently(False))} == {ConnectionError}
    clock.now = 10
    assert asyncio.run(call_concurrently(True)) == ["answered"] + 99 * ["skipped"]
    assert [change.after for change in changes] == ["open", "half_open", "closed"]


@pytest.mark.parametrize("options", [{}, {"kill_switch": bool}], ids=["shortcuts", "locked"])
def test_no_lock_is_held_during_a_call(build_breaker, options):
    wait_for_all = build_breaker(**options)(Barrier(THREADS, timeout=TIMEOUT).wait)
    assert sorted(run_in_threads(wait_for_all)) == list(range(THREADS))


def test_a_slow_listener_blocks_no_other_thread_and_is_notified_in_order(build_breaker, clock):
    breaker, notifications, listening, may_continue = build_breaker(), [], Event(), Event()

    @breaker.on_change
    def run_slowly(change):
        listening.set()
        notifications.append((change.after, may_continue.wait(TIMEOUT), breaker.snapshot().state))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(breaker.begin().end, "fail")
        listening.wait(TIMEOUT)
        clock.now = 10
        breaker.call(int)
        may_continue.set()
    assert notifications == [(state, True, "closed") for state in ("open", "half_open", "closed")]


def test_changes_from_racing_threads_form_one_chain():
    breaker, changes = Breaker(1, 0, margin=0), []
    breaker.on_change(changes.append)

    def toggle_state():
        for outcome in ("fail", "ok") * ROUNDS:
            with suppress(Skipped):
                breaker.begin().end(outcome)

    run_in_threads(toggle_state)
    assert len(changes) > 2
    assert all(one.after == other.before for one, other in pairwise(changes))
    assert changes[-1].after == breaker.state


def test_that_race_shows_without_the_lock_and_the_version(build_breaker, clock, monkeypatch):
    always_zero = property(lambda circuit: 0, lambda circuit, version: None)
    monkeypatch.setattr(_circuit.Circuit, "_version", always_zero, raising=False)
    monkeypatch.setattr(_circuit, "RLock", nullcontext)
    assert any(count_admitted_probes(build_breaker(), clock) > 1 for _ in range(80 * ROUNDS))


def test_racing_successes_are_each_counted_in_a_window(build_breaker):
    breaker = build_breaker(window=1000, min_calls=3 * THREADS + 2)
    run_in_threads(lambda: [breaker.call(int) for _ in range(3)])
    assert [add_failure(breaker).state for _ in range(2)] == ["closed", "open"]


def test_a_step_that_a_signal_handler_overtakes_is_computed_again(clock):
    handlers = []
    breaker = Breaker(3, margin=0, clock=lambda: (handlers and handlers.pop()()) or 0)
    first, second = breaker.begin(), breaker.begin()
    handlers += [breaker.kill, lambda: second.end("fail")]  # the clock is read inside a step
    first.end("fail")
    assert tuple(breaker.snapshot()) == ("closed", 2, True, None)
