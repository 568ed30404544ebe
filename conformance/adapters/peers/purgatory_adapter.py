# `default_threshold` is the threshold and `default_ttl` the cooldown, with the in-memory store; a
# tick is a second. Each call is a `with` block on the factory's breaker. The ignored error and
# `CancelledError`, which would otherwise be a failure, are listed in `exclude`.

from asyncio import CancelledError
from importlib.metadata import version

from purgatory import SyncCircuitBreakerFactory
from purgatory.domain import model

from breaker_conformance import Driver, IgnoredError

STATES = {"closed": "closed", "opened": "open", "half-opened": "half_open"}


class Harness:
    def __init__(self, config, clock):
        model.time = clock
        factory = SyncCircuitBreakerFactory(
            default_threshold=config["threshold"],
            default_ttl=config["cooldown"],
            exclude=[IgnoredError, CancelledError],
        )
        self.breaker = factory.get_breaker("service")

    async def call(self, function):
        with self.breaker:
            await function()

    def found(self):
        return STATES[self.breaker.context.state]


Driver(Harness, skipped=model.OpenedState, name=f"purgatory {version('purgatory')}").serve()
