# The default `Config` and classifier; a tick is a second. A call is abandoned by a cancel only,
# because that classifier ignores no error.

import interlock
from interlock_cb_adapter import NAME

from breaker_conformance import Driver

DEFAULTS = {"threshold": 1, "cooldown": 60, "window": 100, "min_calls": 10, "failure_percent": 50}
DEFAULTS |= {"probes": 10, "probe_failure_percent": 50, "slow_call_duration": 60}


def serve_interlock(settings, **changes):
    class Harness:
        def __init__(self, config, clock):
            library_config = interlock.Config(**changes)
            self.breaker = interlock.CircuitBreaker(
                name="service", config=library_config, clock=clock
            )

        async def call(self, function):
            await self.breaker.call_async(function)

        def found(self):
            return self.breaker.state.name.lower()

        def retry_after(self, skip):
            return skip.retry_after

        def reset(self):
            self.breaker.reset()

    skipped = interlock.CircuitOpenError
    Driver(Harness, skipped=skipped, settings=[settings], ignored=None, name=NAME).serve()


if __name__ == "__main__":
    serve_interlock(DEFAULTS)
