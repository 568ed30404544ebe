"""The guards and actions of the core rows in `table.py`.

The "slot" is `probes_in_flight`. Without the option `probes`, it holds at most the newest probe.
"""

from .state import BreakerState, Event, Ticket
from .window import EMPTY_WINDOW

# Guards


def is_killed(breaker: BreakerState, event: Event) -> bool:
    return breaker.killed


def is_cooldown_active(breaker: BreakerState, event: Event) -> bool:
    return event.now - breaker.opened_at < breaker.open_duration


def is_at_cooldown_end(breaker: BreakerState, event: Event) -> bool:
    return event.now - breaker.opened_at == breaker.open_duration


def is_slot_free(breaker: BreakerState, event: Event) -> bool:
    return not breaker.probes_in_flight


def has_live_probe(breaker: BreakerState, event: Event) -> bool:
    return len(get_live_probes(breaker, event)) > 0


def is_at_probe_timeout(breaker: BreakerState, event: Event) -> bool:
    return any(
        event.now - probe.began_at == breaker.settings.probe_timeout
        for probe in breaker.probes_in_flight
    )


def is_stale(breaker: BreakerState, event: Event) -> bool:
    assert event.ticket
    return event.ticket.generation != breaker.generation


def reaches_threshold(breaker: BreakerState, event: Event) -> bool:
    return breaker.failure_count + 1 == breaker.settings.threshold


def holds_slot(breaker: BreakerState, event: Event) -> bool:
    return event.ticket in breaker.probes_in_flight


def has_timed_out(breaker: BreakerState, event: Event) -> bool:
    assert event.ticket
    return (
        breaker.settings.probe_timeout is not None
        and event.now - event.ticket.began_at >= breaker.settings.probe_timeout
    )


def get_live_probes(breaker: BreakerState, event: Event) -> list[Ticket]:
    return [
        probe
        for probe in breaker.probes_in_flight
        if breaker.settings.probe_timeout is None
        or event.now - probe.began_at < breaker.settings.probe_timeout
    ]


# Actions


def admit_call(breaker: BreakerState, event: Event) -> None:
    breaker.admitted_count += 1
    event.ticket = Ticket(breaker.generation, breaker.admitted_count, event.now)


def admit_probe(breaker: BreakerState, event: Event) -> None:
    admit_call(breaker, event)
    assert event.ticket
    breaker.probes_in_flight = (*get_live_probes(breaker, event), event.ticket)


def set_retry_after(breaker: BreakerState, event: Event) -> None:
    event.retry_after = breaker.open_duration - (event.now - breaker.opened_at)


def clear_failures(breaker: BreakerState, event: Event) -> None:
    breaker.failure_count = 0


def count_failure(breaker: BreakerState, event: Event) -> None:
    breaker.failure_count += 1


def start_cooldown(breaker: BreakerState, event: Event) -> None:
    breaker.opened_at = event.now
    breaker.open_duration = breaker.settings.cooldown
    start_generation(breaker, event)


def start_generation(breaker: BreakerState, event: Event) -> None:
    breaker.generation += 1
    breaker.failure_count = 0
    breaker.probes_in_flight = ()
    clear_option_counts(breaker, event)


def clear_option_counts(breaker: BreakerState, event: Event) -> None:
    breaker.in_flight_count = 0
    breaker.window = EMPTY_WINDOW
    breaker.round_result_count = breaker.round_failure_count = breaker.round_slow_count = 0


def free_slot(breaker: BreakerState, event: Event) -> None:
    breaker.probes_in_flight = tuple(
        probe for probe in breaker.probes_in_flight if probe != event.ticket
    )


def enable_kill_switch(breaker: BreakerState, event: Event) -> None:
    breaker.killed = True


def disable_kill_switch(breaker: BreakerState, event: Event) -> None:
    breaker.killed = False
