"""Driver passes conforming breakers, sync and async, and reports faults and harness errors."""

import asyncio
import io
import json
import re
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import SkipTest

import pytest

from breaker_conformance import (
    Driver,
    IgnoredError,
    ServiceDown,
    Unsupported,
    assert_conforms,
    golden_traces,
    load,
)
from breaker_conformance.adapters import reference
from breaker_conformance.adapters.harness import Clock
from breaker_reference import Breaker, Skipped
from breaker_spec import OPTIONS
from tests.driver import my_app
from tests.driver.my_app import CircuitBreaker, CircuitOpen

GOLDEN = {trace.name: trace for trace in golden_traces()}


class Sync:
    breaker_class = CircuitBreaker

    def __init__(self, config, clock):
        self.breaker = self.breaker_class(
            config["threshold"], config["cooldown"], clock, IgnoredError
        )

    def call(self, function):
        with self.breaker.guard():
            function()

    def found(self):
        return self.breaker.state


class Async(Sync):
    async def call(self, function):
        await self.breaker.call(function)


sync_and_async = pytest.mark.parametrize("harness", [Sync, Async])


def subclass(base, **members):
    return type(base.__name__, (base,), members)


def get_failure_report(driver, trace):
    with pytest.raises(AssertionError) as caught:
        assert_conforms(driver, GOLDEN[trace])
    return str(caught.value)


def check_golden_traces(driver):
    """Returns the number of traces for which the driver has the features."""
    supported = [trace for trace in GOLDEN.values() if set(trace.features) <= set(driver.features)]
    for trace in supported:
        try:
            assert_conforms(driver, trace)
        except SkipTest as skip:
            pytest.fail(f"{trace.name} was not checked: {skip}")
    return len(supported)


@sync_and_async
def test_a_conforming_breaker_passes_and_no_thread_is_left(harness):
    threads = set(threading.enumerate())
    driver = Driver(harness, skipped=CircuitOpen)
    assert set(driver.features) == {"found", "overlap", "abandon"}
    assert check_golden_traces(driver) > 25
    assert set(threading.enumerate()) <= threads


@sync_and_async
@pytest.mark.parametrize(
    ("leaking_methods", "kind", "without_kind"),
    [
        ("record_cancel", "a cancel", {"cancel": False}),
        ("record_ignored_error", "an ignored error", {"ignored": None}),
    ],
)
def test_a_probe_that_leaks_on_one_kind_of_abandon_is_caught(
    harness, leaking_methods, kind, without_kind
):
    leaky = subclass(
        harness, breaker_class=subclass(CircuitBreaker, **{leaking_methods: lambda self: None})
    )
    message = get_failure_report(Driver(leaky, skipped=CircuitOpen), "abandoned-probe-frees-slot")
    assert "FAILED abandoned-probe-frees-slot" in message
    assert f"The abandon was {kind}. With " in message
    assert "CRITICAL" in message
    check_golden_traces(
        Driver(leaky, skipped=CircuitOpen, **without_kind)
    )  # the other kind alone misses it


@sync_and_async
def test_calls_really_overlap(harness):
    faulty = subclass(
        harness, breaker_class=subclass(CircuitBreaker, is_stale=lambda self, generation: False)
    )
    message = get_failure_report(Driver(faulty, skipped=CircuitOpen), "stale-failure-while-probing")
    assert "FAILED stale-result-is-ignored" in message


def test_every_feature_reaches_the_breaker():
    class AllFeatures:
        def __init__(self, config, clock):
            settings = reference.build_arguments(config)
            self.breaker = Breaker(**settings, clock=lambda: clock() * reference.TICK)

        async def call(self, function):
            permit = self.breaker.begin()
            try:
                await function()
                permit.end("ok")
            except ServiceDown as error:
                permit.end("fail", wait=error.wait and error.wait * reference.TICK)
            finally:
                permit.end("abandon")

        def found(self):
            return self.breaker.state

        def retry_after(self, skip):
            return skip.retry_after and round(skip.retry_after * 1e6)

        def switch(self, on):
            self.breaker.kill() if on else self.breaker.resume()

        def reset(self):
            self.breaker.reset()

    driver = Driver(
        AllFeatures, skipped=Skipped, options=["probe_timeout", *OPTIONS], max_tick=None
    )
    assert check_golden_traces(driver) == len(GOLDEN)


