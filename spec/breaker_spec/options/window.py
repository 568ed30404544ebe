"""Window: the recent results replace the count of consecutive failures.

A result is added to the window, and then `evaluate` decides whether the breaker opens. These rows
also serve `time_window`. `record` is an `ok` or a `fail` that `slow_calls` has marked as slow.
"""

from .. import core as c
from .. import rules as r
from ..row import OptionTable, Row
from ..state import BreakerState, Event


def is_first_since_closing(breaker: BreakerState, event: Event) -> bool:
    return breaker.generation > 0 and breaker.window.result_count == 0


def is_window_full(breaker: BreakerState, event: Event) -> bool:
    return breaker.window.result_count == breaker.settings.window


def is_below_threshold(breaker: BreakerState, event: Event) -> bool:
    return breaker.failure_count < breaker.settings.threshold


def is_below_percent(breaker: BreakerState, event: Event) -> bool:
    percent, result_count = breaker.settings.failure_percent, breaker.window.result_count
    return percent is not None and 100 * breaker.failure_count < percent * result_count


def is_below_min_calls(breaker: BreakerState, event: Event) -> bool:
    return breaker.window.result_count < breaker.settings.min_calls


def is_at_percent(breaker: BreakerState, event: Event) -> bool:
    percent, result_count = breaker.settings.failure_percent, breaker.window.result_count
    return percent is not None and 100 * breaker.failure_count == percent * result_count


def is_success(breaker: BreakerState, event: Event) -> bool:
    return event.outcome == "ok"


def is_success_at_percent(breaker: BreakerState, event: Event) -> bool:
    return is_success(breaker, event) and is_at_percent(breaker, event)


def get_timestamp(breaker: BreakerState, event: Event) -> int | None:
    if breaker.settings.window_duration is None:
        return None
    return event.now - event.now % breaker.settings.bucket_duration


def add_to_window(breaker: BreakerState, event: Event) -> None:
    if is_window_full(breaker, event):
        breaker.window = breaker.window.drop_oldest(1)
    timestamp = get_timestamp(breaker, event)
    breaker.window = breaker.window.append(event.outcome == "fail", event.slow, timestamp)
    breaker.failure_count = breaker.window.failure_count


# ruff: noqa: E501
# fmt: off
ROWS = (
    #   triggers          source    guard                   dest    action            rules, then
    Row("ok fail record", "closed", is_first_since_closing, None,   add_to_window,    (r.WINDOW_STARTS_EMPTY, r.WINDOW_COUNTS), "evaluate"),
    Row("ok fail record", "closed", is_window_full,         None,   add_to_window,    (r.WINDOW_SLIDES, r.WINDOW_COUNTS), "evaluate"),
    Row("ok fail record", "closed", None,                   None,   add_to_window,    (r.WINDOW_COUNTS,), "evaluate"),
    Row("evaluate",       "closed", is_below_threshold,     None,   None,             (r.WINDOW_NEEDS_THRESHOLD,)),
    Row("evaluate",       "closed", is_below_percent,       None,   None,             (r.WINDOW_NEEDS_PERCENT,)),
    Row("evaluate",       "closed", is_below_min_calls,     None,   None,             (r.WINDOW_NEEDS_CALLS,)),
    Row("evaluate",       "closed", is_success_at_percent,  "open", c.start_cooldown, (r.SUCCESS_OPENS, r.EXACT_PERCENT, r.WINDOW_OPENS)),
    Row("evaluate",       "closed", is_success,             "open", c.start_cooldown, (r.SUCCESS_OPENS, r.WINDOW_OPENS)),
    Row("evaluate",       "closed", is_at_percent,          "open", c.start_cooldown, (r.EXACT_PERCENT, r.WINDOW_OPENS)),
    Row("evaluate",       "closed", None,                   "open", c.start_cooldown, (r.WINDOW_OPENS,)),
)
# fmt: on
TABLE = OptionTable(lambda settings: settings.has_window, ROWS)
