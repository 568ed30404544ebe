"""Margin: each other call in flight raises the threshold by one, up to `margin`.

These rows count the calls in flight while closed. The count includes the call that is ending.
A failure that matches none of them is exactly at the threshold, and the core row opens the breaker.
"""

from .. import core as c
from .. import rules as r
from ..row import OptionTable, Row
from ..state import BreakerState, Event


def stays_below_threshold(breaker: BreakerState, event: Event) -> bool:
    return breaker.failure_count + 1 < breaker.settings.threshold


def stays_within_margin(breaker: BreakerState, event: Event) -> bool:
    extra_failures = min(breaker.settings.margin, breaker.in_flight_count - 1)
    return breaker.failure_count + 1 < breaker.settings.threshold + extra_failures


def reaches_margin_cap(breaker: BreakerState, event: Event) -> bool:
    return breaker.in_flight_count - 1 > breaker.settings.margin


def exceeds_threshold(breaker: BreakerState, event: Event) -> bool:
    return breaker.failure_count + 1 > breaker.settings.threshold


def admit_tracked_call(breaker: BreakerState, event: Event) -> None:
    c.admit_call(breaker, event)
    breaker.in_flight_count += 1


def release_call(breaker: BreakerState, event: Event) -> None:
    breaker.in_flight_count -= 1


def release_success(breaker: BreakerState, event: Event) -> None:
    release_call(breaker, event)
    c.clear_failures(breaker, event)


def release_failure(breaker: BreakerState, event: Event) -> None:
    release_call(breaker, event)
    c.count_failure(breaker, event)


# ruff: noqa: E501
# fmt: off
ROWS = (
    #   triggers   source    guard                  dest    action              rules
    Row("begin",   "closed", None,                  None,   admit_tracked_call, (r.CLOSED_ADMITS,)),
    Row("ok",      "closed", None,                  None,   release_success,    (r.SUCCESS_RESETS,)),
    Row("abandon", "closed", None,                  None,   release_call,       (r.ABANDON_IGNORED,)),
    Row("fail",    "closed", stays_below_threshold, None,   release_failure,    (r.FAILURE_COUNTS,)),
    Row("fail",    "closed", stays_within_margin,   None,   release_failure,    (r.MARGIN_DELAYS,)),
    Row("fail",    "closed", reaches_margin_cap,    "open", c.start_cooldown,   (r.MARGIN_CAPPED, r.MARGIN_OPENS)),
    Row("fail",    "closed", exceeds_threshold,     "open", c.start_cooldown,   (r.MARGIN_OPENS,)),
)
# fmt: on
TABLE = OptionTable(lambda settings: settings.margin > 0, ROWS)