def test_a_breaker_may_use_the_event_loop_and_a_fallback():
    class UsesEventLoop(Async):
        async def call(self, function):
            await asyncio.sleep(0)
            with suppress(CircuitOpen):
                await asyncio.wait_for(asyncio.create_task(self.breaker.call(function)), 60)

    assert check_golden_traces(Driver(UsesEventLoop)) > 25


class Locked(Sync):
    def __init__(self, config, clock):
        super().__init__(config, clock)
        self.lock = threading.RLock()

    def call(self, function):
        with self.lock:
            super().call(function)

    def found(self):
        with self.lock:
            return super().found()


class AsyncLocked(Async):
    def __init__(self, config, clock):
        super().__init__(config, clock)
        self.lock = asyncio.Lock()

    async def call(self, function):
        async with self.lock:
            await super().call(function)


@pytest.mark.parametrize("harness", [Locked, AsyncLocked])
def test_a_lock_held_during_the_call_is_named_and_does_not_hang(harness):
    driver = Driver(harness, skipped=CircuitOpen, timeout=0.05)
    assert "overlap=False" in get_failure_report(driver, "one-probe-at-a-time")
    assert "overlap=False" in get_failure_report(
        driver, "threshold-opens"
    )  # it does not wait again
    assert check_golden_traces(Driver(harness, skipped=CircuitOpen, overlap=False)) > 10


def call_with_retry(self, function):
    with self.breaker.guard():
        try:
            function()
        except ServiceDown:
            function()


def raise_attribute_error(self):
    raise AttributeError("a bug")


@pytest.mark.parametrize(
    ("harness", "skipped", "message"),
    [
        (Sync, (), "call() raised CircuitOpen()"),
        (subclass(Sync, call=lambda self, fn: self.breaker.call(fn)), CircuitOpen, "async def"),
        (subclass(Sync, call=call_with_retry), CircuitOpen, "turn its retries off"),
        (
            subclass(
                Async, breaker_class=subclass(CircuitBreaker, record_failure=raise_attribute_error)
            ),
            CircuitOpen,
            "a bug",
        ),
    ],
)
def test_a_harness_error_is_an_error_with_its_cause(harness, skipped, message):
    assert message in get_failure_report(Driver(harness, skipped=skipped), "threshold-opens")


def test_a_harness_must_be_a_class_with_a_call():
    with pytest.raises(TypeError, match="harness must be a class"):
        Driver(lambda config, clock: None)


@pytest.mark.parametrize("read_clock", [time.monotonic, lambda: 0])
def test_a_clock_that_is_not_read_is_an_error_and_no_finding(read_clock):
    class IgnoresClock(Async):
        def __init__(self, config, clock):
            super().__init__(config, read_clock)

    message = get_failure_report(Driver(IgnoresClock, skipped=CircuitOpen), "cooldown-over-probes")
    assert "the clock was not read" in message
    assert "FAILED" not in message


@pytest.mark.parametrize("name", ["monotonic_ns", "time_ns", "perf_counter_ns"])
def test_the_clock_has_nanoseconds(name):
    class Nanoseconds(Async):
        def __init__(self, config, clock):
            clock.sleep(0)
            super().__init__(
                config | {"cooldown": config["cooldown"] * 10**9}, getattr(clock, name)
            )

    assert_conforms(Driver(Nanoseconds, skipped=CircuitOpen), GOLDEN["cooldown-boundary"])


def test_the_clock_replaces_clock_gettime():
    clock = Clock()
    clock.now = 7
    assert clock.clock_gettime(time.CLOCK_MONOTONIC) == 7
    assert clock.clock_gettime_ns(time.CLOCK_MONOTONIC) == 7 * 10**9


class UsesDatetime(Async):
    def __init__(self, config, clock):
        def get_now():
            return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=clock())

        super().__init__(config | {"cooldown": timedelta(seconds=config["cooldown"])}, get_now)


