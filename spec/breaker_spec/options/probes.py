"""Probes: half-open lasts for a round of `probes` results.

A result is added to the round, and then `evaluate` decides whether the round ends. `record` is an
`ok` or a `fail` that `slow_calls` has marked as slow.
"""

from .. import core as c
from .. import rules as r
from ..row import OptionTable, Row
from ..state import BreakerState, Event


def is_at_concurrency_limit(breaker: BreakerState, event: Event) -> bool:
    return len(c.get_live_probes(breaker, event)) >= breaker.settings.probes_at_once


def is_round_full(breaker: BreakerState, event: Event) -> bool:
    live_count = len(c.get_live_probes(breaker, event))
    return breaker.round_result_count + live_count >= breaker.settings.probes


def has_timed_out_probe(breaker: BreakerState, event: Event) -> bool:
    return len(c.get_live_probes(breaker, event)) < len(breaker.probes_in_flight)


def is_decisive_failure(breaker: BreakerState, event: Event) -> bool:
    return breaker.settings.probe_failure_percent is None and event.outcome == "fail"


def is_round_incomplete(breaker: BreakerState, event: Event) -> bool:
    return breaker.round_result_count < breaker.settings.probes


def is_round_below_percent(breaker: BreakerState, event: Event) -> bool:
    percent = breaker.settings.probe_failure_percent or 100
    return 100 * breaker.round_failure_count < percent * breaker.settings.probes


def is_round_at_percent(breaker: BreakerState, event: Event) -> bool:
    percent = breaker.settings.probe_failure_percent or 100
    return 100 * breaker.round_failure_count == percent * breaker.settings.probes


def add_to_round(breaker: BreakerState, event: Event) -> None:
    c.free_slot(breaker, event)
    breaker.round_result_count += 1
    breaker.round_failure_count += 1 if event.outcome == "fail" else 0
    breaker.round_slow_count += 1 if event.slow else 0


# ruff: noqa: E501
# fmt: off
ROWS = (
    #   triggers          source       guard                    dest      action              rules, then
    Row("begin",          "half_open", is_at_concurrency_limit, None,     None,               (r.PROBES_AT_ONCE,)),
    Row("begin",          "half_open", is_round_full,           None,     None,               (r.ROUND_IS_FULL,)),
    Row("begin",          "half_open", c.is_at_probe_timeout,   None,     c.admit_probe,      (r.EXACT_TIMEOUT, r.OVERDUE_MAKES_ROOM)),
    Row("begin",          "half_open", has_timed_out_probe,     None,     c.admit_probe,      (r.OVERDUE_MAKES_ROOM,)),
    Row("begin",          "half_open", None,                    None,     c.admit_probe,      (r.ROUND_ADMITS,)),
    Row("ok fail record", "half_open", c.has_timed_out,         None,     add_to_round,       (r.LATE_VERDICT,), "evaluate"),
    Row("ok fail record", "half_open", None,                    None,     add_to_round,       (), "evaluate"),
    Row("evaluate",       "half_open", is_decisive_failure,     "open",   c.start_cooldown,   (r.FAILURE_ENDS_ROUND,)),
    Row("evaluate",       "half_open", is_round_incomplete,     None,     None,               (r.ROUND_GOES_ON,)),
    Row("evaluate",       "half_open", is_round_below_percent,  "closed", c.start_generation, (r.ROUND_CLOSES,)),
    Row("evaluate",       "half_open", is_round_at_percent,     "open",   c.start_cooldown,   (r.EXACT_PROBE_PERCENT, r.ROUND_REOPENS)),
    Row("evaluate",       "half_open", None,                    "open",   c.start_cooldown,   (r.ROUND_REOPENS,)),
    Row("abandon",        "half_open", c.holds_slot,            None,     c.free_slot,        (r.ABANDON_MAKES_ROOM,)),
)
# fmt: on
TABLE = OptionTable(lambda settings: settings.probes > 1, ROWS)
