# `CircuitBreaker(success_threshold=3)`, with the default `fail_max` and `reset_timeout`; a tick is
# a second. Calls go through `call()`, as the decorator's do, so no two overlap. The ignored
# error and `KeyboardInterrupt` are listed in `exclude`.

import pybreaker
import pybreaker_adapter
from fake_datetime import FakeDatetime

from breaker_conformance import Driver, IgnoredError


class Harness(pybreaker_adapter.Harness):
    def __init__(self, config, clock):
        pybreaker.datetime = FakeDatetime(clock)
        self.breaker = pybreaker.CircuitBreaker(
            success_threshold=3, exclude=[IgnoredError, KeyboardInterrupt]
        )

    def call(self, function):
        self.breaker.call(function)


Driver(
    Harness,
    skipped=pybreaker.CircuitBreakerError,
    settings=[{"threshold": 5, "cooldown": 60, "probes": 3}],
    overlap=False,
    name=pybreaker_adapter.NAME,
).serve()
