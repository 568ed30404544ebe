"""Every decision that the breaker makes, as one pure step. No lock, no clock, no I/O."""

import math
from typing import assert_never

from ._settings import Settings
from ._state import (
    Begin,
    Closed,
    CoreState,
    End,
    Event,
    HalfOpen,
    Open,
    Reset,
    Skip,
    State,
    Successes,
    Switch,
    Ticket,
)
from ._window import EMPTY_WINDOW, Run


def step(
    settings: Settings, state: CoreState, event: Event
) -> tuple[CoreState, Ticket | Skip | None]:
    """Return the state after `event` and, for a `Begin`, the answer to the call."""
    match event:
        case Begin():
            return _begin_call(settings, state, event.now)
        case End() | Successes() if event.ticket.generation != state.generation:
            return state, None
        case End():
            return _end_call(settings, state, event), None
        case Successes():
            assert isinstance(state, Closed)
            return _count_batch(settings, state, event.now, event.success_count), None
        case Switch():
            return state._replace(killed=event.killed), None
        case Reset():
            return _close_circuit(state), None
    assert_never(event)


def get_failure_count(settings: Settings, state: CoreState, now: int) -> int:
    """Return the consecutive failures, or those in the window at `now`. It is 0 unless closed."""
    if not isinstance(state, Closed):
        return 0
    if not settings.has_window:
        return state.consecutive_failures
    return state.window.drop_expired(settings.window_duration, now).total.failure_count


def is_success_ignored(settings: Settings, state: CoreState) -> bool:
    """Whether every `End` with the outcome "ok" or "abandon" leaves `state` equivalent."""
    if not isinstance(state, Closed) or settings.window_duration or settings.slow_call_duration:
        return False
    if settings.window is None:
        return state.consecutive_failures == 0
    return state.window.total == Run(result_count=settings.window)


def get_batch_deadline(settings: Settings, state: Closed, now: int) -> float:
    """Return the time before which successes that are not slow may be batched.

    Until then none can open the breaker, all get the same timestamp, and no result expires. So
    one `Successes(now, ...)`, applied before the next other event, equals an `End` for each.
    """
    total = state.window.total
    # More successes cannot raise a rate above what it is now, or will be at `min_calls`.
    worst_case = total._replace(result_count=max(total.result_count, settings.min_calls))
    if settings.evaluate_on_success and _should_open(settings, worst_case):
        return now
    if settings.window_duration is None:
        return math.inf
    bucket_end = now - now % settings.bucket_duration + settings.bucket_duration
    oldest = state.window.get_oldest_run()
    return min(bucket_end, oldest.timestamp + settings.window_duration) if oldest else bucket_end


def is_slow_call(settings: Settings, duration: int) -> bool:
    return settings.slow_call_duration is not None and duration >= settings.slow_call_duration


def _begin_call(settings: Settings, state: CoreState, now: int) -> tuple[CoreState, Ticket | Skip]:
    if state.killed:
        return state, Skip("killed", state.name)
    if isinstance(state, Closed):
        return state, Ticket(state.generation)
    if isinstance(state, Open):
        if now < state.open_until:
            return state, Skip("cooldown", State.OPEN, state.open_until - now)
        state = HalfOpen(state.generation, state.killed, state.cooldown)
    timeout = settings.probe_timeout
    live = [each for each in state.live_probes if timeout is None or now < each.began_at + timeout]
    # `result_count` can exceed `probes` if a process with more probes shares the state.
    limit = min(settings.probes_at_once, max(settings.probes - state.result_count, 1))
    if len(live) >= limit:
        return state, Skip("probing", State.HALF_OPEN)
    ticket = Ticket(state.generation, state.admitted_count + 1, now)
    return state._replace(admitted_count=ticket.probe_number, live_probes=(*live, ticket)), ticket


