"""Slow calls: a high rate of slow results opens the breaker, whatever their outcomes.

A slow result is marked, and `record` passes it to the rows of `window` or `probes`. If `probes` is
1, a slow probe is a complete round in which every result is slow.
"""

from .. import core as c
from .. import rules as r
from ..row import OptionTable, Row
from ..state import BreakerState, Event
from .probes import is_round_incomplete
from .window import is_below_min_calls


def is_exactly_slow(breaker: BreakerState, event: Event) -> bool:
    assert event.ticket
    return event.now - event.ticket.began_at == breaker.settings.slow_call_duration


def is_slow(breaker: BreakerState, event: Event) -> bool:
    assert event.ticket and breaker.settings.slow_call_duration
    return event.now - event.ticket.began_at >= breaker.settings.slow_call_duration


def is_window_at_slow_percent(breaker: BreakerState, event: Event) -> bool:
    limit = breaker.settings.slow_call_percent * breaker.window.result_count
    return not is_below_min_calls(breaker, event) and 100 * breaker.window.slow_count == limit


def is_window_slow(breaker: BreakerState, event: Event) -> bool:
    limit = breaker.settings.slow_call_percent * breaker.window.result_count
    return not is_below_min_calls(breaker, event) and 100 * breaker.window.slow_count >= limit


def is_only_probe(breaker: BreakerState, event: Event) -> bool:
    return breaker.settings.probes == 1


def is_round_at_slow_percent(breaker: BreakerState, event: Event) -> bool:
    limit = breaker.settings.slow_call_percent * breaker.settings.probes
    return not is_round_incomplete(breaker, event) and 100 * breaker.round_slow_count == limit


def is_round_slow(breaker: BreakerState, event: Event) -> bool:
    limit = breaker.settings.slow_call_percent * breaker.settings.probes
    return not is_round_incomplete(breaker, event) and 100 * breaker.round_slow_count >= limit


def mark_slow(breaker: BreakerState, event: Event) -> None:
    event.slow = True


# ruff: noqa: E501
# fmt: off
ROWS = (
    #   triggers    source       guard                      dest    action            rules, then
    Row("ok fail",  "*",         is_exactly_slow,           None,   mark_slow,        (r.EXACT_SLOW, r.SLOW_RESULT), "record"),
    Row("ok fail",  "*",         is_slow,                   None,   mark_slow,        (r.SLOW_RESULT,), "record"),
    Row("evaluate", "closed",    is_window_at_slow_percent, "open", c.start_cooldown, (r.EXACT_SLOW_PERCENT, r.SLOW_OPENS)),
    Row("evaluate", "closed",    is_window_slow,            "open", c.start_cooldown, (r.SLOW_OPENS,)),
    Row("record",   "half_open", is_only_probe,             "open", c.start_cooldown, (r.SLOW_ROUND_REOPENS,)),
    Row("evaluate", "half_open", is_round_at_slow_percent,  "open", c.start_cooldown, (r.EXACT_SLOW_PERCENT, r.SLOW_ROUND_REOPENS)),
    Row("evaluate", "half_open", is_round_slow,             "open", c.start_cooldown, (r.SLOW_ROUND_REOPENS,)),
)
# fmt: on
TABLE = OptionTable(lambda settings: settings.slow_call_duration is not None, ROWS)
