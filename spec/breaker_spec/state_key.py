"""What a search or a cache needs to know about a state. No rule depends on this module."""

from collections.abc import Hashable, Iterable

from .settings import Settings
from .state import BreakerState, Ticket
from .window import Window


def get_deadlines(breaker: BreakerState, in_flight: Iterable[Ticket] = ()) -> list[int]:
    """Returns the ticks, past or future, at which a guard on time changes its value, in order."""
    if breaker.state == "open":
        return [breaker.opened_at + breaker.open_duration]
    settings = breaker.settings
    deadlines: list[int] = []
    if timeout := settings.probe_timeout:
        deadlines += (probe.began_at + timeout for probe in breaker.probes_in_flight)
    if duration := settings.window_duration:
        deadlines += (bucket.timestamp + duration for bucket in breaker.window.buckets)
    if duration := settings.slow_call_duration:
        current = (ticket for ticket in in_flight if ticket.generation == breaker.generation)
        deadlines += (ticket.began_at + duration for ticket in current)
    return sorted(deadlines)


def get_state_key(breaker: BreakerState, now: int, in_flight: Iterable[Ticket] = ()) -> Hashable:
    """Returns the state without absolute times and sequence numbers.

    Two breakers with equal settings and equal keys give the same answers and rules for the same
    events at the same offsets from `now`.

    For a bounded number of calls in flight there are finitely many keys, with one exception. If a
    percentage applies to a window that is limited only by time, every further success matters,
    and a search must also bound `window.result_count`.
    """
    settings, is_closed = breaker.settings, breaker.state == "closed"
    timeout = settings.probe_timeout or 0
    return (
        breaker.state,
        breaker.killed,
        breaker.failure_count,
        breaker.state == "open" and _clamp(breaker.opened_at + breaker.open_duration - now),
        tuple(
            timeout and _clamp(each.began_at + timeout - now) for each in breaker.probes_in_flight
        ),
        tuple(_get_call_key(breaker, now, ticket) for ticket in in_flight),
        breaker.in_flight_count,
        _get_window_key(breaker.window, settings, now),
        is_closed and settings.has_window and breaker.generation > 0 and not breaker.window.marks,
        now % settings.bucket_duration,
        breaker.round_result_count,
        breaker.round_failure_count,
        breaker.round_slow_count,
        breaker.backoff_duration > settings.cooldown if is_closed else breaker.backoff_duration,
    )


def _clamp(ticks_left: int) -> int:
    """All past deadlines are equivalent. One that is exactly now has a rule of its own."""
    return max(ticks_left, -1)


def _get_call_key(breaker: BreakerState, now: int, ticket: Ticket) -> Hashable:
    if ticket.generation != breaker.generation:
        return None
    probes, duration = breaker.probes_in_flight, breaker.settings.slow_call_duration
    probe_index = probes.index(ticket) if ticket in probes else None
    return probe_index, duration and _clamp(ticket.began_at + duration - now)


def _get_window_key(window: Window, settings: Settings, now: int) -> Hashable:
    if settings.window_duration is None:
        return window.marks
    bucket_keys, start = [], 0
    for timestamp, result_count in window.buckets:
        marks = window.marks[start : start + result_count]
        ticks_left = _clamp(timestamp + settings.window_duration - now)
        bucket_keys.append((ticks_left, _get_bucket_key(Window(marks), settings)))
        start += result_count
    return tuple(bucket_keys)


def _get_bucket_key(bucket: Window, settings: Settings) -> Hashable:
    """Without `window`, a bucket's results leave together, so their order is irrelevant."""
    if settings.window is not None:
        return bucket.marks
    if settings.failure_percent is None and settings.slow_call_duration is None:
        return min(bucket.result_count, settings.min_calls), bucket.failure_count
    return bucket.result_count, bucket.failure_count, bucket.slow_count
