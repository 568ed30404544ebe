# `fail_max` is the threshold and `reset_timeout` the cooldown; a tick is a second. Calls go
# through `calling()`, because `call()` and the decorator hold a lock during the call, so that no
# two overlap. The ignored error and `CancelledError`, which would otherwise be a failure, are
# listed in `exclude`. `open()` is not declared as a kill switch: it starts an ordinary cooldown.

from asyncio import CancelledError
from importlib.metadata import version

import pybreaker
from fake_datetime import FakeDatetime

from breaker_conformance import Driver, IgnoredError

NAME = f"pybreaker {version('pybreaker')}"


class Harness:
    def __init__(self, config, clock):
        pybreaker.datetime = FakeDatetime(clock)
        self.breaker = pybreaker.CircuitBreaker(
            config["threshold"], config["cooldown"], exclude=[IgnoredError, CancelledError]
        )

    async def call(self, function):
        with self.breaker.calling():
            await function()

    def found(self):
        return self.breaker.current_state.replace("-", "_")


if __name__ == "__main__":
    Driver(Harness, skipped=pybreaker.CircuitBreakerError, name=NAME).serve()