def test_a_breaker_on_datetime_passes_the_golden_traces():
    assert check_golden_traces(Driver(UsesDatetime, skipped=CircuitOpen)) > 25


@pytest.mark.slow
def test_a_breaker_on_datetime_passes_the_full_check():
    assert_conforms(Driver(UsesDatetime, skipped=CircuitOpen))


def test_it_serves_the_protocol(monkeypatch, capsys):
    class NeedsCooldown(Sync):
        def __init__(self, config, clock):
            if not config["cooldown"]:
                raise Unsupported("no")
            super().__init__(config, clock)

    steps = [{"op": "call", "at": 0, "outcome": "fail"}] * 2
    configs = [{"threshold": 1, "cooldown": 1}, {"cooldown": 0}, {}]
    lines = (json.dumps({"config": config, "steps": steps}) for config in configs)
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(lines)))
    Driver(NeedsCooldown, skipped=CircuitOpen, settings=configs[:1], overlap=False).serve()
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == [
        {
            "protocol": 1,
            "name": "NeedsCooldown",
            "features": ["found", "abandon"],
            "settings": configs[:1],
            "max_tick": 2 * 10**11,
            "races": True,
        },
        {"results": [{"admitted": True, "found": "closed"}, {"admitted": False, "found": "open"}]},
        {"unsupported": "no"},
        {"error": "KeyError('cooldown')"},
    ]


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.setitem(sys.modules, "my_app", my_app)
    page = Path(__file__).parents[2].joinpath("docs/python-breakers.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), scope := {})
    return scope


def test_the_documented_examples_pass_one_trace(examples, monkeypatch, tmp_path):
    calls = [(0, "fail", True)] * 5 + [(59, "ok", False), (60, "abandon", True), (60, "ok", True)]
    steps = [
        {"op": "call", "at": at, "outcome": outcome, "expect": {"admitted": admitted}}
        for at, outcome, admitted in calls
    ]
    trace = {"format": 1, "config": {"threshold": 5, "cooldown": 60}, "steps": steps}
    (path := tmp_path / "trace.json").write_text(json.dumps(trace))
    examples["assert_conforms"] = lambda driver: assert_conforms(driver, *load(path))
    examples["test_the_breaker_conforms"]()
    examples["test_the_payments_breaker_conforms"](monkeypatch)


@pytest.mark.slow
def test_the_documented_examples_pass_the_full_check(examples, monkeypatch):
    examples["test_the_breaker_conforms"]()
    examples["test_the_payments_breaker_conforms"](monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("leaking_methods", ["record_cancel", "record_ignored_error"])
def test_the_documented_examples_catch_each_leak(examples, monkeypatch, leaking_methods):
    monkeypatch.setattr(CircuitBreaker, leaking_methods, lambda self: None)
    with pytest.raises(AssertionError, match="FAILED abandoned-probe-frees-slot"):
        examples["test_the_breaker_conforms"]()
    with pytest.raises(AssertionError, match="FAILED abandoned-probe-frees-slot"):
        examples["test_the_payments_breaker_conforms"](monkeypatch)


@pytest.mark.slow
def test_a_leak_that_is_pinned_for_one_kind_of_abandon_fails_for_the_other(tmp_path, monkeypatch):
    def check_breaker(*leaking_methods):
        breaker_class = subclass(
            CircuitBreaker, **dict.fromkeys(leaking_methods, lambda self: None)
        )
        settings = {"threshold": 1, "cooldown": 5}
        driver = Driver(
            subclass(Async, breaker_class=breaker_class), skipped=CircuitOpen, settings=settings
        )
        assert_conforms(driver, known=path)

    path = tmp_path / "known.toml"
    with monkeypatch.context() as patch, pytest.raises(SkipTest):
        patch.setenv("BREAKER_SPEC_PIN", "1")
        check_breaker("record_cancel")
    path.write_text(path.read_text().replace("No reason is given yet.", "We never cancel."))
    check_breaker("record_cancel")
    with pytest.raises(AssertionError, match="pinned trace"):
        check_breaker("record_cancel", "record_ignored_error")
