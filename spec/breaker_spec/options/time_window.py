"""Time window: a result leaves the window once its timestamp is `window_duration` ticks old.

Expired results are dropped when the next result arrives. All else is in the rows of `window`.
"""

from itertools import takewhile

from .. import rules as r
from ..row import OptionTable, Row
from ..state import BreakerState, Event
from ..window import Bucket
from .window import add_to_window, get_timestamp, is_window_full


def get_expired_buckets(breaker: BreakerState, event: Event) -> list[Bucket]:
    assert breaker.settings.window_duration
    cutoff = event.now - breaker.settings.window_duration
    return list(takewhile(lambda bucket: bucket.timestamp <= cutoff, breaker.window.buckets))


def is_at_expiry(breaker: BreakerState, event: Event) -> bool:
    ages = [event.now - bucket.timestamp for bucket in get_expired_buckets(breaker, event)]
    return breaker.settings.window_duration in ages


def has_expired_bucket(breaker: BreakerState, event: Event) -> bool:
    return len(get_expired_buckets(breaker, event)) > 0


def keeps_earlier_bucket(breaker: BreakerState, event: Event) -> bool:
    timestamp = get_timestamp(breaker, event)
    has_earlier_bucket = any(bucket.timestamp != timestamp for bucket in breaker.window.buckets)
    return has_earlier_bucket and not is_window_full(breaker, event)


def replace_expired(breaker: BreakerState, event: Event) -> None:
    expired_count = sum(bucket.result_count for bucket in get_expired_buckets(breaker, event))
    breaker.window = breaker.window.drop_oldest(expired_count)
    add_to_window(breaker, event)


# ruff: noqa: E501
# fmt: off
ROWS = (
    #   triggers          source    guard                 dest  action           rules, then
    Row("ok fail record", "closed", is_at_expiry,         None, replace_expired, (r.EXACT_DURATION, r.RESULTS_EXPIRE, r.WINDOW_COUNTS), "evaluate"),
    Row("ok fail record", "closed", has_expired_bucket,   None, replace_expired, (r.RESULTS_EXPIRE, r.WINDOW_COUNTS), "evaluate"),
    Row("ok fail record", "closed", keeps_earlier_bucket, None, add_to_window,   (r.RESULTS_STAY, r.WINDOW_COUNTS), "evaluate"),
)
# fmt: on
TABLE = OptionTable(lambda settings: settings.window_duration is not None, ROWS)
