# A subclass sets `FAILURE_THRESHOLD` and `RECOVERY_TIMEOUT`, because the constructor takes a
# cooldown of 0 for "use the default"; a tick is a second. Calls go through the decorator, because
# `call()` and `with` never skip. The ignored error is one outside `expected_exception`.
# `retry_after` is `open_remaining`.

from importlib.metadata import version

import circuitbreaker

from breaker_conformance import Driver, ServiceDown


class Harness:
    def __init__(self, config, clock):
        class Configured(circuitbreaker.CircuitBreaker):
            FAILURE_THRESHOLD = config["threshold"]
            RECOVERY_TIMEOUT = config["cooldown"]

        circuitbreaker.monotonic = clock
        self.breaker = Configured(expected_exception=ServiceDown)

    async def call(self, function):
        await self.breaker(function)()

    def found(self):
        return self.breaker.state

    def retry_after(self, skip):
        return self.breaker.open_remaining


name = f"circuitbreaker {version('circuitbreaker')}"
Driver(Harness, skipped=circuitbreaker.CircuitBreakerError, name=name).serve()
