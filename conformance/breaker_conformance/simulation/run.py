"""Sends traffic through a breaker on a simulated clock."""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import Protocol

from .result import Result
from .traffic import SECOND, Traffic

PROGRESS_INTERVAL = 8192  # calls


class SimulatedBreaker[T](Protocol):
    """Any breaker, with times in ticks."""

    @property
    def is_closed(self) -> bool: ...

    def begin_call(self, now: int) -> T | None:
        """Return the ticket for `end_call`, or None if the call is skipped."""

    def end_call(self, now: int, ticket: T, is_failure: bool) -> None: ...


class NoBreaker:
    is_closed = True

    def begin_call(self, now: int) -> bool:
        return True

    def end_call(self, now: int, ticket: bool, is_failure: bool) -> None:
        pass


def simulate_traffic[T](
    traffic: Traffic,
    breaker: SimulatedBreaker[T],
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> Result:
    result, last_tick = Result(traffic), round(traffic.duration * SECOND)
    in_flight: list[tuple[int, int, T, bool]] = []  # a heap, by the tick at which each call ends
    opened_at: int | None = None

    def end_calls(until: int) -> None:
        nonlocal opened_at
        while in_flight and in_flight[0][0] <= until:
            now, _, ticket, is_failure = heappop(in_flight)
            breaker.end_call(now, ticket, is_failure)
            if not breaker.is_closed:
                opened_at = now if opened_at is None else opened_at
            elif opened_at is not None:
                result.add_opening(opened_at, now)
                opened_at = None

    for index, call in enumerate(traffic.generate_calls()):
        end_calls(call.begins_at)
        ticket = breaker.begin_call(call.begins_at)
        result.add_call(call, is_sent=ticket is not None)
        if ticket is not None:
            heappush(in_flight, (call.ends_at, index, ticket, call.outcome == "failed"))
        if index % PROGRESS_INTERVAL == 0:
            on_progress(call.begins_at / (last_tick or 1))
    end_calls(last_tick)
    if opened_at is not None:
        result.add_opening(opened_at, None)
    return result
