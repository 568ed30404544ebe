# `fail_max` is the threshold and `timeout_duration` the cooldown, set as a property because the
# constructor takes 0 for "use the default"; a tick is a second. Calls go through
# `call_async()`. The ignored error is listed in `exclude`. `retry_after` is the error's
# `time_remaining`, which compares local time with UTC, so the fake clock's zone is UTC. `open()`
# is not declared as a kill switch: it starts an ordinary cooldown.

from importlib.metadata import version

import aiobreaker
from fake_datetime import TICK, FakeDatetime

from breaker_conformance import Driver, IgnoredError


class Harness:
    def __init__(self, config, clock):
        aiobreaker.circuitbreaker.datetime = aiobreaker.state.datetime = FakeDatetime(clock)
        self.breaker = aiobreaker.CircuitBreaker(config["threshold"], exclude=[IgnoredError])
        self.breaker.timeout_duration = config["cooldown"] * TICK

    async def call(self, function):
        await self.breaker.call_async(function)

    def found(self):
        return self.breaker.current_state.name.lower()

    def retry_after(self, skip):
        return skip.time_remaining // TICK


name = f"aiobreaker {version('aiobreaker')}"
Driver(Harness, skipped=aiobreaker.CircuitBreakerError, name=name).serve()
