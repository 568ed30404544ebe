"""A lost update in a window shows only if that count decides the opening."""

import asyncio

import pytest

from breaker_conformance import Driver
from breaker_conformance.adapters.protocol import parse_settings
from breaker_conformance.adapters.races import find_race
from breaker_conformance.adapters.runner import Runner
from tests.driver.my_app import CircuitOpen

RATE = {"threshold": 1, "cooldown": 10, "window_duration": 30, "failure_percent": 10}
SLOW = {"slow_call_duration": 5, "slow_call_percent": 50}
GAPS = ["total", "failures", "slow", "rotation"]


def build_harness(gap):
    class OneBucket:
        """Never recovers, which is no race. It yields to other tasks only at `gap`."""

        def __init__(self, config, clock):
            self.config, self.clock = config, clock
            self.is_open, self.bucket_index = False, 0
            self.counts = dict.fromkeys(GAPS, 0)

        async def call(self, function):
            if self.is_open:
                raise CircuitOpen
            began_at = self.clock()
            try:
                await function()
            except ConnectionError:
                await self.record_result(began_at, is_failure=True)
                raise
            await self.record_result(began_at, is_failure=False)

        async def record_result(self, began_at, is_failure):
            config, now = self.config, self.clock()
            index = now // config.get("window_duration", 10**9)
            if index != self.bucket_index:
                if gap == "rotation":
                    await asyncio.sleep(0)
                self.bucket_index, self.counts = index, dict.fromkeys(GAPS, 0)
            is_slow = now - began_at >= config.get("slow_call_duration", 10**9)
            increments = {"total": 1, "failures": is_failure, "slow": is_slow}
            counts = self.counts
            if increments.get(gap):
                value = counts[gap] + increments.pop(gap)
                await asyncio.sleep(0)
                counts[gap] = value
            for name, increment in increments.items():
                counts[name] += increment
            total, failures = counts["total"], counts["failures"]
            has_failed = 100 * failures >= config.get("failure_percent", 0) * total
            self.is_open |= total >= config.get("min_calls", 1) and (
                (has_failed and failures >= config["threshold"])
                or 100 * counts["slow"] >= config.get("slow_call_percent", 100) * total
            )

    return OneBucket


def search_races(gap, config):
    driver = Driver(build_harness(gap), skipped=CircuitOpen, settings=config)
    return find_race(Runner(driver, settings=driver.settings), driver.settings, [])


@pytest.mark.parametrize("min_calls", [3, 100])
@pytest.mark.parametrize("gap", [*GAPS, None])
def test_a_lost_update_is_found_at_own_settings(gap, min_calls):
    assert bool(search_races(gap, RATE | SLOW | {"min_calls": min_calls})) == bool(gap)


@pytest.mark.parametrize("threshold", [3, 10])
@pytest.mark.parametrize("gap", [*GAPS, None])
def test_a_lost_update_is_found_with_free_settings(gap, threshold):
    options = ["window", "time_window", "slow_calls"]
    runner = Runner(Driver(build_harness(gap), skipped=CircuitOpen, options=options))
    configs = parse_settings({"threshold": threshold, "cooldown": 10})
    assert bool(find_race(runner, configs, [])) == bool(gap)
