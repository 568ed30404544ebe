"""The simulated calls, and how each would end if it were sent."""

import math
from collections.abc import Iterator
from random import Random
from typing import Literal, NamedTuple

SECOND = 1_000_000  # in ticks, as in the reference
LATENCY_SIGMA = 0.5  # log-normal: 1 answer in 100 takes over 3 times the median

type OutageKind = Literal["fail", "hang", "slow"]
type CallOutcome = Literal["good", "slow", "failed"]


class Outage(NamedTuple):
    start: float
    length: float
    kind: OutageKind = "fail"
    percent: float = 100  # of the calls that begin in it

    @property
    def end(self) -> float:
        return self.start + self.length


class Arrival(NamedTuple):
    begins_at: int
    ends_at: int
    outcome: CallOutcome
    outage: Outage | None


class Traffic(NamedTuple):
    """Times are in seconds. The defaults fit a language model."""

    rps: float = 10
    duration: float = 3600
    latency: float = 5
    error_percent: float = 5
    error_latency: float = 0.05
    outages: tuple[Outage, ...] = ()  # sorted, and not overlapping
    hang_latency: float = 30
    seed: int = 0
    slow_latency: float = 25

    def get_outage_latency(self, outage: Outage) -> float:
        """Return the duration of a call that `outage` affects."""
        if outage.kind == "fail":
            return self.error_latency
        return self.hang_latency if outage.kind == "hang" else self.slow_latency

    def estimate_max_in_flight(self) -> float:
        latency = max(self.latency, self.error_latency, *map(self.get_outage_latency, self.outages))
        return self.rps * min(latency, self.duration)

    def generate_calls(self) -> Iterator[Arrival]:
        """Poisson arrivals. A call's outcome is fixed as it begins, and no breaker changes it."""
        random, now = Random(self.seed), 0.0
        upcoming = list(reversed(self.outages))
        while (now := now + random.expovariate(self.rps)) < self.duration:
            while upcoming and upcoming[-1].end <= now:
                upcoming.pop()
            outage = upcoming[-1] if upcoming and upcoming[-1].start <= now else None
            # Both are always drawn, so that errors and outages do not change the arrival times.
            percentile = 100 * random.random()
            latency = self.latency * math.exp(random.gauss(0, LATENCY_SIGMA))
            outcome: CallOutcome = "good"
            if outage and outage.kind != "slow" and percentile < outage.percent:
                outcome, latency = "failed", self.get_outage_latency(outage)
            elif percentile < self.error_percent:
                outcome, latency = "failed", self.error_latency
            elif outage and outage.kind == "slow" and percentile >= 100 - outage.percent:
                outcome, latency = "slow", self.slow_latency
            yield Arrival(round(now * SECOND), round((now + latency) * SECOND), outcome, outage)


def build_default_outages(duration: float) -> tuple[Outage, ...]:
    """One that fails fast and one that hangs: five minutes each, or less in a short run."""
    length = min(300, duration / 12)
    return Outage(duration / 4, length), Outage(duration * 5 / 8, length, "hang")
