"""The search for races finds each planted race, and none in a breaker that has none."""

import asyncio
import sys
import threading
import time
from contextlib import nullcontext

import pytest

from breaker_conformance import Driver, ServiceDown, assert_conforms
from breaker_conformance.adapters import interleaving, reference
from breaker_conformance.adapters.process import Process
from breaker_conformance.adapters.protocol import parse_settings
from breaker_conformance.adapters.races import find_race
from breaker_conformance.adapters.runner import Runner
from breaker_reference import Breaker, Skipped
from tests.driver.my_app import CircuitOpen
from tests.driver.racy_breakers import CORE, GAPS, PROBES, AsyncHarness, SyncHarness

sync_and_async = pytest.mark.parametrize("harness", [SyncHarness, AsyncHarness])


def subclass(base, **members):
    return type(base.__name__, (base,), members)


def search_races(harness, settings=CORE, **arguments):
    driver = Driver(harness, skipped=CircuitOpen, settings=settings, **arguments)
    return find_race(Runner(driver, settings=driver.settings), driver.settings, [])


@sync_and_async
@pytest.mark.parametrize("gap", GAPS)
def test_each_planted_race_is_found(harness, gap):
    assert "No sequential order" in search_races(subclass(harness, gap=gap), GAPS[gap])


@sync_and_async
def test_a_breaker_with_a_lock_has_no_race_and_leaves_no_thread(harness):
    threads = set(threading.enumerate())
    assert (
        search_races(harness, [CORE, PROBES | {"backoff_percent": 200, "max_cooldown": 80}]) is None
    )
    assert set(threading.enumerate()) <= threads


def test_the_description_names_the_schedule_the_answers_and_the_trace():
    harness = subclass(AsyncHarness, gap="between the slot check and its increment")
    description = search_races(harness)
    assert "Step 4 was overtaken by step 5" in description
    assert "step 4 was admitted and step 5 was admitted" in description
    assert "Trace (threshold 3, cooldown 10);" in description
    assert [line.split()[1:4] for line in description.splitlines() if line.startswith("  >")] == [
        ["4", "11", "begin"],
        ["5", "11", "begin"],
    ]


def test_options_are_searched_when_the_settings_are_free():
    harness = subclass(AsyncHarness, gap="inside the success count")
    driver = Driver(harness, skipped=CircuitOpen, options=["probes"])
    assert "probes_at_once 2" in find_race(Runner(driver), parse_settings(CORE), [])


class LeaksOnCancel(AsyncHarness):
    """Its second `await` lies between the admission and the `try`."""

    async def run_section(self, section):
        if generation := await super().run_section(section):
            await asyncio.sleep(self.latency)
        return generation


class InnerTask(LeaksOnCancel):
    async def call(self, function):
        await asyncio.create_task(super().call(function))


@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize(
    "harness", [LeaksOnCancel, InnerTask, subclass(LeaksOnCancel, latency=0.0005)]
)
def test_a_probe_that_leaks_on_a_cancel_during_admission_is_found(harness, overlap):
    assert "Step 4 was cancelled" in search_races(harness, overlap=overlap)


def test_no_admission_is_cancelled_with_cancel_false():
    assert search_races(LeaksOnCancel, cancel=False) is None


def test_a_lock_that_leaks_on_a_cancel_is_a_race():
    class LeaksLock(AsyncHarness):
        def __init__(self, config, clock):
            super().__init__(config, clock)
            self.lock = asyncio.Lock()

        async def call(self, function):
            await self.lock.acquire()
            await asyncio.sleep(0)
            self.lock.release()
            await super().call(function)

    assert "a call blocked" in search_races(LeaksLock, timeout=0.3)


def test_an_asyncio_lock_closes_the_gap():
    class Locked(AsyncHarness):
        gap = "between the cooldown check and the transition"

        def __init__(self, config, clock):
            super().__init__(config, clock)
            self.lock = asyncio.Lock()

        async def run_section(self, section):
            async with self.lock:
                return await super().run_section(section)

    assert search_races(Locked) is None