def _end_call(settings: Settings, state: CoreState, end: End) -> CoreState:
    if isinstance(state, HalfOpen):
        return _end_probe(settings, state, end)
    if isinstance(state, Open) or end.outcome == "abandon":
        return state
    if end.outcome == "ok":
        return _count_successes(settings, state, end.now, 1, is_slow_call(settings, end.duration))
    return _count_failure(settings, state, end)


def _count_batch(settings: Settings, state: Closed, now: int, count: int) -> CoreState:
    """Successes only lower the rates, so only the first that reaches `min_calls` can open it."""
    result_count = state.window.drop_expired(settings.window_duration, now).total.result_count
    first_count = min(max(settings.min_calls - result_count, 1), count)
    after = _count_successes(settings, state, now, first_count)
    if first_count < count and isinstance(after, Closed):
        return _count_successes(settings, after, now, count - first_count)
    return after


def _count_successes(
    settings: Settings, state: Closed, now: int, count: int, is_slow: bool = False
) -> CoreState:
    if not settings.has_window:
        return Closed(state.generation, state.killed)
    window = state.window.add_results(settings, now, count, is_failure=False, is_slow=is_slow)
    if settings.evaluate_on_success and _should_open(settings, window.total):
        return _open_circuit(state, settings.cooldown, now, None)
    return Closed(state.generation, state.killed, window=window)


def _count_failure(settings: Settings, state: Closed, end: End) -> CoreState:
    failures, window = 0, EMPTY_WINDOW
    if settings.has_window:
        is_slow = is_slow_call(settings, end.duration)
        window = state.window.add_results(settings, end.now, 1, is_failure=True, is_slow=is_slow)
        should_open = _should_open(settings, window.total)
    else:
        failures = state.consecutive_failures + 1
        margin = min(settings.margin, end.other_in_flight_count)
        should_open = failures >= settings.threshold + margin
    if should_open:
        return _open_circuit(state, settings.cooldown, end.now, end.wait)
    return Closed(state.generation, state.killed, failures, window)


def _should_open(settings: Settings, total: Run) -> bool:
    if total.result_count < settings.min_calls:
        return False
    return _is_too_slow(settings, total) or (
        total.failure_count >= settings.threshold
        and 100 * total.failure_count >= (settings.failure_percent or 0) * total.result_count
    )


def _is_too_slow(settings: Settings, counts: Run | HalfOpen) -> bool:
    return 100 * counts.slow_count >= settings.slow_call_percent * counts.result_count


def _end_probe(settings: Settings, state: HalfOpen, end: End) -> CoreState:
    live = tuple(probe for probe in state.live_probes if probe != end.ticket)
    if end.outcome == "abandon":
        return state._replace(live_probes=live)
    is_failure = end.outcome == "fail"
    state = state._replace(
        live_probes=live,
        result_count=state.result_count + 1,
        failure_count=state.failure_count + is_failure,
        slow_count=state.slow_count + is_slow_call(settings, end.duration),
    )
    is_complete = state.result_count >= settings.probes
    if (percent := settings.probe_failure_percent) is None:
        has_failed = is_failure
    else:
        has_failed = is_complete and 100 * state.failure_count >= percent * state.result_count
    if has_failed or (is_complete and _is_too_slow(settings, state)):
        wait = end.wait if is_failure else None
        return _open_circuit(state, _get_next_cooldown(settings, state), end.now, wait)
    return _close_circuit(state) if is_complete else state


def _get_next_cooldown(settings: Settings, state: HalfOpen) -> int:
    if settings.max_cooldown is None:
        return settings.cooldown
    return min(settings.max_cooldown, state.cooldown * settings.backoff_percent // 100)


def _open_circuit(state: CoreState, cooldown: int, now: int, wait: int | None) -> Open:
    open_until = now + (cooldown if wait is None else wait)
    return Open(state.generation + 1, state.killed, cooldown, open_until)


def _close_circuit(state: CoreState) -> Closed:
    return Closed(state.generation + 1, state.killed)
