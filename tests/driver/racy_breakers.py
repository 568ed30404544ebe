"""A breaker with a lock, sync and async, in which a test can open one gap to plant a race.

Its critical sections are generators that yield the name of each possible gap. At the planted gap
the lock is released: a thread only takes it again, and a task also awaits.
"""

import asyncio
import threading
from contextlib import contextmanager

from breaker_conformance import IgnoredError, ServiceDown
from tests.driver.my_app import CircuitOpen

# The names of the gaps, and settings at which each is a race.
CORE = {"threshold": 3, "cooldown": 10}
PROBES = CORE | {"probes": 3, "probes_at_once": 2}
GAPS = {
    "between the slot check and its increment": CORE,
    "between the cooldown check and the transition": CORE,
    "between admission and reading the generation": CORE,
    "inside the failure count": CORE,
    "between freeing the slot and reopening": CORE,
    "between the stale check and the backoff": PROBES
    | {"backoff_percent": 200, "max_cooldown": 80},
    "inside the success count": PROBES,
    "inside freeing the slot": PROBES,
}


class Circuit:
    def __init__(self, config, clock):
        self.config, self.clock = config, clock
        self.generation, self.cooldown = 0, config["cooldown"]
        self.enter_state("closed")

    def enter_state(self, state):
        self.state, self.entered_at = state, self.clock()
        self.failure_count = self.success_count = self.probe_count = 0
        self.generation += 1

    def admit_call(self):
        if self.state == "open":
            if self.clock() - self.entered_at < self.cooldown:
                raise CircuitOpen
            yield "between the cooldown check and the transition"
            self.state, self.probe_count = "half_open", 0
        if self.state == "half_open":
            remaining = self.config.get("probes", 1) - self.success_count
            if self.probe_count >= min(remaining, self.config.get("probes_at_once", 1)):
                raise CircuitOpen
            yield "between the slot check and its increment"
            self.probe_count += 1
        yield "between admission and reading the generation"
        return self.generation

    def record_result(self, generation, outcome):
        if generation != self.generation:
            return
        if self.state == "half_open":
            yield from self.record_probe_result(outcome)
        elif outcome == "ok":
            self.failure_count = 0
        elif outcome == "fail":
            failure_count = self.failure_count
            yield "inside the failure count"
            self.failure_count = failure_count + 1
            if self.failure_count >= self.config["threshold"]:
                self.cooldown = self.config["cooldown"]
                self.enter_state("open")

    def record_probe_result(self, outcome):
        if outcome == "fail":
            yield "between the stale check and the backoff"
        probe_count = self.probe_count
        if outcome == "abandon":
            yield "inside freeing the slot"
        self.probe_count = probe_count - 1
        if outcome == "fail":
            yield "between freeing the slot and reopening"
            grown = self.cooldown * self.config.get("backoff_percent", 100) // 100
            self.cooldown = min(grown, self.config.get("max_cooldown", grown))
            self.enter_state("open")
        elif outcome == "ok":
            success_count = self.success_count
            yield "inside the success count"
            self.success_count = success_count + 1
            if self.success_count >= self.config.get("probes", 1):
                self.enter_state("closed")


@contextmanager
def classify_outcome(outcomes):
    try:
        yield
        outcomes.append("ok")
    except ServiceDown:
        outcomes.append("fail")
        raise
    except IgnoredError, KeyboardInterrupt, asyncio.CancelledError:
        outcomes.append("abandon")
        raise


class SyncHarness:
    gap = None

    def __init__(self, config, clock):
        self.circuit, self.lock = Circuit(config, clock), threading.Lock()

    def run_section(self, section):
        try:
            while True:
                with self.lock:
                    while next(section) != self.gap:
                        pass
        except StopIteration as stop:
            return stop.value

    def call(self, function):
        generation, outcomes = self.run_section(self.circuit.admit_call()), []
        try:
            with classify_outcome(outcomes):
                function()
        finally:
            self.run_section(self.circuit.record_result(generation, *outcomes))


class AsyncHarness:
    """It also awaits outside its critical sections, which is no race."""

    gap = None
    latency = 0

    def __init__(self, config, clock):
        self.circuit = Circuit(config, clock)

    async def run_section(self, section):
        try:
            while True:
                if next(section) == self.gap:
                    await asyncio.sleep(self.latency)
        except StopIteration as stop:
            return stop.value

    async def call(self, function):
        await asyncio.sleep(self.latency)
        generation, outcomes = await self.run_section(self.circuit.admit_call()), []
        try:
            with classify_outcome(outcomes):
                await asyncio.sleep(self.latency)
                await function()
        finally:
            await self.run_section(self.circuit.record_result(generation, *outcomes))
