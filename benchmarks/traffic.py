"""Real breakers under a model's traffic: `python -m benchmarks.traffic`, in .peers/venv.

The traffic is that of `breaker-spec simulate`. It is seeded, so all but the last table, which times
that command, are the same on every machine.
"""

import subprocess
import sys
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import interlock  # type: ignore[import-not-found]

from benchmarks.timing import measure_seconds, print_head, print_row
from breaker_conformance.adapters.reference import SimulatedReference, add_breaker_defaults
from breaker_conformance.cli.simulate import DEFAULT_COMPARISON
from breaker_conformance.simulation.report import format_percent
from breaker_conformance.simulation.run import SimulatedBreaker, simulate_traffic
from breaker_conformance.simulation.traffic import SECOND, Outage, Traffic

COOLDOWN = 30
RATES, ERROR_PERCENTS = (1, 3, 10, 50, 200), (5, 10, 20)
CALL_COUNT, MIN_DURATION = 100_000, 1200
SEEDS = range(5)


def build_reference(**settings: int) -> SimulatedReference:
    required = {"threshold": 3, "cooldown": COOLDOWN * SECOND}
    return SimulatedReference(add_breaker_defaults(required | settings))


class InterlockBreaker:
    """It only wraps a function, so a call is a coroutine that is stepped manually."""

    def __init__(self) -> None:
        self._now = 0
        config = interlock.Config(wait_duration_in_open=COOLDOWN)
        self._breaker = interlock.CircuitBreaker(name="model", config=config, clock=self)

    def monotonic(self) -> float:
        return self._now / SECOND

    def __await__(self) -> Generator[None, bool]:
        if (yield):
            raise ConnectionError

    async def _run_call(self) -> None:
        await self

    @property
    def is_closed(self) -> bool:
        return self._breaker.state is interlock.State.CLOSED

    def begin_call(self, now: int) -> Coroutine[None, bool | None, None] | None:
        self._now = now
        call: Coroutine[None, bool | None, None] = self._breaker.call_async(self._run_call)
        with suppress(interlock.CircuitOpenError):
            call.send(None)
            return call
        return None

    def end_call(
        self, now: int, ticket: Coroutine[None, bool | None, None], is_failure: bool
    ) -> None:
        self._now = now
        with suppress(StopIteration, ConnectionError):
            ticket.send(is_failure)


BREAKERS: dict[str, Callable[[], SimulatedBreaker[Any]]] = {
    "our default": build_reference,
    "plain rule (`margin=0`)": lambda: build_reference(margin=0),
    f"interlock-cb {version('interlock-cb')}, cooldown {COOLDOWN} s": InterlockBreaker,
}


def print_good_calls_skipped() -> None:
    print_head("good calls skipped, with no outage", *BREAKERS)
    for rps in RATES:
        for errors in ERROR_PERCENTS:
            traffic = Traffic(rps, max(MIN_DURATION, CALL_COUNT / rps), error_percent=errors)
            results = [simulate_traffic(traffic, build()) for build in BREAKERS.values()]
            cells = (format_percent(each.good_skipped, each.good_calls) for each in results)
            print_row(f"{rps} a second, {errors}% errors", *cells)


def print_calls_into_outage() -> None:
    print_head(f"calls sent into a five-minute outage, worst of {len(SEEDS)}", *BREAKERS)
    for kind in ("fail", "hang"):
        outage = Outage(60, 300, kind)
        for rps in RATES:
            # With no errors before it, every breaker is closed when the outage starts.
            runs = [
                Traffic(rps, outage.end, error_percent=0, outages=(outage,), seed=seed)
                for seed in SEEDS
            ]
            cells = []
            for build in BREAKERS.values():
                results = (simulate_traffic(traffic, build()).outages[outage] for traffic in runs)
                worst = max(results, key=lambda each: each.calls_sent / each.calls)
                cells.append(
                    f"{worst.calls_sent:,} ({format_percent(worst.calls_sent, worst.calls)})"
                )
            label = f"{rps} a second, {'hanging' if kind == 'hang' else 'failing fast'}"
            print_row(label, *cells)


def print_simulation_time() -> None:
    command = [sys.executable, "-m", "breaker_conformance", "simulate", "--rps=50"]
    run = partial(subprocess.run, check=True, capture_output=True)
    cases = {
        name: partial(run, [*command, f"--settings={s}"]) for name, s in DEFAULT_COMPARISON.items()
    }
    print_head("`simulate`, an hour at 50 calls a second", "seconds")
    for name, elapsed in measure_seconds(cases, rounds=2).items():
        print_row(name, f"{elapsed:.1f}")


if __name__ == "__main__":
    print_good_calls_skipped()
    print_calls_into_outage()
    print_simulation_time()
