# It opens on a failure rate, so the window and the minimum number of calls are the threshold
# and the rate is 1.0, with one half-open call and no call counted as slow; a tick is a second.
# Calls go through `call_async()`. The ignored error is one that the classifier calls no failure.
# The kill switch is `force_open()`, released by `reset()`. `found` is not declared, because
# `FORCED_OPEN` replaces the state that a killed call should find. Unsupported: a cooldown of 0,
# which it refuses, and a threshold above 2^20, because it allocates the whole window.

import math
from importlib.metadata import version

import interlock

from breaker_conformance import Driver, ServiceDown, Unsupported

NAME = f"interlock-cb {version('interlock-cb')}"
MAX_WINDOW_SIZE = 2**20


class Classifier:
    def is_failure(self, *, result, exception):
        return isinstance(exception, ServiceDown)


class Harness:
    def __init__(self, config, clock):
        if config["threshold"] > MAX_WINDOW_SIZE:
            raise Unsupported("a window of this size takes too much memory")
        try:
            settings = interlock.Config(
                window_size=config["threshold"],
                minimum_number_of_calls=config["threshold"],
                failure_rate_threshold=1.0,
                wait_duration_in_open=config["cooldown"],
                permitted_calls_in_half_open=1,
                slow_call_duration_threshold=math.inf,
            )
        except ValueError as error:
            raise Unsupported(error) from None
        self.breaker = interlock.CircuitBreaker(
            name="service", config=settings, clock=clock, classifier=Classifier()
        )

    async def call(self, function):
        await self.breaker.call_async(function)

    def retry_after(self, skip):
        return skip.retry_after

    def switch(self, on):
        if on:
            self.breaker.force_open()
        elif self.breaker.state is interlock.State.FORCED_OPEN:
            self.breaker.reset()


if __name__ == "__main__":
    Driver(Harness, skipped=interlock.CircuitOpenError, name=NAME).serve()
