"""Real signals and forks, at any moment of a call."""

import json
import os
import subprocess
import sys
import threading
import time

import pytest

from breaker_reference import Breaker, Skipped
from tests.reference.support import (
    open_breaker,
    raise_error,
    try_call,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

# In a process of its own, where pytest's own code cannot be hit.
INTERRUPTS = """
import io, json, random, signal, sys, threading, time
from breaker_reference import Breaker, Skipped

style, round_count = sys.argv[1], int(sys.argv[2])

def raise_interrupt(*_):
    raise KeyboardInterrupt

def raise_error():
    raise ConnectionError

def make_calls(call, count):
    for _ in range(count):
        try:
            call()
        except (ConnectionError, Skipped):
            pass

def build_breaker():
    file = io.StringIO() if style == "recorded" else None
    breaker, events = Breaker(3, 10, clock=lambda: 0, record=file), []
    breaker.on_event(events.append)

    def run_block():
        with breaker.guard():
            raise_error()

    return breaker, run_block if style == "block" else breaker(raise_error), events, file

def measure_seconds():
    call, start = build_breaker()[1], time.perf_counter()
    make_calls(call, 3)
    return time.perf_counter() - start

signal.signal(signal.SIGALRM, raise_interrupt)
duration, generator = min(measure_seconds() for _ in range(50)), random.Random(0)
interrupted_count, recordings = 0, set()
for _ in range(round_count):
    breaker, call, events, file = build_breaker()
    is_finished = False
    try:
        signal.setitimer(signal.ITIMER_REAL, generator.uniform(1e-6, duration))
        make_calls(call, 3)
        is_finished = True
        for _ in range(20_000):  # a swallowed interrupt ends this loop
            time.sleep(0.001)
        sys.exit("the interrupt never arrived")
    except KeyboardInterrupt:
        interrupted_count += not is_finished
    state, failures, *_ = breaker.snapshot()
    if state == "closed":
        make_calls(call, 2 - failures)
        assert breaker.state == "closed"
        make_calls(call, 1)
    assert not breaker.snapshot().admits, "a call stayed in flight"
    thread = threading.Thread(target=breaker.kill, daemon=True)
    thread.start()
    thread.join(20)
    assert events[-1].kind == "killed", "a lock was left held"
    if file:
        recordings.add(file.getvalue())
print(json.dumps([interrupted_count, [*recordings]]))
"""


@pytest.mark.parametrize("round_count", [250, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("style", ["decorator", "recorded", "block"])
def test_an_interrupt_arrives_and_leaves_no_partial_step(style, round_count, tmp_path, cli):
    command = [sys.executable, "-c", INTERRUPTS, style, str(round_count)]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    interrupted_count, recordings = json.loads(process.stdout)
    assert interrupted_count > 0
    for recording in recordings:
        (path := tmp_path / "live.jsonl").write_text(recording)
        assert cli("audit", path).code == 0, recording


HEALTHY = """
import random, signal
from breaker_reference import Breaker

def raise_interrupt(*_):
    raise KeyboardInterrupt

async def get_answer():
    return 1

def run_block():
    with breaker.guard():
        pass

breaker, generator = Breaker(), random.Random(0)
plain, awaited = breaker(lambda: 1), breaker(get_answer)
signal.signal(signal.SIGALRM, raise_interrupt)
for _ in range(2000):
    try:
        signal.setitimer(signal.ITIMER_REAL, generator.uniform(1e-6, 3e-5))
        for _ in range(10**7):
            plain(), run_block(), next(awaited().__await__(), None)
        raise SystemExit("the interrupt never arrived")
    except KeyboardInterrupt:
        pass
for _ in range(3):
    breaker.begin().end("fail")
print(breaker.state)
"""


def test_an_interrupt_leaves_no_healthy_call_in_flight():
    command = [sys.executable, "-W", "ignore", "-c", HEALTHY]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("open\n", "")


def test_an_interrupt_in_a_listener_loses_no_probe():
    breaker = Breaker(1, 0)
    try_call(breaker.call, raise_error)
    breaker.on_change(lambda change: change.after == "half_open" and sys.exit())
    with pytest.raises(SystemExit):
        breaker.call(int)
    assert (breaker.call(int), breaker.state) == (0, "closed")


def check_in_child(breaker, notifications):
    if child := os.fork():
        for _ in range(2000):
            if (ended := os.waitpid(child, os.WNOHANG))[0]:
                return ended[1] == 0
            time.sleep(0.01)
        os.kill(child, 9)
        return not os.waitpid(child, 0)
    try:
        breaker.reset()
        notifications.clear()
        answers = [try_call(breaker.call, raise_error) for _ in range(4)]
        os._exit(
            answers != 3 * [ConnectionError] + [Skipped]
            or [*map(tuple, notifications)] != [("closed", "open")]
        )
    finally:
        os._exit(1)


def test_a_fork_while_another_thread_fails():
    breaker, notifications, stop = Breaker(), [], threading.Event()
    breaker.on_change(notifications.append)

    def fail_and_reset():
        while not stop.is_set():
            if try_call(breaker.call, raise_error) is Skipped:
                breaker.reset()

    (thread := threading.Thread(target=fail_and_reset)).start()
    try:
        assert all(check_in_child(breaker, notifications) for _ in range(10))
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("as_probe", [False, True])
def test_the_parents_calls_are_not_in_flight_in_the_child(build_breaker, clock, as_probe):
    breaker = open_breaker(build_breaker(3)) if as_probe else build_breaker(3)
    clock.now = 10
    permit = breaker.begin()
    if not (child := os.fork()):
        answers = [
            try_call(breaker.call, each)
            for each in (int, raise_error, raise_error, raise_error, int)
        ]
        os._exit(answers != [0, *3 * [ConnectionError], Skipped])
    assert os.waitpid(child, 0)[1] == 0
    assert breaker.snapshot().admits != as_probe
    permit.end("ok")


def test_the_call_that_forks_ends_in_both_processes(build_breaker):
    breaker, parent, children = build_breaker(), os.getpid(), []
    try:
        try_call(breaker.call, lambda: raise_error(children.append(os.fork())))
    finally:
        if os.getpid() != parent:
            os._exit(breaker.state != "open")
    assert (os.waitpid(children[0], 0)[1], breaker.state) == (0, "open")


def test_a_fork_inside_a_listener():
    breaker, notifications, parent, results = Breaker(), [], os.getpid(), []
    breaker.on_change(notifications.append)
    breaker.on_event(
        lambda event: (
            os.getpid() == parent and results.append(check_in_child(breaker, notifications))
        )
    )
    breaker.reset()
    assert results == [True]


def test_the_parents_calls_do_not_expire_in_the_child(build_breaker, clock):
    breaker = build_breaker(deadline=5)
    permit = breaker.begin()
    clock.now = 6
    if not (child := os.fork()):
        os._exit(breaker.state != "closed")
    assert (os.waitpid(child, 0)[1], breaker.state) == (0, "open")
    permit.end("ok")