def test_a_thread_that_sleeps_in_its_gap_is_found():
    class Unlocked(SyncHarness):
        def run_section(self, section):
            try:
                while True:
                    if next(section) == "inside the failure count":
                        time.sleep(0.001)
            except StopIteration as stop:
                return stop.value

    assert search_races(Unlocked)


def test_a_deviation_is_no_race():
    class CountsStaleResults(AsyncHarness):
        def __init__(self, config, clock):
            super().__init__(config | {"threshold": 4}, clock)
            record_result = self.circuit.record_result
            self.circuit.record_result = lambda _, outcome: record_result(
                self.circuit.generation, outcome
            )

    assert search_races(CountsStaleResults) is None


class SyncReference:
    def __init__(self, config, clock):
        arguments = reference.build_arguments(config)
        self.breaker = Breaker(**arguments, clock=lambda: clock() * reference.TICK)

    def call(self, function):
        self.breaker.call(function)


class AsyncReference(SyncReference):
    async def call(self, function):
        await self.breaker(function)()


@pytest.mark.parametrize(
    "harness", [pytest.param(SyncReference, marks=pytest.mark.slow), AsyncReference]
)
def test_the_reference_has_no_race(harness):
    options = ["probe_timeout", "probes", "backoff", "window", "time_window"]
    options += ["slow_calls"] * (harness is AsyncReference)  # threads take much longer
    driver = Driver(harness, skipped=Skipped, options=options, ignored=None, failure=ServiceDown)
    assert find_race(Runner(driver), parse_settings(CORE), []) is None


def test_races_are_searched_through_serve():
    script = """
from breaker_conformance import Driver
from tests.driver.racy_breakers import CircuitOpen, SyncHarness
SyncHarness.gap = "inside the failure count"
Driver(SyncHarness, skipped=CircuitOpen).serve()
"""
    with Process([sys.executable, "-c", script], timeout=60) as adapter:
        assert adapter.races
        assert "was overtaken" in find_race(Runner(adapter), parse_settings(CORE), [])


@pytest.mark.parametrize("races", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_race_fails_the_check_unless_races_is_false(races):
    harness = subclass(AsyncHarness, gap="between the slot check and its increment")
    settings = {"threshold": 1, "cooldown": 1}
    driver = Driver(harness, skipped=CircuitOpen, settings=settings, cancel=False, races=races)
    with pytest.raises(AssertionError, match="the breaker has a race") if races else nullcontext():
        assert_conforms(driver)


@pytest.mark.parametrize(
    ("settings", "arguments", "expected"),
    [
        (CORE, {}, None),
        (CORE | {"threshold": 20_001}, {}, "Not checked (it takes over 20,000 calls"),
        (CORE, {"max_tick": 5}, "Not checked (needs times beyond max_tick=5)"),
        (CORE, {"overlap": False, "cancel": False}, "Not checked (its calls are not cancelled"),
        (CORE, {"overlap": False, "cancel": False, "ignored": None}, "Not checked (needs overlap"),
    ],
)
def test_a_skipped_search_is_noted(settings, arguments, expected):
    driver = Driver(AsyncHarness, skipped=CircuitOpen, settings=settings, **arguments)
    notes = []
    assert find_race(Runner(driver, settings=driver.settings), driver.settings, notes) is None
    assert [note.startswith(expected) for note in notes] == [True] * bool(expected)


def test_a_search_that_stops_at_its_limit_is_noted(monkeypatch):
    monkeypatch.setattr(interleaving, "MAX_SWITCH_POINTS", 2)
    notes = []
    assert not find_race(
        Runner(Driver(SyncHarness, skipped=CircuitOpen)), parse_settings(CORE), notes
    )
    assert notes == [
        "Checked only in part (the first 2 switch points of a call):"
        " races at threshold 3, cooldown 10"
    ]
